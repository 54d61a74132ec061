"""Leader election through a Lease."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from webhook.kube.client import Api, Object
from webhook.kube.error_log import ErrorLog
from webhook.kube.transport import ApiError

log = logging.getLogger(__name__)

# The leader stops at this part of the lease. The rest is for its work to wind down.
LEADING_FRACTION = 2 / 3
GIVE_UP_SECONDS = 3


class _Deadline:
    """A deadline on two clocks: the monotonic one stops while a machine sleeps, and the wall clock can be set back."""

    def __init__(self, seconds: float) -> None:
        self._monotonic = time.monotonic() + seconds
        self._wall = time.time() + seconds

    @property
    def seconds_left(self) -> float:
        return min(self._monotonic - time.monotonic(), self._wall - time.time())


class _Term:
    """One unbroken time as the leader. Once over it stays over, for another may have led in between."""

    def __init__(self, deadline: _Deadline) -> None:
        self._deadline = deadline

    @property
    def seconds_left(self) -> float:
        if (seconds := self._deadline.seconds_left) <= 0:
            self.end()
        return seconds

    def extend(self, deadline: _Deadline) -> None:
        if self.seconds_left > 0:
            self._deadline = deadline

    def end(self) -> None:
        self._deadline = _Deadline(-math.inf)

    def check_write(self) -> None:
        if self.seconds_left <= 0:
            raise ApiError(0, "NotLeader", "this replica is no longer the leader")


class Elector:
    """Competes for a Lease.

    Expiry is judged by how long this process has seen the Lease unchanged, so clocks need not agree.
    """

    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        identity: str,
        *,
        duration: float = 15,
        retry: float = 2,
    ) -> None:
        self.identity, self._duration = identity, duration
        self._api, self._namespace, self._name = api, namespace, name
        self._retry = min(retry, duration / 5)
        self._term = _Term(_Deadline(-math.inf))
        self._observed: Object = {}
        self._observed_at = -math.inf
        self._errors = ErrorLog(log)

    @property
    def is_leader(self) -> bool:
        return self._term.seconds_left > 0

    async def run(self, lead: Callable[[Api], Awaitable[None]]) -> None:
        """Run `lead` whenever this process holds the Lease, until cancelled.

        It must write through the client that it is given. Cancelling it is not enough: a process that wakes from a
        freeze would send what it had queued before it noticed the time.
        """
        try:
            while True:
                if deadline := await self._claim():
                    self._term = _Term(deadline)
                if self.is_leader:
                    await self._serve_term(lead)
                await asyncio.sleep(self._retry * random.uniform(0.8, 1.2))
        finally:
            await self._give_up()

    async def _serve_term(self, lead: Callable[[Api], Awaitable[None]]) -> None:
        log.info("%s is now the leader", self.identity)
        work = asyncio.create_task(self._keep_running(lead))
        try:
            while self.is_leader:
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(self._term.seconds_left, 0)):
                        await asyncio.sleep(self._retry)
                        if deadline := await self._claim():
                            self._term.extend(deadline)
        finally:
            self._term.end()
            work.cancel()
            await asyncio.wait([work])
            log.info("%s is no longer the leader", self.identity)

    async def _keep_running(self, lead: Callable[[Api], Awaitable[None]]) -> None:
        # Checked each time, because work that fails while being cancelled swallows the cancellation.
        while self.is_leader:
            try:
                return await lead(self._api.with_write_check(self._term.check_write))
            except Exception:
                log.exception("the leader's work failed")
            await asyncio.sleep(self._retry if self.is_leader else 0)
        return None

    async def _claim(self) -> _Deadline | None:
        """Take or renew the Lease, and return until when this process may lead. Return None if another has it."""
        try:
            lease = await self._api.get("Lease", self._name, self._namespace)
            spec = (lease or {}).get("spec") or {}
            # A deleted Lease leaves the last observation standing: its holder may not have noticed yet.
            if lease and spec != self._observed:
                self._observed, self._observed_at = spec, time.monotonic()
            if lease and spec.get("holderIdentity") != self.identity:
                self._term.end()
            if self._held_by_another():
                return None
            deadline = _Deadline(self._duration * LEADING_FRACTION)
            await self._store(lease, self._renewed(spec))
        except ApiError as error:
            if error.status != 409:
                self._errors.report(f"cannot claim Lease {self._namespace}/{self._name}: {error}", error.reason)
            return None
        self._errors.clear()
        return deadline

    async def _store(self, read: Object | None, spec: Object) -> None:
        """Write the Lease. Fails with 409 if it is no longer as it was read."""
        metadata = (read or {}).get("metadata", {}) | {"namespace": self._namespace, "name": self._name}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        await (self._api.replace if read else self._api.create)(lease)

    def _held_by_another(self) -> bool:
        expires = self._observed_at + self._observed.get("leaseDurationSeconds", self._duration)
        return self._observed.get("holderIdentity") not in (None, "", self.identity) and time.monotonic() < expires

    def _renewed(self, spec: Object) -> Object:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec.get("holderIdentity") != self.identity:
            spec = spec | {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        seconds = math.ceil(self._duration)
        return spec | {"holderIdentity": self.identity, "renewTime": now, "leaseDurationSeconds": seconds}

    async def _give_up(self) -> None:
        """Give up the Lease, to spare the successor the wait. If this fails, the Lease just expires."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(GIVE_UP_SECONDS):
                lease = await self._api.get("Lease", self._name, self._namespace)
                spec = (lease or {}).get("spec") or {}
                if spec.get("holderIdentity") == self.identity:
                    await self._store(lease, spec | {"holderIdentity": None})
