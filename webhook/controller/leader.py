"""The work that one replica does for all."""

import asyncio
import logging
import secrets
import socket
from contextlib import suppress

from webhook.cluster.api import Api, ApiError
from webhook.cluster.lease import Elector
from webhook.cluster.world import World
from webhook.controller.holds.keeper import HoldKeeper
from webhook.controller.queue.loop import Queue
from webhook.controller.status import StatusWriter

log = logging.getLogger(__name__)

LEASE_NAME = "gpuwarden"


class Leader:
    def __init__(self, world: World, api: Api, lease_seconds: float) -> None:
        self._world, self._api = world, api
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.elector = Elector(api, world.namespace, LEASE_NAME, identity, duration=lease_seconds)

    async def run(self) -> None:
        await self._world.synced.wait()
        await self._ensure_namespace()
        await self.elector.run(self._lead)

    async def _lead(self) -> None:
        """Everything here starts from nothing, and rebuilds its state from the cluster."""
        world, api = self._world, self._api
        status = StatusWriter(world, api)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(status.run())
            tasks.create_task(Queue(world, api, status).run())
            tasks.create_task(HoldKeeper(world, api, status).run())

    async def _ensure_namespace(self) -> None:
        """A server outside the cluster has no namespace of its own yet."""
        name = self._world.namespace
        if name not in self._world.cluster.namespace_labels:
            with suppress(ApiError):
                await self._api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
                log.info("created the namespace %s", name)
