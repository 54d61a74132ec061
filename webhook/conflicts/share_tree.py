"""Warnings for an edit or a deletion that breaks a tree of FairShares."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from webhook.model.budget import Pause
from webhook.model.text import listed
from webhook.policy.common import Policy
from webhook.policy.fair_share import FairShare
from webhook.policy.policies import Policies
from webhook.queue.reports.shares import CANNOT_EVICT, waits_without_match
from webhook.quota.last_valid import KeptShare, records_of, with_last_valid
from webhook.quota.links import EVICTS_NOBODY
from webhook.quota.membership import QuotaTrees
from webhook.quota.tree import QuotaNode, build_trees
from webhook.rules.attributes import Finding
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex

_CODE = "share-broken"


def review_share(policy: Policy[Any], context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Finding]:
    """Yield warnings for what is wrong with the FairShare being applied, and for what it breaks in other shares."""
    if context.is_off:
        return  # The other shares are not known then.
    before = {share.name: share for share in context.index(QuotaTrees, now).shares}
    other_shares = (share for share in context.policies.of(FairShare) if share.name != policy.name)
    stored_shares = (share for share in other_shares if not (isinstance(share, KeptShare) and share.is_deleted))
    records = records_of(context.policies, {})
    index = WorkloadIndex.current(context, now, pause)
    for name, record in records.items():
        record.waiting = waits_without_match(before[name], index)
    in_force = with_last_valid(Policies([*stored_shares, policy]), records)
    after = {share.name: share for share in build_trees(in_force.of(FairShare))}
    applied_share = after[policy.name]
    # A root without quotas is often applied just before the children that have them.
    is_new_root = applied_share.is_detached and not (policy.spec.parent or applied_share.children)
    problems = [] if is_new_root else [applied_share.problem]
    problems += [share.problem for name, share in after.items() if name in before and not before[name].problem]
    for problem in list(dict.fromkeys(filter(None, problems)))[:1]:
        yield Finding(policy, _CODE, str(problem))
    yield from _review_new_names(applied_share, before)
    if applied_share.needs_eviction_right and policy.is_enforced and "Pod" in context.cluster.forbidden:
        yield Finding(policy, "eviction-forbidden", CANNOT_EVICT)
    if policy.is_enforced and (old := before.get(policy.name)):
        namespaces = {workload.namespace for workload in index.lines.workloads.values() if workload.share is old}
        if dropped := sorted(name for name in namespaces if not _is_queued(name, after.values(), context, now)):
            text = f"no enforced share matches {listed(dropped)} any more, so the pods that wait there leave the queue"
            yield Finding(policy, _CODE, text, "give them a leaf of their own")


def _review_new_names(share: QuotaNode, before: Mapping[str, QuotaNode]) -> Iterator[Finding]:
    """Warn of a leaf's quota name that is new to its tree and has no `devices`, since it limits the other teams too."""
    root, spec = before.get(share.root.name), share.policy.spec
    if root is None or not (share.parent and share.is_leaf and root.devices) or spec.devices.model_fields_set:
        return
    if not any(other.is_leaf and other.root is root and other.name != share.name for other in before.values()):
        return
    for name in (quota.name for quota in spec.quotas if not (quota.devices or quota.resource)):
        if name in share.devices and name not in root.bounds:
            most = share.spell(name, share.root.bounds[name].quota)
            problem = f'the new quota name "{name}" limits the GPUs of all teams under "{root.name}" to {most}'
            yield Finding(share.policy, "quota-miscounts", problem, f"the others use {listed(root.devices)}")


def _is_queued(namespace: str, shares: Iterable[QuotaNode], context: PolicyContext, now: datetime) -> bool:
    labels = context.cluster.labels_of_namespace(namespace)
    return any(
        share.is_leaf and share.queues and share.spec.covers_namespace(namespace, labels, now) for share in shares
    )


def review_deletion(name: str, context: PolicyContext) -> Iterator[Finding]:
    shares = context.policies.of(FairShare)
    children = [f'"{share.name}"' for share in shares if share.spec.parent == name != share.name]
    for deleted in (share for share in shares if share.name == name and children):
        problem = f"it is the parent of {listed(children)}; while they name it, {EVICTS_NOBODY}"
        yield Finding(deleted, _CODE, problem, "delete them too, or change their `parent`")
