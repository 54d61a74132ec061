"""Keeps a workload's wait reason in an annotation, which outlives the Event. The release or resume removes it."""

import logging
import re
from time import monotonic
from typing import NamedTuple

from webhook.adapters.stored import WorkloadObject
from webhook.controller.queue import suspension
from webhook.controller.queue.writes import Writes
from webhook.kube.client import Api
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.model.backoff import next_delay
from webhook.model.decoding import Json
from webhook.model.pods.pod import QUEUE_GATE, WAIT_REASON, Pod
from webhook.model.text import printable
from webhook.quota.charged import WaitReason

log = logging.getLogger(__name__)

FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 1, 300
SECONDS_FOR_AHEAD = 4
"""How long a workload waits before `ahead` is written. This is longer than a burst is gathered for."""
DELAY_FOR_FIGURES = 20
"""How many times longer a write is delayed if only the figures in the reason have changed."""
_LONGEST_TEXT = 1000
_MOST_LEFT_OVER = 10_000
_FIGURE = re.compile(r"(?<![\w-])\d[\d.,]*")
_OVERTAKEN = (404, 409, 422)

Subject = Pod | WorkloadObject


class _Timer(NamedTuple):
    since: float
    """When the pod was first seen waiting, or last written."""
    delay: float = FIRST_DELAY_SECONDS


class WaitReasonWriter:
    def __init__(self, api: Api, writes: Writes) -> None:
        self._api, self._writes, self._errors = api, writes, ErrorLog(log)
        self._writing: set[str] = set()
        self._timers: dict[str, _Timer] = {}
        self._seen: dict[str, _Timer] = {}
        self._left_over: dict[str, Pod] = {}

    def is_due(self, subject: Subject, reason: WaitReason) -> bool:
        """Return whether the subject's annotation should be written now.

        Each write doubles the time until the next. Call this for every waiting subject, and then call `forget_others`.
        """
        now, written = monotonic(), subject.annotations.get(WAIT_REASON)
        since, delay = self._seen[subject.uid] = self._timers.get(subject.uid) or _Timer(now)
        if now - since < delay or written == _text(reason):
            return False
        if reason.code == "ahead":
            return written is None and now - since >= SECONDS_FOR_AHEAD
        if written is None or now - since >= min(DELAY_FOR_FIGURES * delay, LONGEST_DELAY_SECONDS):
            return True
        return _FIGURE.sub("", written) != _FIGURE.sub("", _text(reason))

    def forget_others(self) -> None:
        self._timers, self._seen = self._seen, {}

    def write(self, subject: Subject, reason: WaitReason) -> None:
        delay = self._timers[subject.uid].delay
        self._timers[subject.uid] = _Timer(monotonic(), next_delay(delay, FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS))
        self._start(subject, _text(reason))

    def observe(self, kind: str, key: str, old: Pod | None, new: Pod | None) -> None:
        """Note the pods that have a wait reason but do not wait, for `clear_left_over`.

        Someone else has released such a pod, or it is a copy of a waiting pod.
        """
        if kind != "Pod" or not new or len(self._left_over) >= _MOST_LEFT_OVER:
            return
        if _is_left_over(new) and not (old and old.uid == new.uid and _is_left_over(old)):
            self._left_over[new.uid] = new

    def clear_left_over(self, most: int) -> None:
        for _ in range(min(most, len(self._left_over))):
            self._start(self._left_over.popitem()[1], None)

    def _start(self, subject: Subject, text: str | None) -> None:
        if subject.uid not in self._writing:
            self._writing.add(subject.uid)
            self._writes.start(self._patch(subject, text))

    async def _patch(self, subject: Subject, text: str | None) -> None:
        try:
            async with self._writes.slot(f"{subject.namespace}/reasons", is_urgent=False):
                if isinstance(subject, WorkloadObject):
                    await suspension.edit(self._api, subject, {WAIT_REASON: text})
                    return
                patch: Json = {"metadata": {"uid": subject.uid, "annotations": {WAIT_REASON: text}}}
                # No gate can be added to a pod, so the patch fails if a release has overtaken it.
                patch |= {"spec": {"schedulingGates": [{"name": QUEUE_GATE}]}} if text and not subject.withdrawn else {}
                await self._api.patch("Pod", subject.name, subject.namespace, patch, "strategic")
        except ApiError as error:
            if error.status not in _OVERTAKEN:
                self._errors.report(f"cannot note why {subject.key} waits: {error}", error.status)
        finally:
            self._writing.discard(subject.uid)


def _is_left_over(pod: Pod) -> bool:
    return WAIT_REASON in pod.annotations and pod.spec.wants_devices and not pod.is_queued


def _text(reason: WaitReason) -> str:
    return printable(reason.text)[:_LONGEST_TEXT]
