"""Creates that are admitted on cards which their replica has booked ahead."""

import asyncio
import time
from datetime import UTC, datetime
from random import Random

import pytest

from tests.ledger.replica import HARDWARE, created
from tests.support.builders import claim, namespace, pod, policy
from tests.support.fuzzing import seeds
from tests.support.offline import review
from webhook.admission.decide import validate
from webhook.admission.review import review_of
from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyResources
from webhook.cluster.state import ClusterState
from webhook.kube.transport import ApiError
from webhook.ledger import batch, expiry
from webhook.ledger.batch import OVERDUE_SECONDS
from webhook.ledger.format import PrebookedEntry, read_contents, size_of
from webhook.ledger.ledger import Ledger
from webhook.ledger.prebooking import MOST_UNREPLACED, OPEN_SECONDS, Prebookings, prebooking_like
from webhook.model.pods.pod import QUEUE_GATE
from webhook.rules.device_limit.releases import Release
from webhook.rules.device_limit.totals import LedgerEntry
from webhook.rules.device_limit.usage import LimitCharge

TEAMS = ("team-a", "team-b")


class Store:
    """The ConfigMap under compare-and-swap, and the pods in the order of their versions."""

    def __init__(self):
        self.ledger, self.writes, self.pods, self.fault, self.now = None, 0, [], None, 0.0

    async def get(self, kind, name, where):
        return self.ledger

    async def replace(self, obj):
        fault, self.fault = self.fault, None
        if obj["metadata"]["resourceVersion"] != (str(self.writes) if self.ledger else ""):
            raise ApiError(409, "Conflict", "")
        if fault != "lost":
            self.writes += 1
            self.ledger = obj | {"metadata": {"resourceVersion": str(self.writes)}}
        if fault:
            raise ApiError(0, "Timeout", "")
        return self.ledger

    create = replace

    async def list(self, kind, where):
        for obj in self.pods:
            yield obj

    def land(self, obj):
        self.pods.append(obj | {"metadata": obj["metadata"] | {"resourceVersion": str(len(self.pods) + 1)}})

    @property
    def prebooked(self):
        return [entry for entry in read_contents(self.ledger).entries if isinstance(entry, PrebookedEntry)]


class Server:
    """A real Ledger, whose rounds and watch the test drives."""

    def __init__(self, store, **limits):
        source, self.store, self.position = PolicyResources(), store, 0
        source.apply(policy("DeviceLimit", **limits))
        self.cache = ClusterCache(source, ClusterState.of([*HARDWARE, claim(), *map(namespace, TEAMS)]))
        self.ledger = Ledger(self.cache, store)
        self.ledger._prebookings = Prebookings(lambda: store.now)
        self.ledger._progress._position = lambda kind: self.position if kind == "Pod" else 0

    def watch(self, until=None):
        for obj in self.store.pods[self.position : until]:
            self.position += 1
            self.cache.cluster.apply(obj)

    async def round(self):
        self.watch(read_contents(self.store.ledger).seen["Pod"] if self.store.ledger else 0)
        self.ledger._retry_deferred()
        await self.ledger._serve()

    async def create(self, gpus=1, team="team-a", name_prefix="", **fields):
        """The pod if it is admitted, its codes if it is refused, and None if it has to wait."""
        obj = created(pod(gpus=gpus, namespace=team, **fields))
        obj["metadata"]["name"] = name_prefix + obj["metadata"]["uid"]
        decision = validate(review_of(review(obj)["request"]), self.cache.context, datetime.now(UTC))
        if not decision.allowed:
            return [finding.code for finding in decision.violations]
        booking = asyncio.create_task(self.ledger.book(decision.booking, False, 10))
        await asyncio.sleep(0)
        if not booking.done():
            await self.round()
            await asyncio.sleep(0)
        if booking.cancel():
            await asyncio.sleep(0)
            return None
        return [finding.code for finding in booking.result()] or obj

    async def run(self, pods, **fields):
        for _ in range(pods):
            self.store.land(await self.create(**fields))
            self.watch()


