"""Totals over many pods. The cache gives a first verdict; the server's ledger has the last word on a booking."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from webhook.allocator.requirements import resolve_claim
from webhook.model.budget import Budget
from webhook.model.dra.claims import SPEC_PATHS, Claim
from webhook.model.errors import FieldPath
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.policy.common import Policy, Spec
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_users import adopter_of, as_if_stored, devices_key, pods_waiting_for
from webhook.rules.context import STEPS_PER_STORED_POD
from webhook.rules.count import count_claim, count_pod, path_of
from webhook.rules.device_limit.assumed import AssumedUsage, LedgerEntry, never_under
from webhook.rules.device_limit.caps import (
    LimitPolicy,
    check_claim,
    comes_under,
    counted,
    covers_namespace,
    matches_around_edit,
    special_causes,
    with_other_nodes,
)
from webhook.rules.device_limit.late_claims import CappedSum, ClaimSize, ClaimSizes, sizes_of, sums_of
from webhook.rules.device_limit.usage import (
    LimitCharge,
    LimitUsageIndex,
    charges_of,
    charges_under,
    is_booked_at_release,
    keys_of,
    limits_with_totals,
)
from webhook.rules.node_scope import nodes_equipped_for


class ShareQuota(Protocol):
    """The quota of a pod that cannot be queued, which is booked along with its totals."""

    @property
    def policy(self) -> Policy[Spec]: ...

    def charges(self) -> Iterable[LimitCharge]: ...

    def findings(self, in_flight: Iterable[LedgerEntry]) -> Iterable[Finding]: ...


class Booking(NamedTuple):
    """An object that must be in the ledger before it is admitted."""

    attrs: Attributes
    policies: tuple[LimitPolicy, ...]
    """The policies whose totals the object takes from, or will."""
    cap_policies: tuple[LimitPolicy, ...] = ()
    """Other enforced policies, which need the entry only in case a pod and its claim are in flight together."""
    quota: ShareQuota | None = None

    def merged(self, other: "Booking") -> "Booking":
        cap_policies = self.cap_policies + other.cap_policies
        return Booking(self.attrs, self.policies + other.policies, cap_policies, self.quota or other.quota)

    def entry(self, budget: Budget, pod_names: Mapping[str, str] = {}) -> LedgerEntry:
        """Return the object's ledger entry, by the cache as it is now, which may have gained a claim.

        `pod_names` has the names of the pods in flight, by uid.
        """
        attrs, context, claim, pod = self.attrs, self.attrs.context, self.attrs.claim, self.attrs.pod
        metadata = attrs.obj.get("metadata") or {}
        edits = int(attrs.request["oldObject"]["metadata"].get("resourceVersion") or 0) if self.is_edit else 0
        uid = (not edits and metadata.get("uid")) or attrs.request["uid"]
        name = metadata.get("name") or f"{metadata.get('generateName', '')}{uid}"
        charges = list(self.quota.charges()) if self.quota else []
        sums: list[CappedSum] = []
        sizes: list[ClaimSize] = []
        for policy in (*self.policies, *self.cap_policies):
            has_totals, is_capped = policy.spec.has_totals, policy.spec.limits_each_pod and policy.is_enforced
            if pod:
                is_charged = has_totals and not is_booked_at_release(pod)
                charges += charges_of(pod, name, policy, context, budget) if is_charged else ()
                sums += sums_of(pod, policy, context, budget) if is_capped and pod.spec.claims else ()
            elif claim:
                if has_totals and (cards := _cards_of(claim, policy, attrs, budget)):
                    keys = keys_of(claim, name, context.cluster, pod_names)
                    charges += (LimitCharge(policy.name, usage_key, cards) for usage_key in keys)
                sizes += sizes_of(claim, name, policy, context, budget) if is_capped else ()
        about = attrs.kind, attrs.namespace, name, uid, pod.controller_uid if pod and not edits else ""
        return LedgerEntry(*about, attrs.now.timestamp(), tuple(charges), tuple(sums), tuple(sizes), edits)

    def findings(self, assumed: AssumedUsage, entry: LedgerEntry) -> list[Finding]:
        return [
            _explained(finding, assumed.usage.policies[finding.policy.name], self.attrs)
            for finding in assumed.findings(entry)
        ]

    def cap_findings(self, entry: LedgerEntry, in_flight: Sequence[LedgerEntry], budget: Budget) -> list[Finding]:
        """Return the caps that a pod and its claims break together. `in_flight` has the namespace's other entries."""
        sizes = [size for booked in (entry, *in_flight) for size in booked.sizes]
        for policy in self.enforced:
            claim_sizes = ClaimSizes(entry.namespace, policy, sizes, self.attrs.context)
            for pod, capped in self._sums_at_stake(entry, in_flight, policy, budget):
                if findings := list(claim_sizes.findings(pod, capped, budget)):
                    return findings
        return []

    def rivals(self, entry: LedgerEntry, in_flight: Sequence[LedgerEntry]) -> list[LedgerEntry]:
        """Return the entries of other claims for the same use by one PodGroup.

        They are booked under one key, yet the group's pods may get both.
        """
        if not (self.attrs.claim and self.attrs.claim.owner_group):
            return []
        keys = {charge.usage_key for charge in entry.charges}
        other_claims = (rival for rival in in_flight if rival.kind == entry.kind and rival.name != entry.name)
        return [rival for rival in other_claims if any(charge.usage_key in keys for charge in rival.charges)]

    def retry(self, problem: str, when: str = "in a moment") -> list[Finding]:
        """Return findings that ask for a retry, because the booking failed. Only enforced policies get one."""
        policies = (*self.enforced, *([self.quota.policy] if self.quota else ()))
        return [Finding(policy, "total-retry", problem, f"retry {when}", retryable=True) for policy in policies]

    @property
    def enforced(self) -> list[LimitPolicy]:
        return [policy for policy in (*self.policies, *self.cap_policies) if policy.is_enforced]

    @property
    def is_edit(self) -> bool:
        return self.attrs.operation == "UPDATE"

    def _sums_at_stake(
        self, entry: LedgerEntry, in_flight: Sequence[LedgerEntry], policy: LimitPolicy, budget: Budget
    ) -> Iterator[tuple[str, CappedSum]]:
        """Yield each capped sum of devices that the pod or claim under review is part of, with its pod's name."""
        attrs, context = self.attrs, self.attrs.context
        yield from ((entry.name, capped) for capped in entry.sums if capped.policy == policy.name)
        sources = {size.source for size in entry.sizes if size.policy == policy.name}
        if not (attrs.claim and sources):
            return
        sums = [(booked.name, capped) for booked in in_flight for capped in booked.sums if capped.policy == policy.name]
        seen = set()
        for pod in pods_waiting_for(attrs.claim, attrs):
            if (key := devices_key(pod, context.cluster)) in seen or context.is_exempt(pod):
                continue
            if policy.spec.applies_to(context.match_input_of(pod), attrs.now, on_error=True):
                seen.add(key)
                sums += ((pod.name, capped) for capped in sums_of(pod, policy, context, budget))
        yield from (pair for pair in sums if any(sources.intersection(use.sources) for use in pair[1].uses))


