"""The cards that stored pods use under each DeviceLimit with a total. A pod that waits in the queue uses none.

Usage is filed by key, one for a pod's extended resources, each claim that it has generated, and each shared claim.
Whoever names the same key means the same devices, so it counts once.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from webhook.allocator.requirements import resolve_claim
from webhook.cluster.state import ClusterState
from webhook.model.budget import Budget
from webhook.model.dra.claims import Claim
from webhook.model.pods.pod import QUEUE_GATE, Pod
from webhook.model.pods.pod_groups import PodGroups, group_claim_key
from webhook.model.pods.podspec import ClaimRef
from webhook.model.quantity import Amount
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.policies import Policies
from webhook.rules.claim_users import group_adopters
from webhook.rules.context import PolicyContext
from webhook.rules.context_index import PodIndex
from webhook.rules.count import count_pod
from webhook.rules.device_limit.caps import LimitPolicy, counted


class LimitCharge(NamedTuple):
    policy: str
    usage_key: str
    cards: Amount
    template: str = ""
    """The template that the part's claim has yet to be generated from."""


def limits_with_totals(policies: Policies) -> list[LimitPolicy]:
    return [policy for policy in policies.of(DeviceLimit) if policy.spec.has_totals]


def is_booked_at_release(pod: Pod) -> bool:
    return QUEUE_GATE in pod.spec.gates


def pod_usage_key(namespace: str, pod: str, claim: str = "") -> str:
    return f"{namespace}/pod/{pod}/{claim}" if claim else f"{namespace}/pod/{pod}"


def claim_usage_key(kind: str, namespace: str, name: str) -> str:
    return f"{namespace}/{'claim' if kind == 'ResourceClaim' else 'template'}/{name}"


def keys_of(claim: Claim, name: str, cluster: ClusterState, pod_names: Mapping[str, str] = {}) -> Iterator[str]:
    """Yield the usage keys that a claim counts under. `pod_names` has the pods that are not stored yet, by uid."""
    yield claim_usage_key(claim.kind, claim.namespace, name)
    owner = cluster.owner_of(claim)
    if claim.pod_claim_name and (pod := owner.name if owner else pod_names.get(claim.owner_uid, claim.owner_pod)):
        yield pod_usage_key(claim.namespace, pod, claim.pod_claim_name)
    if claim.owner_group:
        yield _group_usage_key(group_claim_key(claim.namespace, claim.owner_group, claim.pod_claim_name))
        # Where the group is not known or has another claim, its pods are counted one by one, and so is this claim.
        offered = cluster.claims_offered(claim.namespace, claim.owner_group_uid, claim.pod_claim_name)
        is_known = f"{claim.namespace}/{claim.owner_group}" in cluster.pod_groups.by_key
        if not is_known or any(offer.name != name for offer in offered):
            for member in group_adopters(claim, cluster):
                yield pod_usage_key(claim.namespace, member.name, claim.pod_claim_name)


def _group_usage_key(shared_key: str) -> str:
    namespace, _, name = shared_key.partition("/")
    return claim_usage_key("ResourceClaim", namespace, name)


def _group_charges(
    charge: LimitCharge, pod: Pod, ref: ClaimRef, claim: Claim | None, groups: PodGroups
) -> list[LimitCharge]:
    """Return the charges for a claim that a pod may share with its PodGroup.

    `charge` is for a claim of the pod's own. The keys of claims that it may get instead are charged zero cards.
    """
    charges = {charge.usage_key: charge}
    if groups.lists(pod, ref) and groups.may_adopt(pod, ref):
        key = _group_usage_key(group_claim_key(pod.namespace, pod.pod_group, ref.name))
        charges[key] = LimitCharge(charge.policy, key, 0)
    if shared_key := groups.shared_key(pod, ref, claim):
        charges[charge.usage_key] = LimitCharge(charge.policy, charge.usage_key, 0)
        key = _group_usage_key(shared_key)
        charges[key] = charge._replace(usage_key=key)
    return list(charges.values())


def charges_of(pod: Pod, name: str, policy: LimitPolicy, context: PolicyContext, budget: Budget) -> list[LimitCharge]:
    """Return the pod's charges under one policy.

    Every claim gets a charge, even one that is empty or missing, so that whatever replaces it finds its pods.
    """
    namespace, cluster = pod.namespace, context.cluster
    if not context.scope(policy.spec.devices).includes(pod):
        return []

    def find(pod: Pod, ref: ClaimRef) -> Claim | None:
        """Return the claim, or None if it was generated and deleted.

        Its template may have changed, so the next claim is booked afresh.
        """
        claim = resolve_claim(pod, ref, cluster)
        is_lost = claim and claim.kind != "ResourceClaim" and pod.claim_name(ref) and not pod.node
        return None if is_lost else claim

    count = counted(policy.spec, count_pod(pod, context.scope(policy.spec.devices), budget, find))
    cards: dict[str, Amount] = {}
    for item in count.items:
        cards[item.claim] = cards.get(item.claim, 0) + item.cards
    charges = [LimitCharge(policy.name, pod_usage_key(namespace, name), cards[""])] if cards.get("") else []
    for ref in pod.spec.claims:
        claim, amount = find(pod, ref), cards.get(ref.name, 0)
        if ref.name in count.aliases:
            continue
        if shared := ref.resource_claim_name:
            usage_key = _owners_usage_key(claim, cluster) or claim_usage_key("ResourceClaim", namespace, shared)
            charges.append(LimitCharge(policy.name, usage_key, amount))
        else:
            template = ref.resource_claim_template_name
            source = "" if pod.claim_name(ref) else claim_usage_key("ResourceClaimTemplate", namespace, template)
            charge = LimitCharge(policy.name, pod_usage_key(namespace, name, ref.name), amount, source)
            charges += _group_charges(charge, pod, ref, claim, cluster.pod_groups) if pod.pod_group else [charge]
    return charges


