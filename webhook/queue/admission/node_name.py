"""Checks the quota of pods with `nodeName`.

Such a pod cannot be gated, so it is admitted only while its share has quota, and is booked on the ledger.
"""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import takewhile
from typing import NamedTuple

from webhook.allocator.requirements import resolve_claim
from webhook.model.budget import paced
from webhook.model.pods.pod import Pod
from webhook.policy.common import Policy, Spec
from webhook.queue.admission.gate import queued_by
from webhook.queue.record import read_queue_record
from webhook.quota.membership import QuotaTrees
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareCharge, ShareUsage
from webhook.rules.attributes import Attributes, Finding
from webhook.rules.device_limit.booking import Booking
from webhook.rules.device_limit.totals import LedgerEntry
from webhook.rules.device_limit.usage import LimitCharge
from webhook.workloads.index import WorkloadIndex

JUST_QUEUED = timedelta(seconds=5)
"""The leader may be releasing a pod this new, so it counts as running."""
_SHARE, _PROTECTED = "FairShare/", "protected"
_REMEDY = "retry later, or use a nodeSelector to wait in the queue"
_FIELD = ("spec", "nodeName")


class NodeNameQuota(NamedTuple):
    attrs: Attributes
    leaf: QuotaNode
    charge: ShareCharge
    is_protected: bool

    @property
    def policy(self) -> Policy[Spec]:
        return self.leaf.policy

    def charges(self) -> Iterator[LimitCharge]:
        for name, cards in self.charge.cards.items():
            yield LimitCharge(_SHARE + self.leaf.name, name, cards, _PROTECTED if self.is_protected else "")

    def findings(self, in_flight: Iterable[LedgerEntry]) -> Iterator[Finding]:
        leaf, (usage, protected) = self.leaf, self._usage_with(in_flight)
        cost, whose = usage.cost(leaf, (self.charge,)), "pods"
        if shortages := usage.shortages(leaf, cost):
            share, name = shortages[0]
            used, most = usage.of(share, name), share.bounds[name].cap or 0
        elif self.is_protected and (names := protected.past_own_quota(leaf, (self.charge,))):
            share, name, whose = leaf, names[0], "protected pods"
            used, most = protected.of(leaf, name), leaf.bounds[name].quota
        else:
            return
        use = f'the {whose} of share "{share.name}" use {leaf.spell(name, used)} of {leaf.spell(name, most)}'
        problem = f"a pod with nodeName cannot wait; it asks for {leaf.spell(name, cost[name])} {name}, and {use}"
        yield Finding(leaf.policy, "queue-node-name", problem, _REMEDY, _FIELD, retryable=True)

    def _usage_with(self, in_flight: Iterable[LedgerEntry]) -> tuple[ShareUsage, ShareUsage]:
        """Return the usage of all pods and that of the protected pods, counting those that are about to start."""
        index = WorkloadIndex.current(self.attrs.context, self.attrs.now)
        usage, protected = index.usage.fork(), index.protected_usage.fork()
        shares = {_SHARE + share.name: share for share in index.trees.shares}
        for policy, name, cards, flag in (charge for entry in in_flight for charge in entry.charges):
            if (share := shares.get(policy)) and name in share.bounds:
                usage.add(share, {name: cards})
                protected.add(share, {name: cards} if flag == _PROTECTED else {})
        for grant, expected, *_ in index.objects.resumed.values():
            if share := shares.get(_SHARE + grant.share):
                usage.book(share, expected.charges if expected.share is share else ())
        newest = () if self.attrs.offline else reversed(index.waiting[self.leaf].values())
        for pod_set in takewhile(lambda pod_set: self._is_new(pod_set.pod), newest):
            if usage.shortages(self.leaf, usage.cost(self.leaf, (pod_set.charge,))):
                break
            usage.book(self.leaf, (pod_set.charge,))
            protected.book(self.leaf, (pod_set.charge,) if pod_set.is_protected else ())
        return usage, protected

    def _is_new(self, pod: Pod) -> bool:
        return pod.created is not None and self.attrs.now - pod.created < JUST_QUEUED


def validate(attrs: Attributes) -> Iterator[Finding | Booking]:
    if not (attrs.is_new_pod and (pod := attrs.pod) and pod.node):
        return
    trees = attrs.context.index(QuotaTrees, attrs.now)
    leaf, charge = trees.share_of(pod, attrs.match_input, attrs.budget) or (None, None)
    yield from _check_set_aside(pod, leaf, attrs)
    if leaf is None or charge is None:
        return
    if not leaf.is_detached and any(cards > leaf.bounds[name].max_usable for name, cards in charge.cards.items()):
        return  # That is `share-too-small`.
    if missing := [ref for ref in pod.spec.claims if resolve_claim(pod, ref, attrs.context.cluster) is None]:
        problem = f'a pod with nodeName cannot wait, and what its claim "{missing[0].name}" costs is not known yet'
        yield Finding(leaf.policy, "queue-node-name", problem, "create the claim or template first", _FIELD)
        return
    yield from _check_strict_order(leaf, WorkloadIndex.current(attrs.context, attrs.now, attrs.budget.pause), attrs)
    quota = NodeNameQuota(attrs, leaf, charge, leaf.protects(attrs.match_input))
    yield from quota.findings(())
    if leaf.queues and any(charge.cards.values()):
        yield Booking(attrs, (), quota=quota)


def _check_set_aside(pod: Pod, leaf: QuotaNode | None, attrs: Attributes) -> Iterator[Finding]:
    """Refuse a pod that would take a node or quota that is set aside.

    Otherwise pods that name their node could take whatever comes free, and starve a workload that waits.
    """
    record = read_queue_record(attrs.context.cluster.queue_record)
    is_kept = pod.node in record.set_aside_nodes or (leaf is not None and leaf.root.name in record.set_aside_trees)
    if is_kept and (policy := queued_by(attrs, pod, attrs.match_input)):
        problem = "a pod with nodeName cannot wait, and the room or quota that it needs is kept for one that does"
        yield Finding(policy, "queue-node-name", problem, _REMEDY, _FIELD, retryable=True)


def _check_strict_order(leaf: QuotaNode, index: WorkloadIndex, attrs: Attributes) -> Iterator[Finding]:
    """Under StrictFIFO, refuse a pod that would overtake a workload which waits for quota that it can get."""
    heads = [line[0] for line in index.lines.by_share[leaf].values()] if leaf.is_strict and leaf.queues else []
    for workload in paced(heads, attrs.budget.pause):
        cost = index.usage.cost(leaf, workload.charges)
        is_possible = all(amount <= leaf.bounds[name].max_usable for name, amount in cost.items())
        if is_possible and index.usage.shortages(leaf, cost):
            problem = "a pod with nodeName cannot wait, and its share is StrictFIFO and has workloads that do"
            yield Finding(leaf.policy, "queue-node-name", problem, _REMEDY, _FIELD, retryable=True)
            return
