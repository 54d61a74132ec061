"""Decides which share a pod belongs to, and what it costs there."""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache, partial
from typing import NamedTuple

from webhook.allocator.requirements import resolve_claim
from webhook.model.budget import Budget
from webhook.model.memo import Memo
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.model.resources import in_units
from webhook.policy.common import Policy
from webhook.policy.fair_share import FairShare
from webhook.policy.matching import MatchInput
from webhook.quota.tree import QuotaNode, build_trees
from webhook.quota.usage import ShareCharge
from webhook.rules.context import PolicyContext
from webhook.rules.context_index import Index
from webhook.rules.count import FindClaim, count_pod


class ShareMembership(NamedTuple):
    """A pod's share, and what the pod costs there."""

    leaf: QuotaNode
    charge: ShareCharge


class QuotaTrees(Index):
    """The trees of shares that one set of policies forms."""

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        self.shares = build_trees(context.policies.of(FairShare))
        super().__init__(context, now)
        self.no_share = QuotaNode(Policy("FairShare", "", FairShare()), is_leaf=True)
        """A share without quota, for pods that are gated for another reason or whose share is gone."""
        self.no_share.path = (self.no_share,)
        self.tolerations = {
            toleration for share in self.shares for added in share.tolerations.values() for toleration in added
        }
        """Every toleration that some quota adds to pods."""
        self._leaves = sorted((share for share in self.shares if share.is_leaf), key=_precedence)
        self._by_namespace: Memo[str, tuple[Mapping[str, str], list[QuotaNode]]] = Memo(8192)

    def close(self) -> None:
        for share in (*self.shares, self.no_share):
            share.path, share.children = (), []

    def share_of(
        self,
        pod: Pod,
        match_input: MatchInput,
        budget: Budget,
        until_kueue_admits: bool = False,
        find_claim: FindClaim | None = None,
    ) -> ShareMembership | None:
        """Return the pod's share and its cost there, or None if no share takes the pod.

        A pod that Kueue manages has no share. With `until_kueue_admits`, it has one for as long as it waits for Kueue.
        """
        leaves = self.leaves_for(match_input)
        # A condition that cannot be evaluated holds only if no other share wants the pod.
        for on_error in (False, True):
            for leaf in leaves:
                if not leaf.policy.spec.applies_to(match_input, self.now, on_error):
                    continue
                if leaf.skips_kueue_pods and self.context.cluster.kueue.manages_pod(
                    pod, only_admitted=until_kueue_admits
                ):
                    return None
                if (charge := self._charge(pod, leaf, budget, find_claim)) is not None:
                    return ShareMembership(leaf, charge)
        return None

    def leaves_for(self, match_input: MatchInput) -> list[QuotaNode]:
        """Return the leaves whose `match` covers the namespace, in the order in which they are offered a pod."""
        name, labels = match_input.namespace, match_input.namespace_labels
        known = self._by_namespace.get(name)
        if known is None or (known[0] is not labels and known[0] != labels):
            matches = ((leaf, leaf.policy.spec.match) for leaf in self._leaves)
            leaves = [leaf for leaf, match in matches if match is None or match.covers_namespace(name, labels)]
            known = self._by_namespace.put(name, (labels, leaves))
        return known[1]

    def _charge(self, pod: Pod, leaf: QuotaNode, budget: Budget, find_claim: FindClaim | None) -> ShareCharge | None:
        """Return what the pod costs the leaf, or None if it wants none of the leaf's devices.

        A pod whose claim does not exist yet might want them, so it gets a charge.
        """
        context, spec = self.context, leaf.policy.spec
        per_pod: dict[str, Amount] = {}
        shared: dict[str, dict[str, Amount]] = {}
        for name, devices in leaf.devices.items():
            for item in count_pod(pod, context.scope(devices), budget, find_claim).without_admin_access().items:
                cards = shared.setdefault(item.shared_as, {}) if item.shared_as else per_pod
                cards[name] = cards.get(name, 0) + item.cards
        concerned = bool(per_pod or shared)
        for devices in leaf.counted_devices if not leaf.devices else ():
            concerned = bool(count_pod(pod, context.scope(devices), budget, find_claim).without_admin_access().items)
        per_pod |= resource_amounts(pod.spec.requests, leaf) if leaf.resources else {}
        if (spec.devices.names_any or spec.devices.node_selector) and not any(quota.devices for quota in spec.quotas):
            concerned = concerned and bool(count_pod(pod, context.scope(spec.devices), budget, find_claim).items)
        if concerned:
            return ShareCharge(per_pod, shared) if shared else _per_pod_charge(tuple(per_pod.items()))
        find = find_claim or partial(resolve_claim, cluster=context.cluster)
        claims = (find(pod, ref) for ref in pod.spec.claims)
        is_elsewhere = not any(context.scope(devices).includes(pod) for devices in leaf.counted_devices)
        return None if is_elsewhere or all(claims) else ShareCharge(per_pod, shared)


def resource_amounts(requests: Mapping[str, int], share: QuotaNode) -> dict[str, Amount]:
    """Return what these requests cost under the share's `resource` quotas."""
    asked = ((name, resource, requests.get(resource, 0)) for name, resource in share.resources.items())
    return {name: in_units(resource, amount) for name, resource, amount in asked if amount}


@lru_cache(maxsize=256)
def _per_pod_charge(cards: tuple[tuple[str, Amount], ...]) -> ShareCharge:
    """Return a charge without shared claims. It is cached, since the index keeps each pod's and most are equal."""
    return ShareCharge(dict(cards), {})


def _precedence(leaf: QuotaNode) -> tuple[bool, bool, bool, bool, str]:
    spec = leaf.policy.spec
    return spec.mode != "Enforce", spec.match is None, leaf.is_detached, bool(leaf.children), leaf.name
