"""`status -o json`, which is public interface."""

import math
from datetime import UTC, timedelta

from webhook.cli.status.overview import Overview
from webhook.model.decoding import Json
from webhook.model.quantity import Amount
from webhook.model.text import timestamp
from webhook.queue.reports.shares import ShareReport
from webhook.rules.device_limit.report import LimitReport

INFINITE_SHARE = 2**63 - 1
"""JSON has no infinity, so this stands for the share of a borrower of weight 0, as it does in Kueue."""


def as_json(overview: Overview) -> Json:
    hours = overview.tenant_hours
    return {
        "models": overview.models,
        "pools": [
            {
                "driver": driver,
                "pool": pool,
                "utilization": float(use.ratio),
                "autoscalerUtilization": None if use.autoscaler is None else float(use.autoscaler),
            }
            for (driver, pool), use in overview.pools.items()
        ],
        "limits": [_limit(limit) for limit in overview.limits],
        "reservations": [
            {
                "name": reservation.name,
                "phase": reservation.phase,
                "start": reservation.start and reservation.start.astimezone(UTC),
                "end": reservation.end and reservation.end.astimezone(UTC),
                "nodes": reservation.nodes,
                "problems": reservation.problems,
            }
            for reservation in overview.reservations
        ],
        "shares": [_share(share) for share in overview.shares],
        "unshared": overview.unshared,
        "queue": [
            {
                "kind": pod.kind,
                "namespace": pod.namespace,
                "name": pod.name,
                "share": pod.share,
                "position": pod.position,
                "reason": pod.reason,
                "estimatedStart": pod.estimated_start and timestamp(pod.estimated_start),
                "priority": pod.priority,
                "bumped": pod.is_bumped,
                "placement": pod.placement or None,
                "group": pod.group and {"name": pod.group.name, "size": pod.group.size},
            }
            for pod in overview.queue
        ],
        "nodes": overview.nodes,
        "partlyBound": [group._asdict() for group in overview.partly_bound],
        **({"cardHours": hours.rows if hours else None} if overview.namespace else {}),
    }


def _limit(limit: LimitReport) -> Json:
    spec = limit.policy.spec
    return {
        "name": limit.policy.name,
        "maxPerNamespace": _number(spec.max_per_namespace),
        "maxTotal": _number(spec.max_total),
        "maxPerDevice": {name: _number(amount) for name, amount in spec.max_per_device.items()},
        "defaultRuntimeSeconds": _seconds(spec.default_runtime or spec.max_runtime),
        "maxRuntimeSeconds": _seconds(spec.max_runtime),
        "used": _number(limit.used),
        "namespaces": {name: _number(cards) for name, cards in limit.by_namespace.items()},
    }


def _share(share: ShareReport) -> Json:
    quotas = share.quotas.items()
    return {
        "name": share.name,
        "parent": share.parent,
        "share": INFINITE_SHARE if share.share == math.inf else float(share.share),
        "usage": {name: _number(quota.usage) for name, quota in quotas},
        "quotas": {
            name: {"nominal": _number(quota.nominal), "max": _number(quota.max_usable)} for name, quota in quotas
        },
        "resources": {name: quota.resource for name, quota in quotas if quota.resource},
        "waiting": share.waiting,
        "stopPolicy": share.stop_policy,
        "queueingStrategy": share.queueing_strategy,
        "problems": [share.problem.message] if share.problem else [],
    }


def _number(amount: Amount | None) -> int | float | None:
    return None if amount is None else int(amount) if amount == int(amount) else float(amount)


def _seconds(runtime: timedelta | None) -> int | None:
    return int(runtime.total_seconds()) if runtime else None