def charges_under(
    policies: Iterable[LimitPolicy], pod: Pod, context: PolicyContext, now: datetime, budget: Budget
) -> tuple[LimitCharge, ...]:
    """Return a stored pod's charges under those of the policies that match it."""
    match_input = context.match_input_of(pod, budget)
    matching = (policy for policy in policies if policy.spec.applies_to(match_input, now, on_error=True))
    return tuple(charge for policy in matching for charge in charges_of(pod, pod.name, policy, context, budget))


def _owners_usage_key(claim: Claim | None, cluster: ClusterState) -> str:
    """Return the usage key of a claim that was generated for another pod, or "".

    Anyone can write the claim's annotation, so that pod must name the claim too.
    """
    owner = cluster.owner_of(claim) if claim and claim.pod_claim_name else None
    if claim and owner and owner.generated_claims.get(claim.pod_claim_name) == claim.name:
        return pod_usage_key(claim.namespace, owner.name, claim.pod_claim_name)
    return ""


class Account:
    """The cards under each usage key of one policy, and their sums."""

    def __init__(self) -> None:
        self.total: Amount = 0
        self.by_namespace: dict[str, Amount] = {}
        self.cards: dict[str, Amount] = {}
        self.by_template: dict[str, set[str]] = {}
        self._sharers: dict[str, Counter[Amount]] = {}
        """For a key that several pods share, how many of them count it at each size. The largest size applies."""

    def charge(self, namespace: str, charge: LimitCharge) -> None:
        key, in_use = charge.usage_key, self.cards.get(charge.usage_key)
        if in_use is not None:
            self._sharers.setdefault(key, Counter([in_use]))[charge.cards] += 1
        self.cards[key] = max(charge.cards, in_use or 0)
        self._add(namespace, self.cards[key] - (in_use or 0))
        if charge.template:
            self.by_template.setdefault(charge.template, set()).add(key)

    def refund(self, namespace: str, charge: LimitCharge) -> None:
        key, in_use = charge.usage_key, self.cards.pop(charge.usage_key)
        if sharers := self._sharers.pop(key, Counter()) - Counter([charge.cards]):
            self.cards[key] = max(sharers)
            if sharers.total() > 1:
                self._sharers[key] = sharers
        self._add(namespace, self.cards.get(key, 0) - in_use)
        if usage_keys := self.by_template.get(charge.template):
            usage_keys.discard(charge.usage_key)
            if not usage_keys:
                del self.by_template[charge.template]

    def is_shared(self, usage_key: str) -> bool:
        return usage_key in self._sharers

    def _add(self, namespace: str, cards: Amount) -> None:
        self.total += cards
        if in_use := self.by_namespace.pop(namespace, 0) + cards:
            self.by_namespace[namespace] = in_use


class LimitUsageIndex(PodIndex):
    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        self.policies = {policy.name: policy for policy in limits_with_totals(context.policies)}
        self.accounts = {name: Account() for name in self.policies}
        self._charges: dict[str, tuple[LimitCharge, ...]] = {}

    @classmethod
    def is_needed(cls, policies: Policies) -> bool:
        return bool(limits_with_totals(policies))

    def update(self, key: str, pod: Pod | None, budget: Budget) -> None:
        namespace = key.partition("/")[0]
        for charge in self._charges.pop(key, ()):
            self.accounts[charge.policy].refund(namespace, charge)
        if pod is None or is_booked_at_release(pod):
            return
        if charges := charges_under(self.policies.values(), pod, self.context, self.now, budget):
            self._charges[key] = charges
        for charge in charges:
            self.accounts[charge.policy].charge(namespace, charge)

    def unshared_charges(self, pod: str) -> list[LimitCharge]:
        charges = self._charges.get(pod, ())
        return [charge for charge in charges if not self.accounts[charge.policy].is_shared(charge.usage_key)]

    def charges(self, pod: str) -> tuple[LimitCharge, ...]:
        return self._charges.get(pod, ())

    def cards_of(self, pod: str, policy: str) -> Amount:
        return sum(charge.cards for charge in self._charges.get(pod, ()) if charge.policy == policy)
