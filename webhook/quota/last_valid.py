"""Keeps the last valid tree in force after an edit that breaks it. See docs/design/queue.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
from pydantic import ValidationError

from webhook.model.decoding import Json
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.policy.policies import Policies
from webhook.quota.links import EVICTS_NOBODY, TreeProblem, broken_links, chain_of, no_quota

FIELD = "lastValid"
"""The field of a policy's status that stores the record."""


class LastValid(msgspec.Struct, omit_defaults=True):
    """The record of a policy's last valid version. For a share, that is the last version whose whole tree was valid."""

    version: Literal[1]
    specs: dict[str, Json]
    """The policy's spec and, for a share, those of its ancestors, by name."""
    role: Literal["", "Leaf", "Parent"] = ""
    waiting: bool = False
    """True if pods wait in a share without a `match`.

    It does not follow from the policies: only the leader knows it.
    """


Records = Mapping[str, LastValid]


@dataclass(frozen=True, slots=True, eq=False)
class KeptShare(Policy[FairShare]):
    """A share that is in force in a form other than the written one, because part of its last valid version is kept."""

    problem: TreeProblem | None = None
    is_leaf: bool | None = None
    """Whether the share matches pods, where that does not follow from whether it has children."""
    is_deleted: bool = False


def record_in(obj: Json) -> LastValid | None:
    try:
        return msgspec.convert(obj["status"][FIELD], LastValid)
    except (KeyError, TypeError, msgspec.ValidationError):
        return None


def with_last_valid(policies: Iterable[Policy[Spec]], records: Records) -> Policies:
    """Return the policies, with each broken tree restored from the records. A valid tree is taken as it is written."""
    written = Policies(policies)
    shares = {policy.name: policy for policy in written.of(FairShare)}
    known = dict(records)
    while _restore_links(shares, known) or _restore_quotas(shares, known):
        pass
    _keep_roles(shares, known)
    return Policies([*(policy for policy in written if not isinstance(policy.spec, FairShare)), *shares.values()])


def records_of(policies: Policies, before: Records) -> dict[str, LastValid]:
    """Return the record of each share that is in force. A share whose tree is still broken keeps its earlier record."""
    shares = {policy.name: policy for policy in policies.of(FairShare)}
    parents = _parents(shares)
    broken, inner = {*broken_links(parents), *_without_quota(shares)}, set(parents.values())
    records = {name: record for name, record in before.items() if name in shares}
    for name, share in shares.items():
        if broken.isdisjoint(chain := chain_of(name, parents)):
            record = records[name] = LastValid(1, {above: shares[above].written for above in chain})
            if not is_leaf(share, name in inner):
                record.role = "Parent"
            elif share.spec.match and share.is_enforced:
                record.role = "Leaf"
    return records


def is_leaf(share: Policy[FairShare], has_children: bool) -> bool:
    return share.is_leaf if isinstance(share, KeptShare) and share.is_leaf is not None else not has_children


def _restore_links(shares: dict[str, Policy[FairShare]], records: dict[str, LastValid]) -> bool:
    """Restore the last valid `parent` wherever a link is broken, and deleted parents too.

    Return whether any changed.
    """
    parents, before = _parents(shares), shares.copy()
    for name, problem in broken_links(parents).items():
        moved = [above for above in chain_of(name, parents) if _restore(shares, above, records, problem, "parent")]
        parent = parents[name]
        if moved or shares[name] is not before[name] or not parent or parent in shares or name not in records:
            continue
        if deleted := _read(parent, records[name].specs.get(parent)):
            problem = TreeProblem("MissingParent", f'the parent "{parent}" does not exist any more', EVICTS_NOBODY)
            shares[parent] = replace(_as_kept_share(deleted), problem=problem, is_deleted=True)
            records[parent] = LastValid(1, records[name].specs)
    return shares != before


def _restore_quotas(shares: dict[str, Policy[FairShare]], records: Records) -> bool:
    """Restore the last valid `parent` and `quotas` in each tree that has no quota. Return whether any changed."""
    before = shares.copy()
    for root, names in _without_quota(shares).items():
        for name in names:
            _restore(shares, name, records, no_quota(root), "parent", "quotas")
    return shares != before


def _restore(
    shares: dict[str, Policy[FairShare]], name: str, records: Records, problem: TreeProblem, *fields: str
) -> bool:
    """Restore these fields of a share from its record, and return whether the share changed.

    Other fields stay as written, so that the rest of an edit, such as a new `mode`, takes effect.
    """
    share = shares[name]
    if name not in records or (old := records[name].specs.get(name)) is None:
        return False
    written = {key: value for key, value in share.written.items() if key not in fields}
    written |= {key: old[key] for key in fields if key in old}
    if written == share.written or (restored := _read(name, written)) is None:
        return False
    restored_share = replace(_as_kept_share(share), spec=restored.spec, written=written)
    shares[name] = replace(restored_share, problem=restored_share.problem or problem._replace(outcome=EVICTS_NOBODY))
    return True


def _keep_roles(shares: dict[str, Policy[FairShare]], records: Records) -> None:
    """Keep each share a leaf or a parent as recorded, so that adding or deleting a child changes no pod's share."""
    inner = {share.spec.parent for name, share in shares.items() if share.spec.parent != name}
    for name, share in shares.items():
        if (record := records.get(name)) is None:
            continue
        # A share with neither a `match` nor waiting pods is a parent that was applied before its children.
        if name in inner and share.is_enforced and (record.waiting or (record.role == "Leaf" and share.spec.match)):
            shares[name] = replace(_as_kept_share(share), is_leaf=True)
        is_unedited = record.specs.get(name) == share.written
        if name not in inner and record.role == "Parent" and not share.spec.match and is_unedited:
            shares[name] = replace(_as_kept_share(share), is_leaf=False)


def _without_quota(shares: Mapping[str, Policy[FairShare]]) -> dict[str, list[str]]:
    """Return the names of the shares in each tree that has no quota, by the tree's root."""
    parents, trees = _parents(shares), defaultdict[str, list[str]](list)
    for name in shares:
        trees[chain_of(name, parents)[-1]].append(name)
    whole = ((root, names) for root, names in trees.items() if not parents[root])
    return {root: names for root, names in whole if not any(shares[name].spec.quotas for name in names)}


def _parents(shares: Mapping[str, Policy[FairShare]]) -> dict[str, str | None]:
    return {name: share.spec.parent for name, share in shares.items()}


def _as_kept_share(share: Policy[FairShare]) -> KeptShare:
    if isinstance(share, KeptShare):
        return share
    return KeptShare(share.kind, share.name, share.spec, share.uid, share.generation, share.written)


def _read(name: str, written: Json | None) -> Policy[FairShare] | None:
    try:
        return Policy("FairShare", name, FairShare.model_validate(written), written=written or {})
    except ValidationError:
        return None
