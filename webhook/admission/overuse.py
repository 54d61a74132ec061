"""Where the pods that are past the queue hold more than a quota or a total allows."""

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
from webhook.queue.report import unshared_use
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
    """A share's name for it, or the field of a total."""
    namespace: str
    """For `maxPerNamespace`."""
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
        """By key, for the pods that the queue would have kept waiting, had they come one by one."""
        self.borrowers: list[str] = []
        self.unchecked: list[str] = []
        self.unshared = unshared_use(context, now)
        if context.policies.of(FairShare):
            self._add_shares(WorkloadIndex.current(context, now))

    def _add_shares(self, index: WorkloadIndex) -> None:
        under = defaultdict[QuotaNode, list[PodSet]](list)
        for leaf in index.trees.shares:
            for share in leaf.path:
                under[share] += index.running[leaf].values()
        for share in index.trees.shares:
            if share.problem and share.is_detached:
                self.unchecked.append(f'FairShare "{share.name}": {share.problem.message}')
                continue
            for name in share.bounds:
                self._add_quota(share, name, [info for info in under[share] if info.charge.cards.get(name)], index)
            if share.parent is None:
                self.findings.update(_past_quota(under[share], Budget.unlimited()))

    def _add_quota(self, share: QuotaNode, name: str, holders: list[PodSet], index: WorkloadIndex) -> None:
        def add(usage: Amount, limit: Amount, problem: str, pods: list[PodSet]) -> None:
            keys = frozenset(info.pod.key for info in pods)
            self.excesses.append(Excess(share.policy, name, "", usage, limit, problem, keys))

        bounds, used = share.bounds[name], index.usage.of(share, name)
        uses, own = f"uses {share.spell(name, used)} {name}", f"its own quota is {share.spell(name, bounds.quota)}"
        # A leaf may be over what its whole tree can give it, without a limit of its own.
        if used > bounds.max_usable:
            add(used, bounds.max_usable, f"{uses}, and may hold {share.spell(name, bounds.max_usable)}", holders)
        elif used > bounds.quota > 0:
            self.borrowers.append(f'FairShare "{share.name}" {uses}, and {own}')
        if share.is_leaf and (protected := index.protected_usage.of(share, name)) > bounds.quota:
            problem = f"its protected pods use {share.spell(name, protected)} {name}, and {own}"
            add(protected, bounds.quota, problem, [info for info in holders if info.is_protected])


def latecomers(context: PolicyContext, now: datetime, pace: Budget) -> Iterator[tuple[str, Policy[Spec], str]]:
    """Each pod that overshot a total or quota, with policy and code. Within the limits, it reads no pod."""
    if LimitUsageIndex.is_needed(context.policies):
        yield from _past_totals(LimitUsageIndex.current(context, now, pace.pause), pace)
    if context.policies.of(FairShare):
        index = WorkloadIndex.current(context, now, pace.pause)
        roots = {share.root for share in paced(index.trees.shares, pace.pause) if _is_over(share, index)}
        for root in roots:
            leaves = (leaf for leaf in index.trees.shares if leaf.root is root and not leaf.problem)
            running = [info for leaf in leaves for info in index.running[leaf].values()]
            yield from ((key, finding.policy, finding.code) for key, finding in _past_quota(running, pace))


def _is_over(share: QuotaNode, index: WorkloadIndex) -> bool:
    return not share.problem and any(
        (own.cap is not None and index.usage.of(share, name) > own.cap)
        or (share.is_leaf and index.protected_usage.of(share, name) > own.quota)
        for name, own in share.bounds.items()
    )


def _past_totals(index: LimitUsageIndex, pace: Budget) -> Iterator[tuple[str, Policy[Spec], str]]:
    """Each total is taken alone, so that its count does not depend on which other policies are enforced."""
    cluster = index.context.cluster
    for name, policy in index.policies.items():
        account, each, in_all = index.accounts[name], policy.spec.max_per_namespace, policy.spec.max_total
        pace.spend(1 + len(account.by_namespace))
        if in_all is not None and account.total > in_all:
            namespaces = list(account.by_namespace)
        else:
            namespaces = [own for own, used in account.by_namespace.items() if each is not None and used > each]
        pods = [pod for own in paced(namespaces, pace.pause) for pod in cluster.device_pods_in(own)]
        admitted = Account()
        for pod in _oldest_first(pods, lambda pod: pod, pace):
            pace.spend(10)
            charges = [charge for charge in index.charges(pod.key) if charge.policy == name]
            more = sum(max(charge.cards - admitted.cards.get(charge.usage_key, 0), 0) for charge in charges)
            totals = (
                ("namespace-total", each, admitted.by_namespace.get(pod.namespace, 0)),
                ("cluster-total", in_all, admitted.total),
            )
            codes = [code for code, limit, used in totals if limit is not None and used + more > limit]
            yield from ((pod.key, policy, code) for code in codes)
            for charge in () if codes else charges:
                admitted.charge(pod.namespace, charge)


def _oldest_first(items: list[T], pod_of: Callable[[T], Pod], pace: Budget) -> Iterator[T]:
    """With a heap, since a sort cannot pause."""
    heap: list[tuple[datetime, str, int]] = []
    for position, item in enumerate(items):
        pace.spend(2)
        pod = pod_of(item)
        heappush(heap, (pod.created or _NO_TIME, pod.key, position))
    while heap:
        yield items[heappop(heap)[2]]


def _past_quota(running: list[PodSet], pace: Budget) -> Iterator[tuple[str, Finding]]:
    usage, protected = ShareUsage(), ShareUsage()
    for info in _oldest_first(running, lambda info: info.pod, pace):
        pace.spend(30)
        leaf, charges = info.share, (info.charge,)
        cost = usage.cost(leaf, charges)
        if shortages := usage.shortages(leaf, cost):
            share, name = shortages[0]
            held = f'in share "{share.name}", which may hold {leaf.spell(name, share.bounds[name].cap or 0)}'
            in_use = usage.of(share, name)
        elif info.is_protected and (names := protected.past_own_quota(leaf, charges)):
            name = names[0]
            held = f"by protected pods, which may hold {leaf.spell(name, leaf.bounds[name].quota)}"
            in_use = protected.of(leaf, name)
        else:
            usage.book(leaf, charges)
            protected.book(leaf, charges if info.is_protected else ())
            continue
        asks = leaf.spell(name, info.charge.cards[name])
        problem = f"the pod holds {asks} {name} on top of {leaf.spell(name, in_use)} in use {held}"
        yield info.pod.key, Finding(leaf.policy, "over-quota", problem, "it would have waited in the queue")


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
