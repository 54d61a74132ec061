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
from webhook.queue.report import partly_bound_groups, report_on
from webhook.quota.tree import QuotaNode
from webhook.rules.context import PolicyContext
from webhook.workloads.index import WorkloadIndex

WAIT_BUCKETS = (1, 2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class ShareMetrics:
    def __init__(self, cache: ClusterCache) -> None:
        meaning = "How long a pod waited at the gate, or a workload suspended."
        self._waits = Histogram("gpuwarden_queue_wait_seconds", meaning, registry=None, buckets=WAIT_BUCKETS)
        self._queued_at: dict[tuple[str, str], datetime | None] = {}
        cache.cluster.listeners.append(self._observe)

    def __call__(self, context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Metric]:
        value = GaugeMetricFamily("gpuwarden_share", "The dominant share, over the weight.", labels=("share",))
        usage = GaugeMetricFamily("gpuwarden_share_usage", "Cards in use.", labels=("share", "quota"))
        pods = GaugeMetricFamily("gpuwarden_queue_pods", "Pods waiting in a share, or in none.", labels=("share",))
        partial = GaugeMetricFamily("gpuwarden_groups_partly_bound", "Released groups with only some pods bound.")
        oldest = now
        placements = context.policies.of(Placement)
        if context.policies.of(FairShare) or placements:
            index, pace = WorkloadIndex.current(context, now, pause), Budget.unlimited(pause)
            for share in index.trees.shares:
                report = report_on(share, index)
                value.add_metric((share.name,), float(report.share))
                for name, quota in report.quotas.items():
                    usage.add_metric((share.name, name), float(quota.usage))
                pace.spend(30)
            waiting = Counter[QuotaNode]()
            for workload in list(index.lines.workloads.values()):
                waiting[workload.share] += workload.pod_count
                oldest = min([oldest, *(subject.created or now for subject in workload.subjects)])
                pace.spend(2 + len(workload.pod_sets))
            for share in index.waiting:
                if share.is_leaf and (share is not index.no_share or waiting[share] or placements):
                    pods.add_metric((share.name,), waiting[share])
            partial.add_metric((), len(partly_bound_groups(index)))
        yield from (value, usage, pods, partial)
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
