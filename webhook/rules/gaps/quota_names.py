"""Quotas that count something other than their authors meant."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from webhook.policy.fair_share import FairShare
from webhook.policy.policies import Policies
from webhook.rules.gaps.gap import Gap

_CODE = "quota-miscounts"
_RESOURCE_NAMES = ("cpu", "memory")

_Parents = dict[str, str | None]
_Resources = dict[tuple[str | None, str], dict[str, str]]
"""For each root and quota name, the `resource` that each share gives it."""


def quota_name_gaps(name: str, spec: FairShare, policies: Policies) -> Iterator[Gap]:
    """Yield the share's quotas that are named after a resource and count cards, or that its tree defines otherwise."""
    parents, resources = _parents_and_resources(policies)
    if (root := _root_of(spec.parent or name, parents | {name: spec.parent})) is None:
        return  # A tree is applied share by share.
    for position, quota in enumerate(spec.quotas):
        elsewhere = {share: given for share, given in resources.get((root, quota.name), {}).items() if share != name}
        differing = next((share for share, given in elsewhere.items() if given != quota.resource), None)
        if differing and (quota.resource or quota.devices):
            problem = f'FairShare "{differing}" gives the quota "{quota.name}" `resource: {elsewhere[differing]}`'
            yield Gap(_CODE, ("quotas", position), f"{problem}, and a name counts only one thing in a tree")
        elif quota.name in _RESOURCE_NAMES and not (quota.resource or quota.devices or elsewhere):
            yield Gap(_CODE, ("quotas", position), f'"{quota.name}" counts GPUs; add `resource: {quota.name}`')


@lru_cache(maxsize=1)
def _parents_and_resources(policies: Policies) -> tuple[_Parents, _Resources]:
    parents = {share.name: share.spec.parent for share in policies.of(FairShare)}
    resources: _Resources = {}
    for share in policies.of(FairShare):
        for quota in share.spec.quotas:
            if quota.resource:
                resources.setdefault((_root_of(share.name, parents), quota.name), {})[share.name] = quota.resource
    return parents, resources


def _root_of(name: str, parents: Mapping[str, str | None]) -> str | None:
    """Return the name of the share's root, or None if a parent is missing, or the parents form a cycle."""
    passed = set()
    while name in parents and name not in passed:
        if (parent := parents[name]) is None:
            return name
        passed.add(name)
        name = parent
    return None
