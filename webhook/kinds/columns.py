"""The status fields behind `kubectl get`. A column is one JSON path, so lists, maps and defaults are spelled here."""

from collections.abc import Iterable
from datetime import datetime
from heapq import nlargest

from webhook.model.budget import Budget
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import spelled
from webhook.model.quantity import Amount, format_amount, format_quantity
from webhook.model.text import listed, printable
from webhook.policy.capacity_check import CapacityCheck
from webhook.policy.claim_defaults import ClaimDefaults
from webhook.policy.common import Devices, Policy
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.matching import LabelSelector
from webhook.policy.placement import Placement
from webhook.policy.reservation import Reservation
from webhook.queue.reports.shares import ShareReport
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.report import limit_report

MOST_NAMESPACES = 2000
_MOST_ITEMS = 3
_LONGEST_ITEM = 128


def of_limit(policy: Policy[DeviceLimit], context: PolicyContext, now: datetime, pace: Budget) -> Json:
    """Return a DeviceLimit's usage in all, by namespace, and in its busiest namespace."""
    report = limit_report(policy, context, now, pace.pause)
    if report.used is None:
        return {}
    fields: Json = {"used": format_amount(report.used)}
    if policy.spec.max_per_namespace is not None:
        uses = [(cards or 0, name) for name, cards in report.by_namespace.items()]
        pace.spend(len(uses))
        fields["namespaces"] = {}
        for cards, name in nlargest(MOST_NAMESPACES, uses):
            pace.spend(2)
            fields["namespaces"][name] = format_amount(cards)
        fields["columns"] = {"busiest": _by_name((name, cards) for cards, name in nlargest(1, uses))}
    return fields


def of_defaults(policy: Policy[ClaimDefaults], *_: object) -> Json:
    lists = {"prefer": policy.spec.prefer, "fallback": policy.spec.fallback}
    return {"columns": {name: _cell(default.name for default in defaults) for name, defaults in lists.items()}}


def of_check(policy: Policy[CapacityCheck], *_: object) -> Json:
    return {"columns": {"whenNever": policy.spec.when_never, "whenBusy": policy.spec.when_busy}}


def of_reservation(policy: Policy[Reservation], *_: object) -> Json:
    return {"columns": {"owner": owner_text(policy.spec)}}


def of_placement(policy: Policy[Placement], *_: object) -> Json:
    return {"columns": {"strategy": policy.spec.strategy, "groups": policy.spec.groups}}


def of_share(report: ShareReport) -> Json:
    """Return a FairShare's columns.

    A parent's quota includes what its children lend, just as its usage includes what they borrow.
    """
    quotas = report.quotas.items()
    return {
        "quota": _by_name((name, quota.quota) for name, quota in quotas),
        "used": _by_name((name, quota.usage) for name, quota in quotas),
        "stopPolicy": "" if report.stop_policy == "None" else report.stop_policy,
    }


def owner_text(spec: Reservation) -> str:
    if (owner := spec.owner) is None:
        return "nobody"
    parts = (*owner.namespaces, *_terms(owner.namespace_selector), *_terms(owner.selector))
    return _cell((*parts, *(("a condition",) if owner.condition else ()))) or "anyone"


def devices_text(devices: Devices) -> str:
    named = _cell((*devices.resources, *devices.device_classes, *(("a selector",) if devices.selector else ())))
    nodes = _cell(_terms(devices.node_selector))
    return (named or "GPUs") + (f" on {nodes}" if nodes else "")


def _by_name(amounts: Iterable[tuple[str, Amount]]) -> str:
    return _cell(f"{name}={format_quantity(amount)}" for name, amount in amounts)


def _terms(selector: LabelSelector | None) -> Iterable[str]:
    return (spelled(selector.requirements),) if selector and selector.requirements else ()


def _cell(items: Iterable[str]) -> str:
    return listed((printable(item)[:_LONGEST_ITEM] for item in items), _MOST_ITEMS, ",")
