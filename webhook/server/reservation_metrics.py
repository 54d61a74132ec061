"""The state of each Reservation, as metrics."""

from collections.abc import Iterator
from datetime import datetime
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from webhook.conflicts.reservation_risks import REASONS, reservation_reports
from webhook.model.budget import Pause
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.guards import guards_in
from webhook.rules.reservation.holds import Phase


def reservation_metrics(context: PolicyContext, now: datetime, pause: Pause) -> Iterator[Metric]:
    at_risk = _family("at_risk", "1 while the current or next window may not get its room.", "reason")
    phases = _family("phase", "1 for the phase that it is in.", "phase")
    nodes = _family("held_nodes", "Nodes held now.")
    starts = _family("start_timestamp_seconds", "When the current window started, or else the next will.")
    guarded = {guard.pod.node for guard in guards_in(context) if guard.is_live}
    for report in reservation_reports(context, now, pause):
        reasons = {risk.reason for risk in report.risks}
        if report.policy.spec.mode == "Enforce" and not guarded.issuperset(report.nodes):
            reasons.add("CannotHold")
        for reason in REASONS:
            at_risk.add_metric((report.name, reason), reason in reasons)
        for phase in get_args(Phase):
            phases.add_metric((report.name, phase), phase == report.phase)
        nodes.add_metric((report.name,), len(report.nodes))
        if report.start:
            starts.add_metric((report.name,), report.start.timestamp())
    return iter((at_risk, phases, nodes, starts))


def _family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpuwarden_reservation_{name}", meaning, labels=("reservation", *labels))
