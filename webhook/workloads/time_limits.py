"""Works out how long a pod can run, from its `activeDeadlineSeconds` and that of the objects that it comes from."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from webhook.adapters.marks import EXPECTED_RUNTIME
from webhook.adapters.stored import WorkloadObject
from webhook.model.moments import FOREVER, LONGEST_SECONDS
from webhook.model.pods.pod import Pod
from webhook.policy.fields import parse_duration


class TimeLimit(NamedTuple):
    runtime: timedelta | None = None
    """How long the pod may run from the moment that it starts."""
    deadline: datetime = FOREVER
    """When its Job ends, whenever the pod starts."""

    def end(self, start: datetime) -> datetime:
        """Return when a pod that starts at `start` is told to stop, or `FOREVER` if it has no limit."""
        return min(start + self.runtime, self.deadline) if self.runtime else self.deadline


NO_LIMIT = TimeLimit()


def time_limit_of(pod: Pod, owners: Iterable[WorkloadObject | None]) -> TimeLimit:
    runtimes, deadline = [pod.spec.deadline_seconds], FOREVER
    for owner in owners:
        if not (owner and (seconds := owner.deadline_seconds)):
            continue
        if (started := owner.adapter.started) and not owner.adapter.is_suspended:
            deadline = min(deadline, started + timedelta(seconds=seconds))
        else:
            runtimes.append(seconds)
    shortest = min((seconds for seconds in runtimes if seconds and 0 < seconds < LONGEST_SECONDS), default=0)
    return TimeLimit(timedelta(seconds=shortest) or None, deadline) if shortest or deadline < FOREVER else NO_LIMIT


def expected_runtime(pod: Pod, owner: WorkloadObject | None) -> timedelta | None:
    """Return the runtime that the pod's author states in an annotation, if any. Nothing enforces it."""
    text = (owner and owner.annotations.get(EXPECTED_RUNTIME)) or pod.annotations.get(EXPECTED_RUNTIME)
    with suppress(ValueError):
        return parse_duration(text) or None if text else None
    return None


def start_of(pod: Pod, now: datetime) -> datetime:
    """Return when the pod's time limit began to run. For a pod without a node, return `now`, the earliest possible."""
    return (pod.started or pod.scheduled or pod.created or now) if pod.node else now


def grace_of(pod: Pod) -> timedelta:
    return timedelta(seconds=min(max(pod.spec.grace_seconds, 0), LONGEST_SECONDS))