def validate(attrs: Attributes) -> Iterator[Finding | Booking]:
    """Yield the totals that the request breaks by the cache alone, and the booking that admitting it requires."""
    context, pod, claim = attrs.context, attrs.pod, attrs.claim
    is_workload = pod is not None and attrs.kind != "Pod"
    has_claims = bool(claim or (pod and pod.spec.claims and not is_workload))
    limits = [
        policy
        for policy in context.policies.of(DeviceLimit)
        if policy.spec.has_totals or (has_claims and policy.is_enforced and policy.spec.limits_each_pod)
        if (_is_new(claim, attrs) and covers_namespace(policy.spec, attrs) if claim else _begins_under(policy, attrs))
    ]
    if pod and (is_workload or is_booked_at_release(pod)):
        totals = (policy for policy in limits if policy.spec.has_totals)
        yield from (finding for policy in totals for finding in _check_alone(policy, pod, attrs))
    elif claim:
        totals = (policy for policy in limits if policy.spec.has_totals)
        yield from (finding for policy in totals for finding in _check_queued_users(policy, claim, attrs))
    if limits and not is_workload:
        entry = Booking(attrs, tuple(limits)).entry(attrs.budget)
        is_open = pod and any(resolve_claim(pod, ref, context.cluster) is None for ref in pod.spec.claims)
        charged = {charge.policy for charge in entry.charges if charge.cards or is_open}
        capped_names = {part[0] for part in (*entry.charges, *entry.sums, *entry.sizes)} - charged
        policies = tuple(policy for policy in limits if policy.name in charged)
        cap_policies = tuple(policy for policy in limits if policy.name in capped_names and policy.is_enforced)
        if policies or cap_policies:
            yield (booking := Booking(attrs, policies, cap_policies))
            yield from booking.findings(_assumed(attrs), entry) if policies else ()


