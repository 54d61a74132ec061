"""Checks one new group against its share's quota, the totals and the size of the cluster."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from webhook.allocator.fit import fit
from webhook.cluster.groups import GROUP_SIZE
from webhook.model.quantity import Amount, format_amount
from webhook.model.text import plural
from webhook.policy.capacity_check import CapacityCheck
from webhook.policy.common import Policy, Spec
from webhook.queue.admission.group_capacity import GroupCapacity, GroupRoom
from webhook.queue.admission.new_groups import NewGroup
from webhook.queue.admission.share_findings import reservations_for
from webhook.queue.autoscaling.autoscalers import has_autoscaler
from webhook.quota.tree import QuotaNode
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.capacity_check import checks_of
from webhook.rules.context import STALE_SECONDS, PolicyContext
from webhook.rules.device_limit.usage import limits_with_totals, pod_usage_key
from webhook.rules.fit_under_review import fit_budget
from webhook.workloads.workload import PodSet

_SPEC = ("spec",)
_SMALLER = "use fewer or smaller pods"
_IF_ALIKE = "if its other pods are alike, "


class _Cost(NamedTuple):
    """What each of some identical pods costs, and how many of them there are."""

    pods: int
    per_pod: Amount
    shared: Mapping[str, Amount]


class GroupUnderReview:
    def __init__(
        self,
        group: NewGroup,
        parts: Sequence[PodSet],
        templates: Sequence[Attributes],
        maker: Policy[Spec],
        capacity: GroupCapacity,
    ) -> None:
        """Prepare to judge a group. `maker` is the policy that makes these pods a group."""
        self._group, self._parts, self._templates, self._maker, self._capacity = (
            group,
            parts,
            templates,
            maker,
            capacity,
        )
        self._attrs, self._subject = templates[0], f'group "{group.name}"'
        self._unknown = max(group.size - sum(part.count for part in parts), 0)

    def findings(self) -> list[Finding]:
        costs = [*self._check_share(), *self._check_totals()]
        if self._attrs.budget.left < 0:  # With the budget spent, the pods were counted at their worst case.
            costs = [finding._replace(refuses=False) for finding in costs]
        findings = [*self._check_workload(), *costs, *self._check_capacity()]
        if self._group.is_assumed:
            findings = [
                _with_way_out(finding) if finding.code != "capacity-unknown" else finding for finding in findings
            ]
        # Until its maker is enforced there is no group for another policy to refuse.
        return [finding for finding in findings if self._maker.is_enforced or finding.policy is self._maker]

    def _check_workload(self) -> Iterator[Finding]:
        """Warn if the workload cannot make its group whole.

        It is no refusal, since another may bring the other pods.
        """
        if self._group.obstacle:
            problem = f"{self._subject} starts only with {self._group.size} pods, and {self._group.obstacle}"
            path = ("metadata", "annotations", GROUP_SIZE)
            yield Finding(self._maker, "group-incomplete", problem, path=path, refuses=False)

    def _check_share(self) -> Iterator[Finding]:
        leaf = self._parts[0].share
        if leaf.is_detached or any(part.share is not leaf for part in self._parts):
            return
        for name in dict.fromkeys(name for part in self._parts for name in part.charge.cards):
            bounds, costs = leaf.bounds[name], [_cost_in_share(name, part) for part in self._parts]
            protected = [
                cost if part.is_protected else _Cost(cost.pods, 0, {})
                for cost, part in zip(costs, self._parts, strict=True)
            ]
            if _is_too_much_alone(costs, bounds.max_usable) or _is_too_much_alone(protected, bounds.quota):
                continue
            is_whole = name in leaf.devices and _counts_whole_cards(leaf, self._attrs.context)
            per_unknown_pod = int(is_whole and all(cost.per_pod >= 1 and not cost.shared for cost in costs))
            findings = (
                *self._over_share(name, protected, 0, bounds.quota, " for protected pods"),
                *self._over_share(name, costs, per_unknown_pod, bounds.max_usable),
            )
            yield from sorted(findings, key=lambda finding: not finding.refuses)[:1]

    def _over_share(
        self, name: str, costs: Sequence[_Cost], per_unknown_pod: int, most: Amount, whose: str = ""
    ) -> Iterator[Finding]:
        """Yield a finding if the group asks for more than `most` of a quota.

        `per_unknown_pod` is the least that each pod which is not known adds.
        """
        leaf, size = self._parts[0].share, self._group.size
        least, likely = _least(costs, size) + per_unknown_pod * self._unknown, self._likely(costs)
        if likely <= most:
            return
        never = f"and this share can never hold more than {leaf.spell(name, most)}{whose}"
        problem = f"{self._asks(least, likely, most, name)}, {never}"
        finding = Finding(leaf.policy, "share-too-small", problem, f"{_SMALLER}, or ask for a larger quota", _SPEC)
        owned = [set(reservations_for(attrs)) for attrs in self._templates]
        for reservation in sorted(set.intersection(*owned), key=lambda policy: -policy.spec.pod_limit)[:1]:
            # The pods beyond those that the Reservation is for need quota.
            if _least(costs, size - self._unknown - reservation.spec.pod_limit) <= most:
                problem += f', so it starts only in a window of Reservation "{reservation.name}"'
                finding = finding._replace(problem=problem, remedy="", refuses=False)
        yield finding if least > most else finding._replace(remedy="", refuses=False)

    def _check_totals(self) -> Iterator[Finding]:
        for limit in limits_with_totals(self._attrs.context.policies):
            costs = [_cost_under(limit.name, part) for part in self._parts]
            least, likely = _least(costs, self._group.size), self._likely(costs)
            totals = (
                ("maxPerNamespace", "namespace-total", limit.spec.max_per_namespace),
                ("maxTotal", "cluster-total", limit.spec.max_total),
            )
            for field, code, most in totals:
                if most is not None and likely > most and not _is_too_much_alone(costs, most):
                    problem = f"{self._asks(least, likely, most)}, {field} is {format_amount(most)}"
                    yield Finding(limit, code, problem, _SMALLER if least > most else "", _SPEC, least > most)

    def _check_capacity(self) -> Iterator[Finding]:
        checks = [set(checks_of(attrs)) for attrs in self._templates] if self._maker.is_enforced else []
        policies = sorted(set[Policy[CapacityCheck]]().union(*checks), key=lambda policy: policy.name)
        share = self._parts[0].share
        setting, cluster = share.spec.when_no_room, self._attrs.context.cluster
        may_grow = share.queues and (setting == "Release" or (setting != "Wait" and has_autoscaler(cluster)))
        if (policies or may_grow) and all(policy.spec.when_never == "Allow" for policy in policies):
            return
        room = self._capacity.judge(self._parts, self._group.size)
        if room.verdict in ("fits", "pod"):
            return
        if not policies and room.verdict in ("never", "short"):
            # Nothing says that the cluster will not grow.
            yield self._about_room(self._maker, "never-fits", "waits until the cluster grows", room)
        for policy in (policy for policy in policies if policy.spec.when_never != "Allow"):
            if room.verdict != "unknown" and (may_grow or self._fits_a_spare_node(policy)):
                if policy.spec.when_busy != "Allow":
                    yield self._about_room(policy, "needs-scale-up", "has to wait for new nodes", room)
            elif room.verdict == "never" and self._attrs.context.cache_age() <= STALE_SECONDS:
                finding = self._about_room(policy, "never-fits", "can never be scheduled", room)
                denies = policy.spec.when_never == "Deny" and all(
                    policy in template_checks for template_checks in checks
                )
                yield finding._replace(remedy=_SMALLER, refuses=True) if denies else finding
            else:
                yield self._about_room(policy, "capacity-unknown", "may not fit", room)

    def _about_room(self, policy: Policy[Spec], code: str, text: str, room: GroupRoom) -> Finding:
        guess = _IF_ALIKE if self._unknown and room.verdict != "never" else ""
        return Finding(policy, code, f"{guess}{self._subject} {text}: {room.reason}", path=_SPEC, refuses=False)

    def _fits_a_spare_node(self, policy: Policy[CapacityCheck]) -> bool:
        attrs = self._attrs
        return any(
            fit(
                pod_set.requirements, attrs.context.cluster, fit_budget(attrs), spare.cluster.availability_if_empty
            ).verdict
            != "never"
            for spare in policy.spec.scaled_to_zero
            for pod_set in self._parts
        )

    def _likely(self, costs: Sequence[_Cost]) -> Amount:
        """Return what the group costs if each pod that is not known costs as much as the cheapest known one."""
        return _least(costs, self._group.size) + self._unknown * min(cost.per_pod for cost in costs)

    def _asks(self, least: Amount, likely: Amount, most: Amount, unit: str = "") -> str:
        cards = least if least > most else likely
        amount = f"{self._parts[0].share.spell(unit, cards)} {unit}" if unit else plural(cards, "card")
        asks = f"the {self._group.size} pods of {self._subject} ask for"
        if least <= most:
            return f"{_IF_ALIKE}{asks} {amount}"
        return f"{asks} at least {amount}" if self._unknown else f"{asks} {amount}"


def _with_way_out(finding: Finding) -> Finding:
    way_out = f'if its pods can run one by one, annotate the pod template with {GROUP_SIZE}: "1"'
    return finding._replace(remedy=f"{way_out}; otherwise {finding.remedy}" if finding.remedy else way_out)


def _least(costs: Sequence[_Cost], size: int) -> Amount:
    """Return the least that any `size` of these pods cost together, or what all cost if there are fewer."""
    spare = max(sum(cost.pods for cost in costs) - size, 0)
    shared = {key: cards for cost in costs if cost.pods > spare for key, cards in cost.shared.items()}
    cards = sum(shared.values())
    for cost in sorted(costs, key=lambda cost: cost.per_pod):
        cards += max(min(cost.pods, size), 0) * cost.per_pod
        size -= cost.pods
    return cards


def _is_too_much_alone(costs: Sequence[_Cost], most: Amount) -> bool:
    """Return whether a single pod costs more than `most`. Such a pod gets a finding of its own."""
    return any(cost.per_pod + sum(cost.shared.values()) > most for cost in costs)


def _counts_whole_cards(leaf: QuotaNode, context: PolicyContext) -> bool:
    """Return whether every pod of the share that has a device to itself costs at least a card of the same quota."""
    devices, *other_devices = leaf.devices.values()
    if other_devices or devices.node_selector or devices.weights:
        return False
    clusters = context.cluster, *context.spares
    return not devices.counts_fractions or all(cluster.shared_units.are_all_whole for cluster in clusters)


def _cost_in_share(quota: str, part: PodSet) -> _Cost:
    charge = part.charge
    return _Cost(
        part.count, charge.per_pod.get(quota, 0), {key: cards.get(quota, 0) for key, cards in charge.shared.items()}
    )


def _cost_under(limit: str, part: PodSet) -> _Cost:
    pod = part.pod
    prefix = f"{pod_usage_key(pod.namespace, pod.name)}/"
    charges = {charge.usage_key: charge.cards for charge in part.limit_charges if charge.policy == limit}
    shared = {key: cards for key, cards in charges.items() if not f"{key}/".startswith(prefix)}
    return _Cost(part.count, sum(charges.values()) - sum(shared.values()), shared)
