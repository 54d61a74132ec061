"""A non-owner pod may start on a held node only if it will be gone when the Reservation's window opens."""

from datetime import datetime, timedelta

from webhook.model.moments import FOREVER, LONGEST_SECONDS, NEVER
from webhook.model.pods.pod import Pod
from webhook.policy.windows import Window


def runtime_of(pod: Pod) -> timedelta | None:
    """Return the longest that the pod can stay on a node, or None if it has no deadline."""
    if not pod.spec.deadline_seconds:
        return None
    seconds = pod.spec.deadline_seconds + max(pod.spec.grace_seconds, 0)
    return timedelta(seconds=seconds) if 0 < seconds < LONGEST_SECONDS else None


def backfills_until(pod: Pod, window: Window) -> datetime:
    """Return the moment before which a non-owner pod must start in order to be gone when the window opens."""
    runtime = runtime_of(pod) if pod.spec.wants_devices else None
    return window.start - runtime if runtime else NEVER


def gone_by(pod: Pod, now: datetime) -> datetime:
    """Return when a bound pod will have left its node, at the latest."""
    runtime = runtime_of(pod)
    end = (pod.started or bound_at(pod) or now) + runtime if runtime else FOREVER
    grace = timedelta(seconds=min(max(pod.spec.grace_seconds, 0), LONGEST_SECONDS))
    return min(end, now + grace) if pod.deleting else end


def bound_at(pod: Pod) -> datetime | None:
    return pod.scheduled or pod.started or pod.created