def validate_stored(attrs: Attributes) -> Iterator[Finding]:
    """Yield a finding if a queued pod is too large ever to be released. Until then it uses no cards."""
    if (pod := attrs.pod) and is_booked_at_release(pod):
        for policy in limits_with_totals(attrs.context.policies):
            yield from _check_alone(policy, pod, attrs) if comes_under(policy, attrs) else ()


def permits_claim(claim: Claim, trial: Claim, attrs: Attributes) -> bool:
    """Return whether the enforced caps and totals would allow the claim if it were rewritten to `trial`."""
    limits = (policy for policy in attrs.context.policies.of(DeviceLimit) if policy.spec.mode == "Enforce")
    capped = any(finding for policy in limits for finding in check_claim(policy, trial, attrs, for_any_pod=True))
    return not capped and _fits_totals(claim, trial, attrs)


def _fits_totals(claim: Claim, trial: Claim, attrs: Attributes) -> bool:
    """Return whether every enforced total has room for `trial` in place of `claim`, even if no pod uses it yet."""
    for policy in limits_with_totals(attrs.context.policies):
        if policy.spec.mode != "Enforce" or not covers_namespace(policy.spec, attrs):
            continue
        cards = _cards_of(trial, policy, attrs, attrs.budget)
        if cards <= _cards_of(claim, policy, attrs, attrs.budget):
            continue
        assumed = _assumed(attrs)
        cards_by_key = assumed.usage.accounts[policy.name].cards
        current_sizes = [
            cards_by_key[key] for key in keys_of(claim, claim.name, attrs.context.cluster) if key in cards_by_key
        ]
        totals = assumed.totals(policy, claim.namespace)
        if current_sizes or (adopter := adopter_of(claim, attrs.context.cluster)) is None:
            if any(total.stored + cards - max(current_sizes, default=0) > total.limit for total in totals):
                return False
        elif is_booked_at_release(adopter):
            more = cards - _cards_of(claim, policy, attrs, attrs.budget)
            adopter_cards = sum(
                charge.cards for charge in charges_under((policy,), adopter, attrs.context, attrs.now, attrs.budget)
            )
            if adopter_cards and any(adopter_cards + more > total.limit for total in totals):
                return False
    return True


def _assumed(attrs: Attributes) -> AssumedUsage:
    return AssumedUsage(LimitUsageIndex.current(attrs.context, attrs.now, attrs.budget.pause))


def _begins_under(policy: LimitPolicy, attrs: Attributes) -> bool:
    """Return whether this request makes the pod count against the policy, by a create, an edit or a removed gate."""
    return comes_under(policy, attrs) or (attrs.removes_gate and matches_around_edit(policy, attrs)[1])


def _is_new(claim: Claim, attrs: Attributes) -> bool:
    """Return False for an allocated claim that is applied again unchanged, since it stays as it is."""
    stored = attrs.context.cluster.claims.get(claim.key) if claim.kind == "ResourceClaim" else None
    is_same = stored and stored.allocation and (stored.spec, stored.offer) == (claim.spec, claim.offer)
    return not (is_same and claim.uid in ("", stored.uid if stored else ""))


