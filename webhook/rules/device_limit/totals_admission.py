"""Applies the totals to a request. The cache gives a first verdict, and the server's ledger has the last word."""

from collections.abc import Iterator

from webhook.allocator.requirements import resolve_claim
from webhook.model.budget import Budget
from webhook.model.dra.claims import Claim
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.claim_users import adopter_of, as_if_stored, devices_key, pods_waiting_for
from webhook.rules.count import count_pod
from webhook.rules.device_limit.booking import Booking, cards_of_claim, explained
from webhook.rules.device_limit.caps import (
    LimitPolicy,
    check_claim,
    comes_under,
    counted,
    covers_namespace,
    matches_around_edit,
)
from webhook.rules.device_limit.totals import AssumedUsage, too_large_finding
from webhook.rules.device_limit.usage import (
    LimitUsageIndex,
    charges_of,
    charges_under,
    is_booked_at_release,
    keys_of,
    limits_with_totals,
)
from webhook.rules.node_scope import nodes_equipped_for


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
    if not limits:
        return
    if pod and (is_workload or is_booked_at_release(pod)):
        totals = (policy for policy in limits if policy.spec.has_totals)
        yield from (finding for policy in totals for finding in _check_alone(policy, pod, attrs))
    elif claim:
        totals = (policy for policy in limits if policy.spec.has_totals)
        yield from (finding for policy in totals for finding in _check_queued_users(policy, claim, attrs))
    if not is_workload:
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
        cards = cards_of_claim(trial, policy, attrs, attrs.budget)
        if cards <= cards_of_claim(claim, policy, attrs, attrs.budget):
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
            more = cards - cards_of_claim(claim, policy, attrs, attrs.budget)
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
            yield explained(too_large_finding(policy, "Pod", cards, total), policy, attrs)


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
