"""Finds where the pods that are past the queue use more than a quota or a total allows."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from heapq import heappop, heappush
from typing import NamedTuple, TypeVar

from webhook.model.budget import Budget, paced
from webhook.model.pods.pod import Pod
from webhook.model.quantity import Amount, format_amount
from webhook.model.text import plural
from webhook.policy.common import Policy, Spec
from webhook.policy.fair_share import FairShare
from webhook.queue.reports.shares import unshared_use
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareUsage
from webhook.rules.attributes import Finding
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.usage import Account, LimitUsageIndex
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.workload import PodSet

_NO_TIME = datetime.min.replace(tzinfo=UTC)

T = TypeVar("T")


class Excess(NamedTuple):
    policy: Policy[Spec]
    quota: str
    """The name of a share's quota, or the field of a total."""
    namespace: str
    """The namespace, if the total is `maxPerNamespace`."""
    usage: Amount
    limit: Amount
    problem: str
    holders: frozenset[str]
    """The keys of the pods that count towards it."""

    def __str__(self) -> str:
        return f'{self.policy.kind} "{self.policy.name}": {self.problem}'


class Overuse:
    def __init__(self, context: PolicyContext, now: datetime) -> None:
        self.excesses = list(_over_totals(LimitUsageIndex.current(context, now)))
        self.findings: dict[str, Finding] = {}
        """A finding for each pod that the queue would have kept waiting, had the pods come one by one, by key."""
        self.borrowers: list[str] = []
        self.unchecked: list[str] = []
        self.unshared = unshared_use(context, now)
        if context.policies.of(FairShare):
            self._add_shares(WorkloadIndex.current(context, now))

    def _add_shares(self, index: WorkloadIndex) -> None:
        running_under = defaultdict[QuotaNode, list[PodSet]](list)
        for leaf in index.trees.shares:
            for share in leaf.path:
                running_under[share] += index.running[leaf].values()
        for share in index.trees.shares:
            if share.problem and share.is_detached:
                self.unchecked.append(f'FairShare "{share.name}": {share.problem.message}')
                continue
            for name in share.bounds:
                self._add_quota(
                    share, name, [pod_set for pod_set in running_under[share] if pod_set.charge.cards.get(name)], index
                )
            if share.parent is None:
                self.findings.update(_past_quota(running_under[share], Budget.unlimited()))

    def _add_quota(self, share: QuotaNode, name: str, holders: list[PodSet], index: WorkloadIndex) -> None:
        def add(usage: Amount, limit: Amount, problem: str, pods: list[PodSet]) -> None:
            keys = frozenset(pod_set.pod.key for pod_set in pods)
            self.excesses.append(Excess(share.policy, name, "", usage, limit, problem, keys))

        bounds, used = share.bounds[name], index.usage.of(share, name)
        uses, own_quota = (
            f"uses {share.spell(name, used)} {name}",
            f"its own quota is {share.spell(name, bounds.quota)}",
        )
        # A leaf may be over what its whole tree can give it, without a limit of its own.
        if used > bounds.max_usable:
            add(used, bounds.max_usable, f"{uses}, and may hold {share.spell(name, bounds.max_usable)}", holders)
        elif used > bounds.quota > 0:
            self.borrowers.append(f'FairShare "{share.name}" {uses}, and {own_quota}')
        if share.is_leaf and (protected := index.protected_usage.of(share, name)) > bounds.quota:
            problem = f"its protected pods use {share.spell(name, protected)} {name}, and {own_quota}"
            add(protected, bounds.quota, problem, [pod_set for pod_set in holders if pod_set.is_protected])


def latecomers(context: PolicyContext, now: datetime, pace: Budget) -> Iterator[tuple[str, Policy[Spec], str]]:
    """Yield the key, policy and code for each pod that overshot a total or quota. Within the limits, no pod is read."""
    if LimitUsageIndex.is_needed(context.policies):
        yield from _past_totals(LimitUsageIndex.current(context, now, pace.pause), pace)
    if context.policies.of(FairShare):
        index = WorkloadIndex.current(context, now, pace.pause)
        roots = {share.root for share in paced(index.trees.shares, pace.pause) if _is_over(share, index)}
        for root in roots:
            leaves = (leaf for leaf in index.trees.shares if leaf.root is root and not leaf.problem)
            running = [pod_set for leaf in leaves for pod_set in index.running[leaf].values()]
            yield from ((key, finding.policy, finding.code) for key, finding in _past_quota(running, pace))