def _cards_of(claim: Claim, policy: LimitPolicy, attrs: Attributes, budget: Budget) -> Amount:
    return counted(policy.spec, count_claim(claim, attrs.context.scope(policy.spec.devices), budget)).cards


def _check_alone(policy: LimitPolicy, pod: Pod, attrs: Attributes) -> Iterator[Finding]:
    """Yield the totals that the pod exceeds by itself.

    Usage comes and goes, so a workload or a queued pod is refused only if a pod could never fit.
    """
    if not _may_be_sent_elsewhere(policy, pod, attrs):
        cards = sum(charge.cards for charge in charges_of(pod, pod.name, policy, attrs.context, attrs.budget))
        yield from _never_within(policy, cards, attrs)


def _check_queued_users(policy: LimitPolicy, claim: Claim, attrs: Attributes) -> Iterator[Finding]:
    """Yield a finding if a late claim makes a queued pod too large ever to be released."""
    context, scope = attrs.context, attrs.context.scope(policy.spec.devices)
    seen, pace = set(), Budget.unlimited(attrs.budget.pause)
    for pod in pods_waiting_for(claim, attrs):
        pace.spend(5)
        if not is_booked_at_release(pod) or (key := devices_key(pod, context.cluster)) in seen:
            continue
        if not policy.spec.applies_to(context.match_input_of(pod), attrs.now, on_error=True):
            continue
        seen.add(key)
        finders = None, as_if_stored(claim, attrs)
        before, after = (counted(policy.spec, count_pod(pod, scope, attrs.budget, find)).cards for find in finders)
        is_larger = after > before and not _may_be_sent_elsewhere(policy, pod, attrs)
        if is_larger and (findings := list(_never_within(policy, after, attrs))):
            yield from (
                finding._replace(problem=f'in pod "{pod.name}", which uses it, {finding.problem}')
                for finding in findings
            )
            return


def _never_within(policy: LimitPolicy, cards: Amount, attrs: Attributes) -> Iterator[Finding]:
    for total in AssumedUsage(attrs.context.index(LimitUsageIndex, attrs.now)).totals(policy, attrs.namespace):
        if cards > total.limit:
            yield _explained(never_under(policy, "Pod", cards, total), policy, attrs)


def _explained(finding: Finding, policy: LimitPolicy, attrs: Attributes) -> Finding:
    """Return the finding with the field that asks for the devices, and any unexpected causes of the count."""
    scope, budget = attrs.context.scope(policy.spec.devices), Budget(STEPS_PER_STORED_POD)
    path: FieldPath
    if attrs.pod:
        count = counted(policy.spec, count_pod(attrs.pod, scope, budget))
        path = path_of(count.items[-1], attrs.pod) if count.items else ("spec", "resourceClaims")
    else:
        assert attrs.claim
        count = counted(policy.spec, count_claim(attrs.claim, scope, budget))
        path = (*SPEC_PATHS[attrs.kind], "devices", "requests")
    remedy = "; or ".join((*special_causes(count), finding.remedy))
    return with_other_nodes(finding._replace(remedy=remedy, path=path), attrs)


def _may_be_sent_elsewhere(policy: LimitPolicy, pod: Pod, attrs: Attributes) -> bool:
    """Return whether the queue might send the pod to a GPU model outside the policy's nodes.

    Whether a workload's pods are queued shows only when they are created.
    """
    context = attrs.context
    if (nodes := context.scope(policy.spec.devices).nodes) is None or not nodes.is_open_for(pod):
        return False
    may_wait = any(isinstance(other_policy.spec, FairShare | Placement) for other_policy in context.policies)
    other_nodes = (
        nodes_equipped_for(pod, cluster) & ~nodes.nodes_in(cluster) for cluster in (context.cluster, *context.spares)
    )
    return may_wait and any(other_nodes)
