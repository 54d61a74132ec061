"""Totals over many pods. The view gives a first verdict; the server's ledger has the last word on a booking."""

from collections.abc import Iterator
from typing import NamedTuple

from webhook.allocator.demand import claim_behind
from webhook.model.budget import Budget
from webhook.model.claims import SPEC_PATHS, Claim
from webhook.model.errors import FieldPath
from webhook.model.pods import Pod
from webhook.model.quantity import Amount
from webhook.rules.case import Case, Finding
from webhook.rules.context import STEPS_PER_STORED_POD
from webhook.rules.count import count_claim, count_pod, path_of
from webhook.rules.limits.caps import Limit, counted, covers_namespace
from webhook.rules.limits.tally import Entry, Tally, never_under
from webhook.rules.limits.usage import Charge, Usage, charges_of, claim_part, pod_part


class Booking(NamedTuple):
    """A new object that must be in the ledger before it is admitted."""

    case: Case
    policies: tuple[Limit, ...]

    def entry(self, budget: Budget) -> Entry:
        """By the view as it is now, which may have gained a claim since the review began."""
        case, claim, pod = self.case, self.case.claim, self.case.pod
        metadata = case.obj.get("metadata") or {}
        uid = metadata.get("uid") or case.request["uid"]
        name = metadata.get("name") or f"{metadata.get('generateName', '')}{uid}"
        charges: list[Charge] = []
        for policy in self.policies:
            if pod:
                charges += charges_of(pod, name, policy, case.context, budget)
            elif claim and (cards := _cards_of(claim, policy, case, budget)):
                charges += (Charge(policy.name, part, cards) for part in _parts_of(claim, name))
        controller = pod.controller_uid if pod else ""
        return Entry(case.kind, case.namespace, name, uid, controller, case.now.timestamp(), tuple(charges))

    def findings(self, tally: Tally, entry: Entry) -> list[Finding]:
        return [finding._replace(path=_path(finding, self.case)) for finding in tally.findings(entry)]

    def retry(self, code: str, problem: str, when: str = "in a moment") -> list[Finding]:
        """For a booking that could not be made. Only enforced policies mind."""
        return [Finding(policy, code, problem, f"retry {when}") for policy in self.enforced]

    @property
    def enforced(self) -> list[Limit]:
        return [policy for policy in self.policies if policy.spec.mode == "Enforce"]


def judge(case: Case) -> tuple[list[Finding], Booking | None]:
    """What the view alone has against a request, and what must be booked if it is to be admitted."""
    limits = case.context.policies.totals
    if case.claim:
        policies = [each for each in limits if covers_namespace(each.spec, case)] if _is_new(case.claim, case) else []
    else:
        policies = [each for each in limits if case.matches(each, in_doubt=True)]
    if not policies:
        return [], None
    if case.pod and not case.is_new_pod:
        return [finding for policy in policies for finding in _check_workload(policy, case.pod, case)], None
    entry = Booking(case, tuple(policies)).entry(case.budget)
    cluster, pod = case.context.cluster, case.pod
    if not (pod and any(claim_behind(pod, ref, cluster) is None for ref in pod.spec.claims)):
        charged = {charge.policy for charge in entry.charges if charge.cards}
        policies = [policy for policy in policies if policy.name in charged]
    if not policies:
        return [], None
    booking = Booking(case, tuple(policies))
    return booking.findings(_tally(case), entry), booking


def has_room_for(claim: Claim, trial: Claim, case: Case) -> bool:
    """Whether every enforced total would take `trial` in place of `claim`. If no pod holds it yet, one will."""
    for policy in case.context.policies.totals:
        if policy.spec.mode != "Enforce" or not covers_namespace(policy.spec, case):
            continue
        cards = _cards_of(trial, policy, case, case.budget)
        if cards <= _cards_of(claim, policy, case, case.budget):
            continue
        tally = _tally(case)
        held = tally.usage.accounts[policy.name].cards
        known = [held[part] for part in _parts_of(claim, claim.name) if part in held]
        if not known and f"{claim.namespace}/{claim.owner_pod}" in case.context.cluster.device_pods:
            continue  # Generated for a pod that the policy leaves alone.
        more = cards - max(known, default=0)
        if any(total.stored + more > total.limit for total in tally.totals(policy, claim.namespace)):
            return False
    return True


def _tally(case: Case) -> Tally:
    usage = case.context.index(Usage, case.now)
    usage.refresh(case.budget.pause)
    return Tally(usage)


def _is_new(claim: Claim, case: Case) -> bool:
    """The scheduler's claims are counted as extended resources, and an allocated claim applied again stays as it is."""
    stored = case.context.cluster.claims.get(claim.key) if claim.kind == "ResourceClaim" else None
    return not claim.made_by_scheduler and not (stored and stored.allocation and stored.spec == claim.spec)


def _cards_of(claim: Claim, policy: Limit, case: Case, budget: Budget) -> Amount:
    return counted(policy.spec, count_claim(claim, case.context.scope(policy.spec.devices), budget)).cards


def _parts_of(claim: Claim, name: str) -> Iterator[str]:
    yield claim_part(claim.kind, claim.namespace, name)
    if claim.kind == "ResourceClaim" and claim.owner_pod and claim.pod_claim_name:
        yield pod_part(claim.namespace, claim.owner_pod, claim.pod_claim_name)


def _check_workload(policy: Limit, pod: Pod, case: Case) -> Iterator[Finding]:
    """Room comes and goes, so a workload is refused only if not even one of its pods could ever have it."""
    cards = sum(charge.cards for charge in charges_of(pod, pod.name, policy, case.context, case.budget))
    for total in Tally(case.context.index(Usage, case.now)).totals(policy, case.namespace):
        if cards > total.limit:
            finding = never_under(policy, "Pod", cards, total)
            yield finding._replace(path=_path(finding, case))


def _path(finding: Finding, case: Case) -> FieldPath:
    if case.pod is None:
        return (*SPEC_PATHS[case.kind], "devices", "requests")
    items = count_pod(case.pod, case.context.scope(finding.policy.spec.devices), Budget(STEPS_PER_STORED_POD)).items
    return path_of(items[-1], case.pod) if items else ("spec", "resourceClaims")
