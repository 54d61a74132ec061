"""A tenant's view from what a tenant may read: its own namespace, and what the leader puts in policies' status."""

import asyncio
import math
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from time import monotonic
from typing import Annotated, get_args

import msgspec

from webhook.cache.surroundings import serves
from webhook.cli.printing import warn
from webhook.cli.sources import Inputs
from webhook.cli.status.overview import Overview
from webhook.cli.status.tenant import narrowed
from webhook.cluster.state import NAMESPACED_KINDS, ClusterState
from webhook.conflicts.reservation_risks import REASONS, ReservationReport, Risk, upcoming_windows
from webhook.forecast.answer import Explanation, answer_without_estimate, with_estimate
from webhook.forecast.blockers import lacking_quotas
from webhook.kinds.columns import MOST_NAMESPACES
from webhook.kinds.reading import stored_policies
from webhook.kinds.table import POLICY_KINDS
from webhook.kube.client import Api, ApiError, connect, ignoring
from webhook.model.card_hours.tenant_hours import REPORT_NAME, HoursReport, read_report
from webhook.model.decoding import Json, Partial
from webhook.model.errors import InputError
from webhook.model.kueue import KUEUE_GROUP
from webhook.model.pods.pod import WAIT_REASON
from webhook.model.quantity import Amount
from webhook.model.summary_format import REPUBLISH_SECONDS, ClusterSummary, WholeNodes, latest_summary, short_uid
from webhook.model.text import timestamp
from webhook.policy.common import Policy, Spec
from webhook.policy.device_limit import DeviceLimit
from webhook.policy.reservation import Reservation
from webhook.queue.reports.shares import ShareReport, partly_bound_groups, report_on
from webhook.queue.reports.waiting import Lack, QueueEntry, entries_of
from webhook.quota.membership import QuotaTrees
from webhook.quota.tree import QuotaNode
from webhook.quota.usage import ShareUsage
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.report import LimitReport
from webhook.rules.reservation.holds import Phase
from webhook.workloads.index import WorkloadIndex
from webhook.workloads.names import WorkloadName

PATIENCE_SECONDS, POLL_SECONDS = 6, 1
"""How long to wait for the leader to catch up with pods that have only just been created, and how often to look."""
NO_REASON_YET = "the reason has not been recorded yet"
_STALE_AFTER = timedelta(seconds=2 * REPUBLISH_SECONDS)
_LACK_BY_LETTER: dict[str, Lack] = {lack[0]: lack for lack in get_args(Lack)}
_Figure = Annotated[str, msgspec.Meta(pattern=r"^\d{1,30}(\.\d{1,9})?$")]


class _Condition(Partial):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _Status(Partial):
    """The fields of any kind that the view shows. Others may name pods, and are never read."""

    share: Annotated[str, msgspec.Meta(pattern=r"^(infinite|\d{1,30}(\.\d{1,9})?)$")] = "0"
    usage: dict[str, _Figure] = msgspec.field(default_factory=dict)
    waiting: int = 0
    used: _Figure | None = None
    namespaces: dict[str, _Figure] | None = None
    phase: Phase = "Idle"
    nodes: tuple[str, ...] = ()
    conditions: tuple[_Condition, ...] = ()


def published_overview(inputs: Inputs, namespace: str) -> Overview:
    view = asyncio.run(_read(inputs, namespace))
    return narrowed(view.overview._replace(tenant_hours=published_hours(inputs, namespace)), view.context, namespace)


def published_hours(inputs: Inputs, namespace: str) -> HoursReport | None:
    """Return the card-hours that the leader has published, or None, with a warning, if they cannot be read."""

    async def get_report() -> Json | None:
        async with connect(inputs.kubeconfig) as api:
            return await api.get("ConfigMap", REPORT_NAME, namespace)

    try:
        stored = asyncio.run(get_report())
    except ApiError as error:
        warn(f"card-hours are left out: {error}")
        return None
    report = read_report(stored) if stored else HoursReport(inputs.now, [])
    if report is None:
        warn(f"card-hours are left out: ConfigMap {REPORT_NAME} is garbled, or of another version")
    return report


