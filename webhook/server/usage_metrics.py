"""Card-hours as counters. Every replica reports the stored totals, so a restart resets nothing."""

from collections.abc import Iterator
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, Metric

from webhook.model.budget import Pause, paced
from webhook.rules.context import PolicyContext


def usage_metrics(context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Metric]:
    past = context.cluster.past_usage
    for label, totals in (("namespace", past.namespaces), ("share", past.shares)):
        family = CounterMetricFamily(f"gpuwarden_{label}_card_hours", "Cards held, times hours.", labels=(label,))
        for name, total in paced(totals.items(), pause):
            family.add_metric((name,), total.card_seconds / 3600)
        yield family
    by_model = context.cluster.model_totals
    for label, model_totals in (("namespace", by_model.namespaces), ("share", by_model.shares)):
        meaning = "Cards of one GPU model held, times hours."
        family = CounterMetricFamily(f"gpuwarden_{label}_model_card_hours", meaning, labels=(label, "model"))
        for names, total in paced(model_totals.items(), pause):
            family.add_metric(names, total.card_seconds / 3600)
        yield family
