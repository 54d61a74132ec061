"""Creates and deletes the pods that ask an autoscaler for nodes."""

import logging
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial

from webhook.cluster.state import ClusterState
from webhook.controller.queue.writes import Writes
from webhook.kube.client import Api, ignoring
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.manifests.stand_in import stand_in_claims, stand_in_pod
from webhook.queue.plan import Plan, StandIn

log = logging.getLogger(__name__)

ONCE_IN = timedelta(seconds=5)
"""Each stand-in is written at most once in this time, so that a slow cache or a refusal causes no flood of writes."""


class StandInWriter:
    def __init__(self, api: Api, writes: Writes, cluster: ClusterState, namespace: str, image: str) -> None:
        self._api, self._writes, self._cluster, self._namespace, self._image = api, writes, cluster, namespace, image
        self._sent: dict[str, datetime] = {}
        self._errors = ErrorLog(log)

    def apply(self, plan: Plan, now: datetime) -> None:
        self._sent = {key: sent_at for key, sent_at in self._sent.items() if now - sent_at < ONCE_IN}
        calls: dict[str, Callable[[], Awaitable[object]]] = {
            stand_in.name: partial(self._create, stand_in) for stand_in in plan.new_stand_ins
        }
        calls |= {
            pod.uid: partial(self._api.delete, "Pod", pod.name, pod.namespace, pod.uid) for pod in plan.old_stand_ins
        }
        for key in (key for key in calls if key not in self._sent):
            self._sent[key] = now
            self._writes.start(self._send(calls[key]))

    async def _send(self, call: Callable[[], Awaitable[object]]) -> None:
        try:
            async with self._writes.slot(self._namespace):
                with ignoring(409):
                    await call()
        except ApiError as error:
            self._errors.report(f"cannot ask the autoscaler for nodes: {error}", error.status)

    async def _create(self, stand_in: StandIn) -> None:
        pod = await self._api.create(stand_in_pod(stand_in, self._namespace, self._image, self._cluster))
        for claim in stand_in_claims(stand_in, pod):
            await self._api.create(claim)