def published_answer(inputs: Inputs, name: WorkloadName) -> Explanation:
    """Return the answer of `why` for a tenant. What other namespaces use is given as one figure."""
    view = asyncio.run(_read(inputs, name.namespace))
    index = WorkloadIndex.current(view.context, inputs.now)
    usage = view.usage(index)
    answer, entry = answer_without_estimate(name, view.overview.queue, index, usage, inputs.now)
    if entry is None:
        return answer
    if entry.lack == "room":  # A tenant cannot see which nodes could take the workload, nor what runs on them.
        answer = answer._replace(other_cards=None)
    elif entry.lack != "other" and (workload := index.lines.workloads.get(entry.id)):
        listed = sum(blocker.cards for blocker in answer.blockers)
        other_cards = view.cards_held(workload.share, entry.lack, lacking_quotas(workload, usage)) - listed
        answer = answer._replace(other_cards=max(other_cards, answer.other_cards or 0))
    if (estimates := view.estimates) is None:
        return answer._replace(estimate_note="gpuwarden has not published a forecast yet")
    start = entry.estimated_start
    is_rough = bool(start and estimates.rough_after and start > estimates.rough_after)
    return with_estimate(answer, entry, start, estimates.is_cut, is_rough)


async def _read(inputs: Inputs, namespace: str) -> "_View":
    deadline = monotonic() + PATIENCE_SECONDS
    async with connect(inputs.kubeconfig) as api:
        while True:
            view = _View(inputs, namespace, await _namespace_state(api, namespace), await _policies(api))
            if view.is_current or monotonic() > deadline:
                break
            await asyncio.sleep(POLL_SECONDS)
    for warning in view.warnings:
        warn(warning)
    return view


async def _namespace_state(api: Api, namespace: str) -> ClusterState:
    """Return the objects of the tenant's namespace.

    Kinds other than Pod only tell which pods form a group, and the role `view` may not cover them.
    """
    state = ClusterState()
    try:
        if (stored := await api.get("Namespace", namespace)) is not None:
            state.apply(stored)
        state.kueue.is_served = await serves(api, KUEUE_GROUP)
        for kind in NAMESPACED_KINDS:
            with ignoring(*(() if kind == "Pod" else (403, 404, 500))):
                async for obj in api.list(kind, namespace):
                    state.apply(obj)
    except ApiError as error:
        need = "; it takes the role `view` there" if error.status == 403 else ""
        raise InputError(f"cannot read namespace {namespace}: {error}{need}") from None
    return state


async def _policies(api: Api) -> list[Json]:
    objects = []
    try:
        for kind in POLICY_KINDS:
            with ignoring(404):
                objects += [obj async for obj in api.list(kind)]
    except ApiError as error:
        need = "; ask an administrator for the ClusterRole gpuwarden-view-policies" if error.status == 403 else ""
        raise InputError(f"cannot read the policies: {error}{need}") from None
    return objects


