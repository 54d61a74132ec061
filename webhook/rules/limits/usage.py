"""The cards that stored pods hold under each DeviceLimit with a total.

Usage is filed by part: a pod's extended resources, each claim that it has generated, and each shared claim.
Whoever names the same part means the same devices, so it counts once.
"""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from webhook.allocator.demand import claim_behind
from webhook.model.budget import Budget
from webhook.model.claims import Claim
from webhook.model.cluster import Cluster
from webhook.model.pods import Pod
from webhook.model.quantity import Amount
from webhook.rules.context import Context, PodIndex
from webhook.rules.count import count_pod
from webhook.rules.limits.caps import Limit, counted


class Charge(NamedTuple):
    policy: str
    part: str
    cards: Amount
    template: str = ""
    """The template that the part's claim has yet to be generated from."""


def pod_part(namespace: str, pod: str, claim: str = "") -> str:
    return f"{namespace}/pod/{pod}/{claim}" if claim else f"{namespace}/pod/{pod}"


def claim_part(kind: str, namespace: str, name: str) -> str:
    return f"{namespace}/{'claim' if kind == 'ResourceClaim' else 'template'}/{name}"


def charges_of(pod: Pod, name: str, policy: Limit, context: Context, budget: Budget) -> list[Charge]:
    """A claim that is yet to come is a part too, if of no cards, so that it finds its pods when it arrives."""
    count = counted(policy.spec, count_pod(pod, context.scope(policy.spec.devices), budget))
    cards: dict[str, Amount] = {}
    for item in count.items:
        cards[item.claim] = cards.get(item.claim, 0) + item.cards
    namespace, cluster = pod.namespace, context.cluster
    charges = [Charge(policy.name, pod_part(namespace, name), cards[""])] if cards.get("") else []
    for ref in pod.spec.claims:
        claim, amount = claim_behind(pod, ref, cluster), cards.get(ref.name, 0)
        is_stored = claim is not None and claim.kind == "ResourceClaim"
        if ref.name in count.aliases or (is_stored and not amount):
            continue
        if ref.resource_claim_name:
            part = _owners_part(claim, cluster) or claim_part("ResourceClaim", namespace, ref.resource_claim_name)
            charges.append(Charge(policy.name, part, amount))
        else:
            source = (
                "" if is_stored else claim_part("ResourceClaimTemplate", namespace, ref.resource_claim_template_name)
            )
            charges.append(Charge(policy.name, pod_part(namespace, name, ref.name), amount, source))
    return charges


def _owners_part(claim: Claim | None, cluster: Cluster) -> str:
    """For a claim that was generated for another pod. Anyone can write its annotation, so the pod must agree."""
    owner = cluster.device_pods.get(f"{claim.namespace}/{claim.owner_pod}") if claim and claim.owner_pod else None
    if claim and owner and owner.generated_claims.get(claim.pod_claim_name) == claim.name:
        return pod_part(claim.namespace, owner.name, claim.pod_claim_name)
    return ""


class Account:
    """Parts and their sums under one policy."""

    def __init__(self) -> None:
        self.total: Amount = 0
        self.by_namespace: dict[str, Amount] = {}
        self.cards: dict[str, Amount] = {}
        self.by_template: dict[str, set[str]] = {}
        self._further_holders: Counter[str] = Counter()

    def hold(self, namespace: str, charge: Charge) -> None:
        if charge.part in self.cards:
            self._further_holders[charge.part] += 1
        self._add(namespace, charge.cards - self.cards.get(charge.part, 0))
        self.cards[charge.part] = charge.cards
        if charge.template:
            self.by_template.setdefault(charge.template, set()).add(charge.part)

    def release(self, namespace: str, charge: Charge) -> None:
        if charge.part not in self._further_holders:
            self._add(namespace, -self.cards.pop(charge.part))
        elif self._further_holders[charge.part] == 1:
            del self._further_holders[charge.part]
        else:
            self._further_holders[charge.part] -= 1
        if parts := self.by_template.get(charge.template):
            parts.discard(charge.part)
            if not parts:
                del self.by_template[charge.template]

    def _add(self, namespace: str, cards: Amount) -> None:
        self.total += cards
        if held := self.by_namespace.pop(namespace, 0) + cards:
            self.by_namespace[namespace] = held


class Usage(PodIndex):
    def __init__(self, context: Context, now: datetime) -> None:
        super().__init__(context, now)
        self.policies = {policy.name: policy for policy in context.policies.totals}
        self.accounts = {name: Account() for name in self.policies}
        self._charges: dict[str, tuple[Charge, ...]] = {}

    def update(self, key: str, pod: Pod | None, budget: Budget) -> None:
        namespace = key.partition("/")[0]
        for charge in self._charges.pop(key, ()):
            self.accounts[charge.policy].release(namespace, charge)
        if pod is None:
            return
        subject, charges = self.context.subject_of(pod), []
        for policy in self.policies.values():
            if policy.spec.applies_to(subject, self.now, in_doubt=True):
                charges += charges_of(pod, pod.name, policy, self.context, budget)
        for charge in charges:
            self.accounts[charge.policy].hold(namespace, charge)
        if charges:
            self._charges[key] = tuple(charges)
