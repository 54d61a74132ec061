"""What a running server knows: the cluster and the policies, kept current."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from webhook.adapters.table import WATCHED_KINDS
from webhook.cache.config_map import ConfigMapFollower
from webhook.cache.cooperative import cooperatively
from webhook.cache.policy_sources import PolicyFiles, PolicyResources
from webhook.cache.storing import store_sent
from webhook.cache.surroundings import ask_about_surroundings, keep_asking
from webhook.cluster.state import KINDS, QUEUE_RECORD, ClusterState, subscribed
from webhook.kinds.table import POLICY_KINDS
from webhook.kube.client import Api
from webhook.kube.reflector import Reflector
from webhook.kube.transport import ApiError
from webhook.model.budget import Pause
from webhook.model.decoding import Reference
from webhook.model.kueue import KUEUE_WORKLOAD
from webhook.policy.policies import Policies
from webhook.rules.context import DEFAULT_NAMESPACE, PolicyContext
from webhook.rules.exemptions import NO_EXEMPTIONS, OFF_LABEL, Exemptions

log = logging.getLogger(__name__)

CATCH_UP_SECONDS = 1
OWNER_PATIENCE_SECONDS = 60
"""How long pods wait for their owner while its kind cannot be listed or watched."""
_OWNER_POLL_SECONDS = 0.5
_MOST_LOOKUPS = 16

T = TypeVar("T")


class ClusterCache:
    def __init__(
        self,
        source: PolicyFiles | PolicyResources,
        cluster: ClusterState | None = None,
        api: Api | None = None,
        namespace: str = DEFAULT_NAMESPACE,
        exempt: Exemptions = NO_EXEMPTIONS,
    ) -> None:
        """Create the cache. With `api`, `run` follows the cluster. Without it, `cluster` is all there is."""
        self.source = source
        self.cluster = cluster or ClusterState()
        self.api = api
        self.namespace = namespace
        self.reflectors: dict[str, Reflector] = {}
        self._owner_reflectors: dict[str, Reflector] = {}
        """Only the queue depends on these, so they count toward neither readiness nor age."""
        if api:
            storing = partial(store_sent, self.cluster)
            self.reflectors = {kind: Reflector(api, kind, self.cluster, store=storing) for kind in KINDS}
            self.cluster.workloads.is_synced = False
            self._owner_reflectors = {kind: self.reflectors.pop(kind) for kind in (*WATCHED_KINDS, KUEUE_WORKLOAD)}
            if isinstance(source, PolicyResources):
                self.reflectors |= {kind: Reflector(api, kind, source) for kind in POLICY_KINDS}
        self.synced = asyncio.Event()
        self._exempt = exempt
        self._context: PolicyContext | None = None
        self._subscribers: list[asyncio.Event] = []
        source.on_change = self._policies_changed
        self.cluster.listeners.append(self._cluster_changed)
        if not api:
            self.synced.set()

    @property
    def context(self) -> PolicyContext:
        """Return the current context, which is replaced whenever the policies change.

        To use it across an `await`, enter it with `with`.
        """
        if self._context is None or self._context.is_outdated:
            self._drop_context()
            policies = Policies() if self.is_off else self.source.policies
            self._context = PolicyContext(policies, self.cluster, self.namespace, self._exempt, self.age)
        return self._context

    async def evaluate(self, work: Callable[[PolicyContext, datetime, Pause], T], seconds: float = math.inf) -> T:
        """Run part of the pure core on the current policies, cluster and time."""
        with self.context as context:
            return await cooperatively(partial(work, context, datetime.now(UTC)), seconds)

    @property
    def is_off(self) -> bool:
        return self.cluster.labels_of_namespace(self.namespace).get(OFF_LABEL) == "true"

    def age(self) -> float:
        """Return the seconds since every kind was last known to be current."""
        return max([reflector.age() for reflector in self.reflectors.values()], default=0.0)

    def subscribe(self) -> AbstractContextManager[asyncio.Event]:
        """Return an event that is set on every change of the cluster or the policies. The subscriber clears it."""
        return subscribed(self._subscribers, asyncio.Event())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if isinstance(self.source, PolicyFiles):
                tasks.create_task(self.source.run())
            for reflector in (self.reflectors | self._owner_reflectors).values():
                tasks.create_task(reflector.run())
            if self.api:
                tasks.create_task(ConfigMapFollower(self.api, self.namespace, QUEUE_RECORD, self.cluster.apply).run())
                await ask_about_surroundings(self.api, self.cluster)
                tasks.create_task(keep_asking(self.api, self.cluster, self._notify))
            for reflector in self.reflectors.values():
                await reflector.synced.wait()
            self.synced.set()
            if self.api:
                tasks.create_task(self._report_unavailable_owners())

    async def _report_unavailable_owners(self) -> None:
        """Keep noting which kinds of workload cannot be watched, so that their pods stop waiting for their owners.

        A kind counts as failing only while the others work: after an outage, pods must not overtake their owners.
        """
        watched = self._owner_reflectors | {"PodGroup": self.reflectors["PodGroup"]}
        failing = dict.fromkeys(watched, 0.0)
        while True:
            for kind, reflector in watched.items():
                is_current = reflector.synced.is_set() and not reflector.age()
                failing[kind] = 0 if is_current else failing[kind] + (0 if self.age() else _OWNER_POLL_SECONDS)
            given_up = {kind for kind, seconds in failing.items() if seconds > OWNER_PATIENCE_SECONDS}
            if self.cluster.set_unavailable(given_up | {kind for kind in watched if watched[kind].is_absent}):
                self._notify()
            workloads = self.cluster.workloads
            workloads.is_synced = all(watched[kind].synced.is_set() for kind in watched.keys() - workloads.unavailable)
            await asyncio.sleep(_OWNER_POLL_SECONDS)

    async def catch_up(self, missing: Iterable[Reference], seconds: float) -> bool:
        """Wait for those of these objects that exist to reach the cache. Return whether any did."""
        wanted = list(missing)[:_MOST_LOOKUPS]
        if self.api is None:
            return False
        with self.subscribe() as changed, suppress(ApiError, TimeoutError):
            async with asyncio.timeout(min(seconds, CATCH_UP_SECONDS)):
                for reference in wanted:
                    kind, namespace, name = reference
                    if not self._has(reference) and await self.api.get(kind, name, namespace or None):
                        while not self._has(reference):
                            changed.clear()
                            await changed.wait()
        return any(map(self._has, wanted))

    async def wait_until(self, is_shown: Callable[[], bool], seconds: float) -> bool:
        """Wait briefly for a change that is probably on its way to the cache. Return whether it came."""
        with self.subscribe() as changed, suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, CATCH_UP_SECONDS)):
                while self.api and not is_shown():
                    changed.clear()
                    await changed.wait()
        return is_shown()

    def _has(self, reference: Reference) -> bool:
        if reference.kind in POLICY_KINDS:
            return not isinstance(self.source, PolicyResources) or reference.name in self.source.keys(reference.kind)
        return self.cluster.version(reference.kind, reference.key) is not None

    def _drop_context(self) -> None:
        if self._context:
            self._context.close()
        self._context = None

    def _policies_changed(self) -> None:
        self._drop_context()
        self._notify()

    def _cluster_changed(self, kind: str, key: str, old: object, new: object) -> None:
        if kind == "Namespace" and key == self.namespace and old != new:
            self._drop_context()
            if self.is_off:
                log.warning("every policy is suspended: namespace %s has the label %s=true", key, OFF_LABEL)
        self._notify()

    def _notify(self) -> None:
        for changed in self._subscribers:
            changed.set()
