"""The work that one replica does for all."""

import logging
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from webhook.cache.cache import ClusterCache
from webhook.cache.card_hours import CardHours
from webhook.cache.runner import run_all
from webhook.controller.audit import Auditor
from webhook.controller.binding_rules import BindingRules
from webhook.controller.bypass import BypassReconciler
from webhook.controller.forecaster import Forecaster
from webhook.controller.hours_publisher import HoursPublisher
from webhook.controller.queue.handover import Handover
from webhook.controller.queue.leader import Surroundings
from webhook.controller.queue.reconciler import QueueReconciler
from webhook.controller.reservation.reconciler import ReservationReconciler
from webhook.controller.status import StatusWriter
from webhook.controller.tenant_summary import SummaryPublisher
from webhook.controller.usage_recorder import UsageRecorder
from webhook.kube.client import Api
from webhook.kube.lease import Elector
from webhook.kube.transport import ApiError
from webhook.ledger.ledger import Ledger

log = logging.getLogger(__name__)

LEASE_NAME = "gpuwarden"


class Leader:
    def __init__(
        self, cache: ClusterCache, api: Api, ledger: Ledger, hours: CardHours, lease_seconds: float, guard_image: str
    ) -> None:
        self._cache, self._api, self._ledger, self._guard_image = cache, api, ledger, guard_image
        self._card_hours, self._lease_seconds = hours, lease_seconds
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.elector = Elector(api, cache.namespace, LEASE_NAME, identity, duration=lease_seconds)

    async def run(self) -> None:
        await self._cache.synced.wait()
        await self._ensure_namespace()
        await self.elector.run(self._lead)

    async def _lead(self, api: Api) -> None:
        """Run the controllers for one term as leader, with the `api` of that term.

        Each controller starts from nothing, and rebuilds its state from the cluster.
        """
        cache = self._cache
        status = StatusWriter(cache, api)
        rules, clock = BindingRules(api), partial(datetime.now, UTC)
        surroundings = Surroundings(
            cache.cluster, cache.namespace, clock, self._ledger.book_releases, rules, self._guard_image
        )
        queue = QueueReconciler(cache, api, status, surroundings)
        forecaster = Forecaster(cache, queue.leader.history, lambda: queue.status.order)
        controllers = (
            forecaster,
            status,
            queue,
            Handover(cache, api),
            rules,
            SummaryPublisher(cache, status, lambda: queue.status.order, forecaster),
            ReservationReconciler(cache, api, status, self._guard_image, rules, queue.leader.stop),
            Auditor(cache, status),
            BypassReconciler(cache, api),
            UsageRecorder(cache, api, self._card_hours, self._lease_seconds),
            HoursPublisher(cache, api),
        )
        await run_all(*(controller.run() for controller in controllers))

    async def _ensure_namespace(self) -> None:
        """Create gpuwarden's namespace, which a server outside the cluster does not have yet."""
        name = self._cache.namespace
        if name not in self._cache.cluster.namespace_labels:
            with suppress(ApiError):
                await self._api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
                log.info("created the namespace %s", name)
