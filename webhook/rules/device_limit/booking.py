"""`Booking`, a pod or claim that the server must write to its ledger before it admits it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from webhook.model.budget import Budget
from webhook.model.dra.claims import SPEC_PATHS, Claim
from webhook.model.errors import FieldPath
from webhook.model.quantity import Amount
from webhook.policy.common import Policy, Spec
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_users import devices_key, pods_waiting_for
from webhook.rules.context import STEPS_PER_STORED_POD
from webhook.rules.count import count_claim, count_pod, path_of
from webhook.rules.device_limit.caps import (
    LimitPolicy,
    counted,
    special_causes,
    with_other_nodes,
)
from webhook.rules.device_limit.late_claims import CappedSum, ClaimSize, ClaimSizes, sizes_of, sums_of
from webhook.rules.device_limit.totals import AssumedUsage, LedgerEntry
from webhook.rules.device_limit.usage import (
    LimitCharge,
    charges_of,
    is_booked_at_release,
    keys_of,
)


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
        replaced_version = (
            int(attrs.request["oldObject"]["metadata"].get("resourceVersion") or 0) if self.is_edit else 0
        )
        uid = (not replaced_version and metadata.get("uid")) or attrs.request["uid"]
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
                if has_totals and (cards := cards_of_claim(claim, policy, attrs, budget)):
                    keys = keys_of(claim, name, context.cluster, pod_names)
                    charges += (LimitCharge(policy.name, usage_key, cards) for usage_key in keys)
                sizes += sizes_of(claim, name, policy, context, budget) if is_capped else ()
        about = attrs.kind, attrs.namespace, name, uid, pod.controller_uid if pod and not replaced_version else ""
        return LedgerEntry(*about, attrs.now.timestamp(), tuple(charges), tuple(sums), tuple(sizes), replaced_version)

    def findings(self, assumed: AssumedUsage, entry: LedgerEntry) -> list[Finding]:
        return [
            explained(finding, assumed.usage.policies[finding.policy.name], self.attrs)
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


def cards_of_claim(claim: Claim, policy: LimitPolicy, attrs: Attributes, budget: Budget) -> Amount:
    return counted(policy.spec, count_claim(claim, attrs.context.scope(policy.spec.devices), budget)).cards


def explained(finding: Finding, policy: LimitPolicy, attrs: Attributes) -> Finding:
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