def _is_over(share: QuotaNode, index: WorkloadIndex) -> bool:
    return not share.problem and any(
        (bounds.cap is not None and index.usage.of(share, name) > bounds.cap)
        or (share.is_leaf and index.protected_usage.of(share, name) > bounds.quota)
        for name, bounds in share.bounds.items()
    )


def _past_totals(index: LimitUsageIndex, pace: Budget) -> Iterator[tuple[str, Policy[Spec], str]]:
    """Yield the key, policy and code for each pod that overshot a total.

    Each total is taken alone, so that its count does not depend on which other policies are enforced.
    """
    cluster = index.context.cluster
    for name, policy in index.policies.items():
        account, per_namespace, max_total = index.accounts[name], policy.spec.max_per_namespace, policy.spec.max_total
        pace.spend(1 + len(account.by_namespace))
        if max_total is not None and account.total > max_total:
            namespaces = list(account.by_namespace)
        else:
            used_by_namespace = account.by_namespace.items()
            namespaces = [
                namespace for namespace, used in used_by_namespace if per_namespace is not None and used > per_namespace
            ]
        pods = [pod for namespace in paced(namespaces, pace.pause) for pod in cluster.device_pods_in(namespace)]
        admitted = Account()
        for pod in _oldest_first(pods, lambda pod: pod, pace):
            pace.spend(10)
            charges = [charge for charge in index.charges(pod.key) if charge.policy == name]
            added_cards = sum(max(charge.cards - admitted.cards.get(charge.usage_key, 0), 0) for charge in charges)
            totals = (
                ("namespace-total", per_namespace, admitted.by_namespace.get(pod.namespace, 0)),
                ("cluster-total", max_total, admitted.total),
            )
            codes = [code for code, limit, used in totals if limit is not None and used + added_cards > limit]
            yield from ((pod.key, policy, code) for code in codes)
            for charge in () if codes else charges:
                admitted.charge(pod.namespace, charge)


def _oldest_first(items: list[T], pod_of: Callable[[T], Pod], pace: Budget) -> Iterator[T]:
    """Yield the items by the age of their pods. It uses a heap, since a sort cannot pause."""
    heap: list[tuple[datetime, str, int]] = []
    for position, item in enumerate(items):
        pace.spend(2)
        pod = pod_of(item)
        heappush(heap, (pod.created or _NO_TIME, pod.key, position))
    while heap:
        yield items[heappop(heap)[2]]


def _past_quota(running: list[PodSet], pace: Budget) -> Iterator[tuple[str, Finding]]:
    """Book the pods again, oldest first, and yield the key and a finding for each that does not fit its quota."""
    usage, protected = ShareUsage(), ShareUsage()
    for pod_set in _oldest_first(running, lambda pod_set: pod_set.pod, pace):
        pace.spend(30)
        leaf, charges = pod_set.share, (pod_set.charge,)
        cost = usage.cost(leaf, charges)
        if shortages := usage.shortages(leaf, cost):
            share, name = shortages[0]
            held = f'in share "{share.name}", which may hold {leaf.spell(name, share.bounds[name].cap or 0)}'
            in_use = usage.of(share, name)
        elif pod_set.is_protected and (names := protected.past_own_quota(leaf, charges)):
            name = names[0]
            held = f"by protected pods, which may hold {leaf.spell(name, leaf.bounds[name].quota)}"
            in_use = protected.of(leaf, name)
        else:
            usage.book(leaf, charges)
            protected.book(leaf, charges if pod_set.is_protected else ())
            continue
        asks = leaf.spell(name, pod_set.charge.cards[name])
        problem = f"the pod holds {asks} {name} on top of {leaf.spell(name, in_use)} in use {held}"
        yield pod_set.pod.key, Finding(leaf.policy, "over-quota", problem, "it would have waited in the queue")


def _over_totals(index: LimitUsageIndex) -> Iterator[Excess]:
    for name, policy in index.policies.items():
        spec, account = policy.spec, index.accounts[name]
        holders = defaultdict[str, list[str]](list)
        for key, pod in index.context.cluster.device_pods.items():
            if index.cards_of(key, name):
                holders[pod.namespace].append(key)
                holders[""].append(key)
        totals = [("maxPerNamespace", spec.max_per_namespace, *held) for held in sorted(account.by_namespace.items())]
        for field, limit, namespace, used in (*totals, ("maxTotal", spec.max_total, "", account.total)):
            if limit is not None and used > limit:
                who = f'namespace "{namespace}" uses' if namespace else "its pods use"
                problem = f"{who} {plural(used, 'card')}, {field} is {format_amount(limit)}"
                yield Excess(policy, field, namespace, used, limit, problem, frozenset(holders[namespace]))
