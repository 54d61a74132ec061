"""Keeps who displaced whom in a ConfigMap, so that a new leader cannot start evictions over."""

import asyncio
import logging
from datetime import UTC, datetime
from typing import Literal

import msgspec

from webhook.cache.runner import Requeue, run_loop
from webhook.cluster.state import ClusterState
from webhook.kube.client import Api
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError
from webhook.rules.queue.plan import CycleHistory

log = logging.getLogger(__name__)

NAME = "gpuwarden-preemptions"
_KEY = "preemptions.json"
MOST_BYTES = 768 << 10
SAVE_SECONDS = 5


class _Standing(msgspec.Struct, omit_defaults=True, rename="camel"):
    immune_to: list[str] | None = None
    final: bool = False
    evicted_in_vain: int = 0
    overtook: list[str] = []
    nominated: bool = False


class _Record(msgspec.Struct):
    version: Literal[1]
    pods: dict[str, _Standing]
    """By uid."""


def encode(history: CycleHistory) -> str:
    """Past the size limit, the oldest are left out."""
    guard = history.guard
    pods = {
        pod[1]: _Standing(
            sorted(guard.immune_to[pod]) if pod in guard.immune_to else None,
            pod in guard.final,
            guard.evicted_in_vain.get(pod, 0),
            sorted(guard.overtook.get(pod, ())),
            pod in history.preemptors,
        )
        for pod in (*guard.overtook, *guard.immune_to, *guard.evicted_in_vain, *history.preemptors)
    }
    while len(data := msgspec.json.encode(_Record(1, pods))) > MOST_BYTES:
        pods = dict(list(pods.items())[len(pods) // 4 + 1 :])
    return data.decode()


def restore(text: str, history: CycleHistory, cluster: ClusterState, now: datetime) -> None:
    stored, guard = msgspec.json.decode(text, type=_Record).pods, history.guard
    keys = {pod.uid: key for key, pod in cluster.device_pods.items() if pod.uid in stored}
    for pod, standing in (((keys[uid], uid), standing) for uid, standing in stored.items() if uid in keys):
        if standing.immune_to is not None:
            guard.immune_to[pod] = frozenset(standing.immune_to)
        if standing.final:
            guard.final.add(pod)
        if standing.evicted_in_vain:
            guard.evicted_in_vain[pod] = standing.evicted_in_vain
        if standing.overtook:
            guard.overtook[pod] = frozenset(standing.overtook)
        if standing.nominated:
            history.preemptors[pod] = now


class PreemptionRecord:
    """The queue works without it, since eviction then still ends under each leader."""

    def __init__(self, api: Api, namespace: str, history: CycleHistory) -> None:
        self._api, self._namespace, self._history = api, namespace, history
        self._stored, self._writing, self._errors = encode(history), asyncio.Lock(), ErrorLog(log)

    async def load(self, cluster: ClusterState) -> None:
        try:
            if stored := await self._api.get("ConfigMap", NAME, self._namespace):
                self._stored = (stored.get("data") or {}).get(_KEY, "")
                restore(self._stored, self._history, cluster, datetime.now(UTC))
        except (ApiError, msgspec.DecodeError, RecursionError) as error:
            log.warning("cannot read the ConfigMap %s/%s: %s", self._namespace, NAME, str(error)[:200])

    async def save(self) -> None:
        async with self._writing:
            if (text := encode(self._history)) == self._stored:
                return
            metadata = {"name": NAME, "namespace": self._namespace}
            config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_KEY: text}}
            try:
                exists = await self._api.get("ConfigMap", NAME, self._namespace)
                await (self._api.replace if exists else self._api.create)(config_map)
                self._stored = text
            except ApiError as error:
                self._errors.report(f"cannot write the ConfigMap {self._namespace}/{NAME}: {error}", error.status)

    async def run(self) -> None:
        await run_loop("recording preemptions", self._reconcile)

    async def _reconcile(self) -> Requeue:
        await self.save()
        return Requeue(SAVE_SECONDS)