class _View:
    def __init__(self, inputs: Inputs, namespace: str, state: ClusterState, objects: list[Json]) -> None:
        self.warnings: list[str] = []
        self._namespace, self._now = namespace, inputs.now
        self._statuses = {(obj["kind"], obj["metadata"]["name"]): self._read_status(obj) for obj in objects}
        in_force = stored_policies(objects, self.warnings.append)
        self.context = PolicyContext(in_force, state, inputs.namespace, inputs.exempt)
        summary, policies = latest_summary(obj.get("status") or {} for obj in objects), self.context.policies
        index = WorkloadIndex.current(self.context, self._now)
        self.overview = Overview(
            self._now,
            summary.models if summary else (),
            summary.nodes if summary else WholeNodes(),
            {},
            [self._limit(policy) for policy in policies.of(DeviceLimit)],
            [self._reservation(policy, summary is not None) for policy in policies.of(Reservation)],
            [self._share(share, index) for share in index.trees.shares],
            queue := _queue(index, summary),
            partly_bound_groups(index),
            summary.unshared if summary else (),
            can_evict=not any(
                (condition.type, condition.status) == ("CanEvict", "False")
                for status in self._statuses.values()
                for condition in status.conditions
            ),
            is_complete=summary is not None,
        )
        self.estimates = summary.estimates if summary else None
        is_stale = summary is not None and datetime.now(UTC) - summary.time > _STALE_AFTER
        is_published = summary is not None and all(pod.position and pod.reason != NO_REASON_YET for pod in queue)
        self.is_current = (is_published and not (queue and self.estimates is None)) or is_stale or not policies
        if not policies:
            self.warnings.append("no policies in the cluster, so gpuwarden publishes no figures")
        elif summary is None:
            self.warnings.append(
                "use, free GPUs and positions are unknown: gpuwarden is off, down or of another version"
            )
        elif is_stale:
            self.warnings.append(f"these figures are from {timestamp(summary.time)}: gpuwarden may be down")

    def usage(self, index: WorkloadIndex) -> ShareUsage:
        """Return what every share uses, as the leader has published it."""
        usage = ShareUsage()
        for leaf in (share for share in index.trees.shares if share.is_leaf):
            published = self._status_of(leaf.policy).usage
            usage.add(leaf, {name: Fraction(published.get(name, 0)) for name in leaf.bounds})
        return usage

    def cards_held(self, leaf: QuotaNode, lack: Lack, quota_names: set[str]) -> Amount:
        """Return the cards used by all who have what a workload of this share lacks, as far as the status tells."""
        if lack == "cluster":
            return Fraction(sum(model.used for model in self.overview.models)).limit_denominator(1000)
        shares = self.context.index(QuotaTrees, self._now).shares if lack != "namespace" else ()
        leaves = (
            share for share in shares if share is leaf or (lack == "tree" and share.is_leaf and share.root is leaf.root)
        )
        return sum(
            Fraction(self._status_of(share.policy).usage.get(name, 0)) for share in leaves for name in quota_names
        )

    def _read_status(self, obj: Json) -> _Status:
        try:
            return msgspec.convert(obj.get("status") or {}, _Status)
        except msgspec.ValidationError as error:
            self.warnings.append(f"the status of {obj['kind']} {obj['metadata']['name']} cannot be read: {error}")
            return _Status()

    def _status_of(self, policy: Policy[Spec]) -> _Status:
        """Return a policy's status. It is empty for a deleted parent that is still in force."""
        return self._statuses.get((policy.kind, policy.name)) or _Status()

    def _limit(self, policy: Policy[DeviceLimit]) -> LimitReport:
        status = self._status_of(policy)
        uses = status.namespaces
        used_here = None if uses is None else uses.get(self._namespace, "0" if len(uses) < MOST_NAMESPACES else None)
        return LimitReport(policy, _amount(status.used), {self._namespace: _amount(used_here)})

    def _reservation(self, policy: Policy[Reservation], is_worded_for_tenants: bool) -> ReservationReport:
        status, window = self._status_of(policy), next(policy.spec.windows(self._now), None)
        at_risk = (
            condition for condition in status.conditions if (condition.type, condition.status) == ("AtRisk", "True")
        )
        # A version that publishes no summary names pods in the message.
        messages = {
            condition.reason: condition.message if is_worded_for_tenants else f"at risk: {condition.reason}"
            for condition in at_risk
        }
        risks = tuple(Risk(reason, messages[reason]) for reason in REASONS if reason in messages)
        hold_start, start, end = window or (None, None, None)
        upcoming = upcoming_windows(policy.spec, self._now)
        return ReservationReport(policy, status.phase, hold_start, start, end, status.nodes, 0, upcoming, risks)

    def _share(self, share: QuotaNode, index: WorkloadIndex) -> ShareReport:
        status, report = self._status_of(share.policy), report_on(share, index)
        quotas = {
            name: quota._replace(usage=Fraction(status.usage.get(name, 0))) for name, quota in report.quotas.items()
        }
        weighted = math.inf if status.share == "infinite" else Fraction(status.share)
        return report._replace(share=weighted, quotas=quotas, waiting=status.waiting)


def _queue(index: WorkloadIndex, summary: ClusterSummary | None) -> list[QueueEntry]:
    positions, queue = summary.positions() if summary else {}, []
    starts = summary.estimates.starts if summary and summary.estimates else {}
    workloads = sorted(index.lines.workloads.values(), key=lambda workload: workload.sort_key)
    subjects = ((workload.job_id, short_uid(subject.uid)) for workload in workloads for subject in workload.subjects)
    place_of_job = {job_id: positions[uid] for job_id, uid in reversed(list(subjects)) if uid in positions}
    for workload in workloads:
        share, position = place_of_job.get(workload.job_id, (workload.share.name, None))
        letter = summary.lacks.get(share, "")[position - 1 : position] if summary and position else ""
        lack, start = _LACK_BY_LETTER.get(letter, "other"), starts.get(short_uid(workload.id))
        for subject, entry in zip(workload.subjects, entries_of(workload, index), strict=True):
            reason = subject.annotations.get(WAIT_REASON) or NO_REASON_YET
            queue.append(
                entry._replace(reason=reason, share=share, position=position, lack=lack, estimated_start=start)
            )
    return sorted(queue, key=lambda entry: (entry.share, entry.position or math.inf))


def _amount(figure: str | None) -> Amount | None:
    return None if figure is None else Fraction(figure)
