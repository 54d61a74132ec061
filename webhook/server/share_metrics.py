"""Metrics of shares and of the queue. Every replica works them out from its own cache."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from prometheus_client import Histogram
from prometheus_client.core import GaugeMetricFamily, Metric

from webhook.adapters.stored import WorkloadObject
from webhook.cache.cache import ClusterCache
from webhook.model.budget import Budget, Pause
from webhook.policy.fair_share import FairShare
from webhook.policy.placement import Placement
from webhook.queue.reports.shares import ShareReport, partly_bound_groups, report_on
from webhook.quota.tree import QuotaNode
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex

WAIT_BUCKETS = (1, 2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
_STOP_POLICIES = ("None", "Hold", "HoldAndDrain")


class _ShareGauges:
    """What each share owns and uses, and how it is set to queue."""

    def __init__(self) -> None:
        self.families: list[GaugeMetricFamily] = []
        self._value = self._gauge("gpuwarden_share", "The dominant share, over the weight.")
        self._usage = self._gauge("gpuwarden_share_usage", "In use: cards, or the quota's resource.", "quota")
        meaning = "The nominal quota, and the most that can be used. `resource` is empty for cards."
        self._quota = self._gauge("gpuwarden_share_quota", meaning, "quota", "resource", "bound")
        self._stop_policy = self._gauge("gpuwarden_share_stop_policy", "1 for the one in force.", "stop_policy")
        self._strict = self._gauge("gpuwarden_share_strict_fifo", "1 under queueingStrategy StrictFIFO.")

    def add(self, report: ShareReport) -> None:
        self._value.add_metric((report.name,), float(report.share))
        for name, quota in report.quotas.items():
            self._usage.add_metric((report.name, name), float(quota.usage))
            for bound, amount in (("nominal", quota.nominal), ("max", quota.max_usable)):
                self._quota.add_metric((report.name, name, quota.resource, bound), float(amount))
        for stop_policy in _STOP_POLICIES:
            self._stop_policy.add_metric((report.name, stop_policy), stop_policy == report.stop_policy)
        self._strict.add_metric((report.name,), report.queueing_strategy == "StrictFIFO")

    def _gauge(self, name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        self.families.append(GaugeMetricFamily(name, meaning, labels=("share", *labels)))
        return self.families[-1]


class ShareMetrics:
    def __init__(self, cache: ClusterCache) -> None:
        meaning = "How long a pod waited at the gate, or a workload suspended."
        self._waits = Histogram("gpuwarden_queue_wait_seconds", meaning, registry=None, buckets=WAIT_BUCKETS)
        self._queued_at: dict[tuple[str, str], datetime | None] = {}
        cache.cluster.listeners.append(self._observe)

    def __call__(self, context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Metric]:
        gauges = _ShareGauges()
        bumped = GaugeMetricFamily("gpuwarden_queue_bumped_pods", "Waiting pods that are bumped.", labels=("share",))
        pods = GaugeMetricFamily("gpuwarden_queue_pods", "Pods waiting in a share, or in none.", labels=("share",))
        partial = GaugeMetricFamily("gpuwarden_groups_partly_bound", "Released groups with only some pods bound.")
        oldest = now
        placements = context.policies.of(Placement)
        if context.policies.of(FairShare) or placements:
            index, pace = WorkloadIndex.current(context, now, pause), Budget.unlimited(pause)
            for share in index.trees.shares:
                gauges.add(report_on(share, index))
                pace.spend(30 + 10 * len(share.bounds))
            waiting, waiting_bumped = Counter[QuotaNode](), Counter[QuotaNode]()
            for workload in list(index.lines.workloads.values()):
                waiting[workload.share] += workload.pod_count
                waiting_bumped[workload.share] += workload.pod_count * workload.is_bumped
                oldest = min([oldest, *(subject.created or now for subject in workload.subjects)])
                pace.spend(2 + len(workload.pod_sets))
            for share in index.waiting:
                if share.is_leaf and (share is not index.no_share or waiting[share] or placements):
                    pods.add_metric((share.name,), waiting[share])
                    bumped.add_metric((share.name,), waiting_bumped[share])
            partial.add_metric((), len(partly_bound_groups(index)))
        yield from (*gauges.families, pods, bumped, partial)
        age = (now - oldest).total_seconds()
        yield GaugeMetricFamily(
            "gpuwarden_queue_oldest_seconds", "Age of the pod or workload that has waited longest.", age
        )
        yield from self._waits.collect()

    def _observe(self, kind: str, key: str, old: Any, new: Any) -> None:
        if isinstance(new, WorkloadObject) and new.is_queued and not (old and old.is_queued):
            self._queued_at[kind, key] = datetime.now(UTC) if old else new.created
        elif isinstance(old, WorkloadObject) and old.is_queued and not (new and new.is_queued):
            since = self._queued_at.pop((kind, key), None)
            self._observe_wait(since if new and new.grant else None)
        elif kind == "Pod" and old and new and old.uid == new.uid and old.spec.gates and old.is_queued > new.is_queued:
            self._observe_wait(new.created)

    def _observe_wait(self, since: datetime | None) -> None:
        if since:
            self._waits.observe(max((datetime.now(UTC) - since).total_seconds(), 0))
