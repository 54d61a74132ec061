"""Caps on a pod whose claims are admitted at about the same time, perhaps by another replica.

Neither is in a cache then. So a pod leaves its sums in the ledger with its claims as unknowns, a claim leaves its
size, and whichever is booked last works the sums out.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from webhook.model.budget import Budget
from webhook.model.dra.claims import Claim
from webhook.model.pods.pod import Pod
from webhook.model.pods.podspec import ClaimRef
from webhook.model.text import plural
from webhook.rules.attributes import Finding
from webhook.rules.context import PolicyContext
from webhook.rules.count import Count, count_claim, count_pod
from webhook.rules.device_limit.caps import LimitPolicy, counted, devices_needed

_AT_LEAST = ">="


class UnknownClaim(NamedTuple):
    sources: tuple[str, ...]
    """Where the claim may come from: `claim/NAME`, `template/NAME`, `offer/POD-UID/REF` or `group/NAME/REF`."""
    requests: tuple[str, ...]
    """Empty for all of them."""


class CappedSum(NamedTuple):
    """The devices of one container, or without `container` of the whole pod.

    For `maxPerDevice`, `container` is a text such as ">=2", which is no valid name: the whole pod must have at least
    that many devices.
    """

    policy: str
    container: str
    extended: int
    uses: tuple[UnknownClaim, ...]


class ClaimSize(NamedTuple):
    policy: str
    source: str
    requests: tuple[tuple[str, int], ...]
    has_denied_admin_access: bool


def sums_of(pod: Pod, policy: LimitPolicy, context: PolicyContext, budget: Budget) -> list[CappedSum]:
    if not (scope := context.scope(policy.spec.devices)).includes(pod):
        return []
    count = counted(policy.spec, count_pod(pod, scope, budget))
    extended = Count(tuple(item for item in count.items if not item.claim))
    sources = {ref.name: _sources_for(pod, ref) for ref in pod.spec.claims}
    whole = tuple(UnknownClaim(claim_sources, ()) for claim_sources in dict.fromkeys(sources.values()))
    sums = [CappedSum(policy.name, "", extended.devices, whole)]
    if (needed := devices_needed(policy.spec, pod)) > 1:
        sums.append(CappedSum(policy.name, f"{_AT_LEAST}{needed}", extended.devices, whole))
    for container in pod.spec.containers if policy.spec.max_per_container is not None else ():
        requests = defaultdict(set)
        for use in container.claims:
            requests[sources.get(use.name, ())].add(use.request)
        if uses := tuple(
            UnknownClaim(claim_sources, () if "" in names else tuple(sorted(names)))
            for claim_sources, names in requests.items()
        ):
            sums.append(CappedSum(policy.name, container.name, extended.in_container(container), uses))
    return sums


def sizes_of(claim: Claim, name: str, policy: LimitPolicy, context: PolicyContext, budget: Budget) -> list[ClaimSize]:
    count = count_claim(claim, context.scope(policy.spec.devices), budget)
    requests = tuple((item.name, item.devices) for item in counted(policy.spec, count).items)
    is_denied = policy.spec.admin_access == "Deny" and any(item.admin_access for item in count.items)
    sources = [f"{'claim' if claim.kind == 'ResourceClaim' else 'template'}/{name}"]
    if claim.owner_group:
        sources.append(f"group/{claim.owner_group}/{claim.pod_claim_name}")
    elif claim.offer:
        sources.append("/".join(("offer", *claim.offer)))
    return [ClaimSize(policy.name, source, requests, is_denied) for source in sources if requests or is_denied]


def _sources_for(pod: Pod, ref: ClaimRef) -> tuple[str, ...]:
    name = pod.claim_name(ref)
    source = f"claim/{name}" if name else f"template/{ref.resource_claim_template_name}"
    if ref.resource_claim_name:
        return (source,)
    return source, f"offer/{pod.uid}/{ref.name}", *([f"group/{pod.pod_group}/{ref.name}"] if pod.pod_group else [])


class ClaimSizes:
    """The claims of one namespace under one policy, stored or in flight. Of several for one use, the largest counts."""

    def __init__(
        self, namespace: str, policy: LimitPolicy, in_flight: Iterable[ClaimSize], context: PolicyContext
    ) -> None:
        self._namespace, self._policy, self._context = namespace, policy, context
        self._in_flight: defaultdict[str, list[ClaimSize]] = defaultdict(list)
        for size in in_flight:
            if size.policy == policy.name:
                self._in_flight[size.source].append(size)

    def findings(self, pod: str, capped: CappedSum, budget: Budget) -> Iterator[Finding]:
        spec, asked, is_denied = self._policy.spec, capped.extended, False
        for use in capped.uses:
            sizes = [size for source in use.sources for size in self._sizes(source, budget)]
            asked += max((_devices(size, use) for size in sizes), default=0)
            is_denied |= any(size.has_denied_admin_access for size in sizes)
        if (needed := capped.container.removeprefix(_AT_LEAST)) != capped.container:
            if needed.isdecimal() and 0 < asked < int(needed):
                asks = f'with the claims that are being created for it, pod "{pod}" asks for {plural(asked, "device")}'
                problem = f"{asks}, and by maxPerDevice its requests need more"
                yield Finding(self._policy, "per-device-cap", problem, "request less, or more devices")
            return
        who, code, field, cap = f'pod "{pod}"', "pod-cap", "maxPerPod", spec.max_per_pod
        if capped.container:
            who = f'container "{capped.container}" of {who}'
            code, field, cap = "container-cap", "maxPerContainer", spec.max_per_container
        who = f"with the claims that are being created for it, {who}"
        if cap is not None and asked > cap:
            yield Finding(
                self._policy, code, f"{who} asks for {plural(asked, 'device')}, {field} is {cap}", "ask for fewer"
            )
        if is_denied and not capped.container:
            problem = f"{who} asks for admin access to devices, adminAccess is Deny"
            yield Finding(self._policy, "admin-access", problem, "ask for ordinary access")

    def _sizes(self, source: str, budget: Budget) -> Iterator[ClaimSize]:
        yield from self._in_flight.get(source, ())
        cluster, (kind, _, name) = self._context.cluster, source.partition("/")
        if kind == "offer":
            uid, _, name = name.partition("/")
            stored = list(cluster.claims_offered(self._namespace, uid, name))
        else:
            claim = {"claim": cluster.claims, "template": cluster.templates}.get(kind, {}).get(
                f"{self._namespace}/{name}"
            )
            stored = [claim] if claim else []
        for claim in stored:
            yield from sizes_of(claim, claim.name, self._policy, self._context, budget)


def _devices(size: ClaimSize, use: UnknownClaim) -> int:
    return sum(devices for request, devices in size.requests if not use.requests or request in use.requests)