async def test_a_busy_namespace_costs_few_writes_and_leaves_nothing_behind():
    server = Server(store := Store(), maxTotal=10_000)
    await server.run(200)
    assert store.writes == 5
    store.now += OPEN_SECONDS
    await server.round()
    assert read_contents(store.ledger).entries == ()


@pytest.mark.parametrize(
    ("limits", "fields", "gap"),
    [
        ({"maxTotal": 60}, {}, 0),
        ({"maxTotal": 10_000, "maxPerNamespace": 60}, {}, 0),
        ({"maxTotal": 10_000}, {"claims": ["claim"]}, 0),
        ({"maxTotal": 10_000}, {}, 0.6),
    ],
    ids=["little room", "little room in the namespace", "claims", "slow"],
)
async def test_nothing_is_prebooked(limits, fields, gap):
    server = Server(store := Store(), **limits)
    for _ in range(10):
        await server.run(1, **fields)
        store.now += gap
        assert not store.prebooked
    assert store.writes == 10


async def test_a_pod_that_needs_prebooked_cards_waits_for_them_and_one_that_needs_more_does_not():
    store = Store()
    first, second = (Server(store, maxTotal=100, match={"namespaces": ["team-a"]}) for _ in range(2))
    await first.run(2)
    assert await second.create(98) is None
    assert await second.create(99) == ["cluster-total"]
    await asyncio.gather(first.ledger.drain(), first.round())
    await second.run(1, gpus=98)


@pytest.mark.parametrize("waiter", ["create", "release"])
async def test_nobody_prebooks_again_while_something_waits_for_prebooked_cards(waiter):
    store = Store()
    first, second = (Server(store, maxTotal=100, match={"namespaces": ["team-a"]}) for _ in range(2))
    store.land(created(pod(name="large", gpus=95, schedulingGates=[{"name": QUEUE_GATE}])))
    await first.run(2)
    second.watch()
    charges = (LimitCharge("policy", "team-a/pod/large", 95),)
    release = Release([second.cache.cluster.pods["team-a/large"]], lambda _: charges)

    async def is_served():
        if waiter == "create":
            return await second.create(95) is not None
        return bool((await asyncio.gather(second.ledger.book_releases([release]), second.round()))[0])

    assert not await is_served()
    store.now += OPEN_SECONDS
    await first.run(3)
    assert not store.prebooked
    assert await is_served()


async def test_a_lower_total_takes_effect_at_once():
    server = Server(store := Store(), maxTotal=10_000)
    await server.run(2)
    server.cache.source.apply(created(policy("DeviceLimit", maxTotal=3, match={"namespaces": ["team-a"]})))
    assert isinstance(await server.create(), dict)
    assert await server.create() == ["cluster-total"]
    assert not store.prebooked


async def test_a_namespace_that_comes_under_a_total_counts_at_once():
    server = Server(store := Store(), maxTotal=100, match={"namespaceSelector": {"matchLabels": {"gpu": "yes"}}})
    server.cache.cluster.apply(namespace("team-a", {"gpu": "yes"}))
    store.land(created(pod(gpus=97, namespace="team-b")))
    await server.run(2)
    assert store.prebooked
    server.cache.cluster.apply(namespace("team-b", {"gpu": "yes"}))
    assert isinstance(await server.create(), dict)
    assert await server.create() == ["cluster-total"]


async def test_a_dead_replica_keeps_no_more_from_its_namespace_than_it_prebooked():
    store = Store()
    dead, alive = (Server(store, maxTotal=100) for _ in range(2))
    await dead.run(2)
    [prebooking] = store.prebooked
    alive.ledger._expiry.known_for = lambda entry: OVERDUE_SECONDS
    await alive.ledger.drain()
    await alive.run(100 - 2 - prebooking.charges[0].cards)
    assert await alive.create() == ["cluster-total"]


async def test_a_create_that_waits_does_not_keep_its_replica_from_giving_cards_back():
    store = Store()
    first, second = (Server(store, maxTotal=200, match={"namespaces": ["team-a"]}) for _ in range(2))
    await first.run(2)
    await second.run(2)
    assert len(store.prebooked) == 2
    assert await first.create(196) is None
    assert len(store.prebooked) == 1


