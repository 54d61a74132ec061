"""Prometheus metrics. Labels come from policies, codes, drivers, nodes and namespaces, never from tenants."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache, partial

from prometheus_client import Counter, Histogram, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.admission.decision import Decision
from webhook.allocator.utilization import utilization
from webhook.cache.cache import ClusterCache
from webhook.kinds.table import POLICY_KINDS
from webhook.model.budget import Budget, Pause
from webhook.rules.context import PolicyContext
from webhook.rules.free_gpus import free_gpus
from webhook.server.reservation_metrics import reservation_metrics
from webhook.server.share_metrics import ShareMetrics
from webhook.server.usage_metrics import usage_metrics

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
MOST_POOLS_LISTED = 500
_SAMPLES_PER_PAUSE = 100
_FINDING_LABELS = ("policy_kind", "policy", "code", "outcome")

Source = Callable[[PolicyContext, datetime, Pause], Iterable[Metric]]


class Metrics:
    def __init__(self, cache: ClusterCache) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._cache = cache
        self._reviews = Counter("gpuwarden_reviews", "Reviews answered.", ("route", "kind", "result"), registry=None)
        self._findings = Counter("gpuwarden_decisions", "What policies found.", _FINDING_LABELS, registry=None)
        meaning = "New pods that were left to Kueue."
        self._kueue_pods = Counter("gpuwarden_kueue_pods", meaning, _FINDING_LABELS[:2], registry=None)
        meaning = "Time to answer a review."
        self._latency = Histogram("gpuwarden_review_seconds", meaning, ("route",), registry=None, buckets=BUCKETS)
        self._latency_of = {route: self._latency.labels(route) for route in ("mutate", "validate")}
        # `labels` checks its arguments and takes a lock, which costs more than counting does.
        self._reviews_of = lru_cache(maxsize=None)(self._reviews.labels)
        self._findings_of = lru_cache(maxsize=None)(self._findings.labels)
        self.sources: list[Source] = [partial(_cache_gauges, cache), _pools, _models]
        self.sources += ShareMetrics(cache), reservation_metrics, usage_metrics

    def observe(self, route: str, kind: str, decision: Decision, seconds: float) -> None:
        result = "error" if decision.status >= 500 else "allowed" if decision.allowed else "denied"
        self._reviews_of(route, kind or "Other", result).inc()
        self._latency_of[route].observe(seconds)
        if (skipped := decision.left_to_kueue) and decision.allowed:
            self._kueue_pods.labels(skipped.policy.kind, skipped.policy.name).inc()
        for outcome, findings in decision.outcomes:
            for finding in findings:
                self._findings_of(finding.policy.kind, finding.policy.name, finding.code, outcome).inc()

    def count_malformed(self, route: str) -> None:
        self._reviews_of(route, "Other", "malformed").inc()

    def add_gauge(self, name: str, meaning: str, value: Callable[[], float]) -> None:
        self.sources.append(lambda *_: [GaugeMetricFamily(name, meaning, value())])

    async def render(self) -> bytes:
        return await self._cache.evaluate(self._render)

    def _render(self, context: PolicyContext, now: datetime, pause: Pause) -> bytes:
        self._forget_deleted_policies()
        collectors = (self._reviews, self._findings, self._kueue_pods, self._latency, ProcessCollector(registry=None))
        families = [family for collector in collectors for family in collector.collect()]
        is_synced = self._cache.synced.is_set()
        sources = [source for source in self.sources if is_synced or source not in (reservation_metrics, _models)]
        families += [family for source in sources for family in source(context, now, pause)]
        parts = []
        for family in families:
            samples = family.samples
            for at in range(0, len(samples) or 1, _SAMPLES_PER_PAUSE):
                Budget.unlimited(pause).spend(1000)
                family.samples = samples[at : at + _SAMPLES_PER_PAUSE]
                text = generate_latest(_SingleFamily(family))
                parts.append(text.split(b"\n", 2)[2] if at else text)  # HELP and TYPE may come only once.
        return b"".join(parts)

    def _forget_deleted_policies(self) -> None:
        in_force = {(policy.kind, policy.name) for policy in self._cache.source.policies}
        for counter in (self._findings, self._kueue_pods):
            (family,) = counter.collect()
            for labels in (tuple(sample.labels.values()) for sample in family.samples):
                if labels[:2] not in in_force:
                    counter.remove(*labels)
        self._findings_of.cache_clear()


def _cache_gauges(cache: ClusterCache, context: PolicyContext, *_: object) -> Iterator[Metric]:
    yield GaugeMetricFamily("gpuwarden_cache_age_seconds", "Since the cache was known to be current.", cache.age())
    yield GaugeMetricFamily("gpuwarden_suspended", "1 while the off switch is set.", cache.is_off)
    yield GaugeMetricFamily("gpuwarden_policy_errors", "Invalid policies, or 1 for a bad reload.", cache.source.errors)
    policies = GaugeMetricFamily("gpuwarden_policies", "Policies in force.", labels=("policy_kind",))
    for kind in POLICY_KINDS:
        policies.add_metric((kind,), sum(policy.kind == kind for policy in context.policies))
    yield policies


def _pools(context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Metric]:
    pools, pace = context.cluster.inventory.pools, Budget.unlimited(pause)
    labels = ("driver", "pool")
    pool_gauge = GaugeMetricFamily("gpuwarden_pool_utilization", "Cards in use over cards in the pool.", labels=labels)
    autoscaler_gauge = GaugeMetricFamily(
        "gpuwarden_pool_autoscaler_utilization", "Cluster Autoscaler's figure.", labels=labels
    )
    totals: dict[tuple[str, str], float] = {}
    for pool_id in list(pools):
        pace.spend(30)
        if pool_id not in pools:
            continue
        use = utilization(pool_id, context.cluster.availability)
        for state, amount in (("used", use.cards_in_use), ("free", use.cards - use.cards_in_use)):
            totals[pool_id[0], state] = totals.get((pool_id[0], state), 0) + float(amount)
        if len(pools) <= MOST_POOLS_LISTED:
            pool_gauge.add_metric(pool_id, float(use.ratio))
            if use.autoscaler is not None:
                autoscaler_gauge.add_metric(pool_id, float(use.autoscaler))
    cards = GaugeMetricFamily("gpuwarden_cards", "Cards in all pools of a driver.", labels=("driver", "state"))
    for key, total in totals.items():
        cards.add_metric(key, total)
    return iter((pool_gauge, autoscaler_gauge, cards))


def _models(context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Metric]:
    meaning = "Cards of a DRA driver, or units of a device plugin's resource."
    gpus = GaugeMetricFamily("gpuwarden_gpus", meaning, labels=("source", "model", "state"))
    whole = GaugeMetricFamily("gpuwarden_whole_nodes_free", "Nodes with every GPU free.", labels=("source", "model"))
    for use in free_gpus(context, now, pause).models:
        states = {"used": use.used, "free": use.free, "unavailable": round(max(use.total - use.used - use.free, 0), 3)}
        for state, amount in states.items():
            gpus.add_metric((use.source, use.model, state), amount)
        whole.add_metric((use.source, use.model), use.whole_nodes_free)
    return iter((gpus, whole))


class _SingleFamily(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterable[Metric]:
        for sample in self._family.samples:
            if "le" in sample.labels:  # To Prometheus 2, le="1.0" is another series than le="1".
                sample.labels["le"] = sample.labels["le"].removesuffix(".0")
        return (self._family,)
