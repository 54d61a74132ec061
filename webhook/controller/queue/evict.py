"""Carries out reclaim through the Eviction API."""

import asyncio
import logging
from time import monotonic

from webhook.cluster.api import Api, ApiError
from webhook.controller.events import tell_pod
from webhook.controller.status import Condition
from webhook.model.pods import Pod
from webhook.rules.shares.entries import Entry, Member, PodId, identity
from webhook.rules.shares.plan import Memory

log = logging.getLogger(__name__)

SPARED_SECONDS = 30
CONCURRENT_EVICTIONS = 8


class Evictor:
    def __init__(self, api: Api, memory: Memory) -> None:
        self._api, self._memory = api, memory
        self._spared_until: dict[PodId, float] = {}
        self._slots = asyncio.Semaphore(CONCURRENT_EVICTIONS)
        self._forbidden = ""

    @property
    def condition(self) -> Condition:
        if self._forbidden:
            return Condition("CanEvict", False, "Forbidden", f"gpuwarden may not evict pods: {self._forbidden}")
        return Condition("CanEvict", True, "NoRefusal")

    def end_reprieves(self) -> None:
        self._spared_until = {pod: until for pod, until in self._spared_until.items() if until > monotonic()}
        self._memory.protection.spared = set(self._spared_until)

    def start(self, claimant: Entry, victims: list[Member], tasks: asyncio.TaskGroup) -> None:
        self._memory.evicted.update(identity(victim.pod) for victim in victims)
        tasks.create_task(self._evict_all(claimant, [victim.pod for victim in victims]))

    async def _evict_all(self, claimant: Entry, pods: list[Pod]) -> None:
        async with self._slots:
            # Evicting only some of them would help nobody, so ask about all of them first.
            allowed = [await self._evict(pod, dry_run=True) for pod in pods] if len(pods) > 1 else []
            done = 0
            while all(allowed) and done < len(pods) and await self._evict(pods[done]):
                done += 1
            self._memory.evicted.difference_update(map(identity, pods[done:]))
            if 0 < done < len(pods):
                in_vain = self._memory.protection.evicted_in_vain
                in_vain[claimant.id] = in_vain.get(claimant.id, 0) + 1
            for pod in pods[:done]:
                log.info("evicted pod %s for share %s", pod.key, claimant.share.name)
                message = f'evicted from borrowed quota, so that share "{claimant.share.name}" gets its part'
                await tell_pod(self._api, pod, "Reclaimed", message, warning=True)

    async def _evict(self, pod: Pod, dry_run: bool = False) -> bool:
        try:
            await self._api.evict(pod.namespace, pod.name, pod.uid, dry_run)
        except ApiError as error:
            # A 409 may be a lost race for the budget, which leaves the pod running.
            if error.status == 404:
                return True
            log.warning("cannot evict pod %s: %s", pod.key, error)
            if error.status == 403 and "pods/eviction" in error.message:
                self._forbidden = error.message
            self._spared_until[identity(pod)] = monotonic() + SPARED_SECONDS
            self._memory.protection.spared.add(identity(pod))
            return False
        self._forbidden = ""
        return True