async def test_prebooked_cards_cause_no_warning():
    store = Store()
    first, second = (Server(store, maxTotal=100, mode="Warn") for _ in range(2))
    await first.run(2)
    assert store.prebooked
    assert isinstance(await second.create(98), dict)
    assert await second.create() == ["cluster-total"]


async def test_a_prebooking_ages_from_its_write_however_long_its_first_pod_has_waited():
    server = Server(store := Store(), maxTotal=10_000)
    await server.run(2)
    assert store.prebooked[0].booked == read_contents(store.ledger).written


async def test_writes_that_keep_failing_leave_a_bounded_number_of_prebookings():
    server = Server(store := Store(), maxTotal=10_000)
    for _ in range(2 * MOST_UNREPLACED):
        store.fault = "lost"
        assert await server.create() == ["total-retry"]
    assert len(server.ledger._prebookings._closed) <= MOST_UNREPLACED
    await server.run(2)
    assert len(store.prebooked) == 1


async def test_prebookings_do_not_outgrow_the_ledger(monkeypatch):
    monkeypatch.setattr(batch, "MOST_BYTES", most := 80_000)
    server, teams = Server(store := Store(), maxTotal=10_000), [f"team-{number}" for number in range(5)]
    for team in teams:
        await server.run(2, team=team)
    assert store.prebooked
    for team in teams * 64:
        await server.create(team=team, name_prefix="x" * 200)
    store.now += OPEN_SECONDS
    await server.round()
    assert sum(map(size_of, read_contents(store.ledger).entries)) <= most


async def test_what_a_dead_replica_prebooked_expires_once_the_cache_has_its_pods(monkeypatch):
    server, clock = Server(store := Store(), maxTotal=10_000), [0]
    entry = prebooking_like(LedgerEntry("Pod", "team-a", "a", "uid", "", 0, ()), 8, time.time())
    monkeypatch.setattr(expiry, "time", type("Clock", (), {"time": time.time, "monotonic": lambda: clock[0]}))
    sweeper = server.ledger._expiry
    sweeper.track([entry])
    store.land(created(pod(gpus=1)))
    clock[0] = expiry.EXPIRY_SECONDS + 1
    await sweeper.sweep([entry])
    assert entry not in sweeper
    server.watch()
    store.land(created(pod(name="later", gpus=1)))
    await sweeper.sweep([entry])
    assert entry in sweeper


@pytest.mark.parametrize("seed", seeds(12))
async def test_the_total_holds_whatever_lags_is_lost_or_dies_and_is_reached_if_nothing_dies(seed):
    rng, store, admitted, in_flight = Random(seed), Store(), [], []
    limit, may_die, has_prebooked = rng.randint(150, 300), seed % 2, False
    servers = [Server(store, maxTotal=limit) for _ in range(2)]
    for _ in range(600):
        server, move = rng.choice(servers), rng.random()
        if move < 0.55:
            gpus = rng.choice((1, 1, 1, 1, 2, 20))
            if isinstance(obj := await server.create(gpus, rng.choice(TEAMS)), dict):
                admitted.append(gpus)
                in_flight.append(obj)
        elif move < 0.75:
            while in_flight and rng.random() < 0.8:
                store.land(in_flight.pop(rng.randrange(len(in_flight))))
        elif move < 0.85:
            server.watch(server.position + rng.randint(1, 12))
        elif move < 0.95:
            store.now += rng.choice((0.1, 0.1, OPEN_SECONDS))
            await server.round()
        elif may_die and move < 0.96:
            servers[servers.index(server)] = Server(store, maxTotal=limit)
        elif may_die:
            store.fault = rng.choice(("lost", "unanswered"))
        has_prebooked |= bool(store.ledger and store.prebooked)
        assert sum(admitted) <= limit
    assert has_prebooked
    if not may_die:
        store.now += OPEN_SECONDS
        for obj in in_flight:
            store.land(obj)
        for server in servers:
            server.watch()
            await server.round()
        await servers[0].run(limit - sum(admitted))
        assert await servers[1].create() == ["cluster-total"]
