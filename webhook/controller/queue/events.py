"""Records on each waiting pod and workload object why it waits, at a rate that leaves room for the releases."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import chain, islice, zip_longest
from time import monotonic

from webhook.cache.cooperative import cooperatively
from webhook.cache.runner import Requeue, run_loop
from webhook.controller.events import record_event
from webhook.controller.queue.wait_reasons import Subject, WaitReasonWriter
from webhook.controller.queue.writes import Writes
from webhook.kube.client import Api
from webhook.model.budget import Budget
from webhook.model.pods.pod import WAIT_REASON
from webhook.model.text import with_note
from webhook.queue.plan import Plan
from webhook.quota.charged import WaitReason
from webhook.quota.tree import QuotaNode
from webhook.workloads.index import WorkloadIndex

EVENTS_PER_SECOND = 50
EVENTS_AT_ONCE = 10
"""Events that are sent side by side cost the control plane less than those sent one by one."""
IDLE_SECONDS = 0.1
_PASSING = ("quota", "room", "kept", "protected", "namespace-total", "cluster-total", "backoff")
"""A workload in a busy queue goes back and forth between these reasons, so it gets an Event for each only once."""
_NO_NEWS = ("ahead", "turn", "stopping")

_Notices = list[tuple[Subject, QuotaNode, WaitReason]]


class QueueEventRecorder:
    def __init__(self, api: Api, writes: Writes) -> None:
        self._api, self.reasons = api, WaitReasonWriter(api, writes)
        self._slots = asyncio.Semaphore(EVENTS_AT_ONCE)
        self._reported_codes: dict[str, tuple[str, ...]] = {}
        self._latest: tuple[WorkloadIndex, Plan] | None = None

    def update(self, index: WorkloadIndex, plan: Plan) -> None:
        self._latest = index, plan

    async def run(self) -> None:
        await run_loop("recording why workloads wait", self._reconcile)

    async def _reconcile(self) -> Requeue:
        latest, self._latest, started = self._latest, None, monotonic()
        if latest is None:
            return Requeue(IDLE_SECONDS)
        due_events, due_annotations = await cooperatively(partial(self._due_notices, *latest))
        if max(len(due_events), len(due_annotations)) > EVENTS_PER_SECOND:
            self._latest = self._latest or latest
        events = []
        for subject, share, reason in due_events[:EVENTS_PER_SECOND]:
            self._reported_codes[subject.uid] = (
                *(code for code in self._reported_codes.get(subject.uid, ()) if code in _PASSING),
                reason.code,
            )
            where = f' in share "{share.name}"' if share.name else ""
            message = with_note(f"waiting{where}: {reason.text}", share.policy.spec.note)
            events.append(self._record(subject, message, is_warning=reason.code in ("never", "broken")))
        await asyncio.gather(*events)
        for subject, _, reason in due_annotations[:EVENTS_PER_SECOND]:
            self.reasons.write(subject, reason)
        self.reasons.clear_left_over(EVENTS_PER_SECOND - len(due_annotations))
        return Requeue(started + 1 - monotonic())

    async def _record(self, subject: Subject, message: str, is_warning: bool) -> None:
        async with self._slots:
            await record_event(self._api, subject, "Queued", message, warning=is_warning)

    def _due_notices(self, index: WorkloadIndex, plan: Plan, pause: Callable[[], None]) -> tuple[_Notices, _Notices]:
        """Return the subjects that need an Event, and those whose wait-reason annotation is due to be written."""
        pace, reported_codes = Budget.unlimited(pause), {}
        due_events, unwritten, outdated = (defaultdict[str, _Notices](list) for _ in range(3))
        resumed = {each.grant.uid for each in index.objects.resumed.values()}
        for workload in list(index.lines.workloads.values()):
            reason = plan.reason_for(workload)
            if reason.code == "group" and workload.first.owner_uid in resumed:
                continue  # It has had its turn, and its controller is still creating its pods.
            for subject in workload.subjects:
                pace.spend(4)
                codes = reported_codes[subject.uid] = self._reported_codes.get(subject.uid, ())
                if reason.code not in codes and reason.code not in _NO_NEWS:
                    due_events[subject.namespace].append((subject, workload.share, reason))
                # While releases come as fast as they can, "ahead" is soon over, and writing it would slow them.
                is_fleeting = reason.code == "turn" or (reason.code == "ahead" and not plan.is_complete)
                if self.reasons.is_due(subject, reason) and not is_fleeting:
                    due = outdated if WAIT_REASON in subject.annotations else unwritten
                    due[subject.namespace].append((subject, workload.share, reason))
        self._reported_codes = reported_codes
        self.reasons.forget_others()
        return _in_turns(due_events), _in_turns(unwritten) + _in_turns(outdated)


def _in_turns(by_namespace: dict[str, _Notices]) -> _Notices:
    """Return the first notices with the namespaces taking turns, so that one's burst does not delay all the others."""
    notices = filter(None, chain.from_iterable(zip_longest(*by_namespace.values())))
    return list(islice(notices, EVENTS_PER_SECOND + 1))
