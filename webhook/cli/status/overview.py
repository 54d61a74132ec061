"""What `status` shows, before it is given a form."""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from webhook.allocator.utilization import Utilization, utilization
from webhook.conflicts.reservation_risks import ReservationReport, reservation_reports
from webhook.forecast.forecast import STEPS, Forecast, forecast
from webhook.model.card_hours.itemized_usage import UsageAccount, in_order, periods_between, summed
from webhook.model.card_hours.stored_format import read_record
from webhook.model.card_hours.tenant_hours import CARD_HOURS_DAYS, HoursReport
from webhook.model.decoding import Json
from webhook.model.dra.claims import PoolId
from webhook.model.summary_format import ModelUse, UnsharedUse, WholeNodes
from webhook.policy.device_limit import DeviceLimit
from webhook.queue.record import read_queue_record, stored_history
from webhook.queue.reports.shares import (
    PartlyBoundGroup,
    ShareReport,
    partly_bound_groups,
    share_reports,
    unshared_use,
)
from webhook.queue.reports.waiting import QueueEntry, queue_order
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.report import LimitReport, limit_report
from webhook.rules.free_gpus import free_gpus
from webhook.workloads.index import WorkloadIndex

TIMELINE_STEPS = 10 * STEPS
"""A timeline is of use only if it covers the day, so the page takes longer than the tables do."""


class Overview(NamedTuple):
    now: datetime
    models: Sequence[ModelUse]
    nodes: WholeNodes
    pools: dict[PoolId, Utilization]
    limits: list[LimitReport]
    reservations: list[ReservationReport]
    shares: list[ShareReport]
    queue: list[QueueEntry]
    partly_bound: list[PartlyBoundGroup]
    unshared: Sequence[UnsharedUse] = ()
    recent_use: Mapping[UsageAccount, float] = {}
    """Card-seconds of the last CARD_HOURS_DAYS. A tenant's view has `tenant_hours` instead."""
    tenant_hours: HoursReport | None = None
    """A tenant's card-hours, or None if they cannot be read."""
    forecast: Forecast | None = None
    namespace: str = ""
    """The tenant's namespace, in a tenant's view."""
    can_evict: bool = True
    """False if a share says to evict, and gpuwarden may not."""
    is_complete: bool = True
    """False if no leader has published the figures."""


def overview_of(context: PolicyContext, now: datetime) -> Overview:
    cluster = context.cluster
    cluster.forbidden |= read_queue_record(cluster.queue_record).forbidden
    return Overview(
        now,
        *free_gpus(context, now),
        {pool_id: utilization(pool_id, cluster.availability) for pool_id in sorted(cluster.inventory.pools)},
        [limit_report(policy, context, now) for policy in context.policies.of(DeviceLimit)],
        reservation_reports(context, now),
        share_reports(context, now),
        queue_order(context, now),
        partly_bound_groups(index := WorkloadIndex.current(context, now)),
        unshared_use(context, now),
        can_evict="Pod" not in cluster.forbidden or not any(share.needs_eviction_right for share in index.trees.shares),
    )


def with_forecast(overview: Overview, context: PolicyContext, for_timeline: bool) -> Overview:
    """Return the overview with estimated starts. Call it last, since it changes the context's cluster."""
    if not (overview.queue or (for_timeline and overview.shares)):
        return overview
    steps = TIMELINE_STEPS if for_timeline else STEPS
    prediction = forecast(context, stored_history(context.cluster), overview.now, steps)
    queue = [entry._replace(estimated_start=prediction.starts.get(entry.id)) for entry in overview.queue]
    return overview._replace(queue=queue, forecast=prediction)


def recent_use_in(config_maps: Iterable[Json], now: datetime) -> dict[UsageAccount, float]:
    """Return the card-seconds that `usage --since 7d` counts."""
    start, end = (now - timedelta(days=CARD_HOURS_DAYS)).timestamp(), now.timestamp()
    recorded = in_order([period for config_map in config_maps for period in read_record(config_map).periods])
    return summed(period.used for period in periods_between(recorded, start, math.inf, end) if period.start < end)
