"""Queued pods, which are booked when their gate comes off."""

import time
from random import Random

import pytest

from tests.ledger.replica import Replica, created, total
from tests.queue.simulation import GATE
from tests.support.builders import claim, offered, pod, policy, request, template
from tests.support.fuzzing import seeds
from webhook.ledger import expiry
from webhook.ledger.batch import MOST_RELEASE_BYTES
from webhook.ledger.format import Contents, as_config_map, read_contents, size_of
from webhook.rules.device_limit.totals import LedgerEntry


def gated(name, gpus=1, **fields):
    return created(pod(name=name, gpus=gpus, schedulingGates=GATE, **fields))


def ungated(obj):
    metadata = obj["metadata"] | {"resourceVersion": created(obj)["metadata"]["resourceVersion"]}
    return obj | {"metadata": metadata, "spec": obj["spec"] | {"schedulingGates": []}}


A, B, C = (gated(name) for name in "abc")


def test_a_queued_pod_holds_nothing_but_must_fit_alone():
    replica = Replica(total(1), stored=[A, B, pod(name="running", gpus=1)])
    assert (replica.book(C), replica.entries) == ([], [])
    assert replica.codes(gated("large", 2)) == ["cluster-total"]


@pytest.mark.parametrize("late", ["claim", "template", "offer"])
@pytest.mark.parametrize(("count", "expected"), [(2, []), (3, ["cluster-total"])])
def test_a_late_claim_must_leave_a_queued_pod_small_enough_to_run(late, count, expected):
    user, asked = gated("user", claims=["claim"], templates=["template"]), request(count=count)
    new = {"claim": claim(asked), "template": template(asked), "offer": offered(claim(asked, name="spare"), user)}
    assert Replica(total(3), stored=[user, pod(name="running", gpus=3)]).codes(created(new[late])) == expected


def test_a_group_is_booked_whole_or_not_at_all():
    replica = Replica(total(2), stored=[A, B, C])
    assert replica.release([A, B, C]) == []
    assert replica.release([A], [B, C], [C]) == ["a", "c"]


def test_a_claim_that_a_group_shares_counts_once():
    members = [gated(name, 0, claims=["claim"]) for name in "abc"]
    assert Replica(total(2), stored=[claim(request(count=2)), *members]).release(members) == ["a", "b", "c"]


def test_a_create_and_a_release_do_not_both_get_the_last_card():
    first, second = Replica(total(1), stored=[A]), Replica(total(1), stored=[A])
    assert (first.release([A]), first.admits(pod(gpus=1))) == (["a"], False)
    assert (second.admits(pod(gpus=1)), second.release([A])) == (True, [])


def test_a_late_claim_and_a_release_see_each_other():
    user, large = gated("user", claims=["claim"]), claim(request(count=2))
    first, second = (Replica(total(3), stored=[user, pod(name="running", gpus=1)]) for _ in range(2))
    assert (first.release([user]), first.admits(large)) == (["user"], False)
    assert (second.admits(large), second.release([user])) == (True, [])


def test_releases_in_flight_do_not_slow_the_creates_of_their_namespace():
    large = gated("large", 8)
    replica = Replica(policy("DeviceLimit", maxTotal=16), stored=[large])
    assert replica.release([large]) == ["large"]
    assert replica.admits(pod(gpus=8))


def test_the_next_leader_may_release_what_a_dead_one_booked_and_no_more():
    replica = Replica(total(2), stored=[A, B, C])
    assert replica.release([A], [B]) == ["a", "b"]
    assert replica.release([C], [B], [A]) == ["b", "a"]
    assert len(replica.entries) == 2


@pytest.mark.parametrize("change", ["deleted", "replaced", "finished"])
def test_the_booking_goes_with_its_pod(change):
    replica = Replica(total(1), stored=[A, B])
    replica.release([A])
    if change == "deleted":
        replica.cluster.remove("Pod", "team-a/a")
    else:
        replica.cluster.apply(gated("a") if change == "replaced" else ungated(A) | {"status": {"phase": "Failed"}})
    assert replica.release([B]) == ["b"]


class Stored:
    def __init__(self, obj):
        self.obj = obj

    async def get(self, kind, name, namespace):
        return self.obj


@pytest.mark.parametrize("cached", [[A], []], ids=["cached as gated", "not cached yet"])
@pytest.mark.parametrize(
    ("stored", "expires"),
    [(A, True), (None, True), (ungated(gated("a")), True), (ungated(A), False)],
    ids=["still gated", "gone", "another pod", "released"],
)
async def test_only_the_api_server_can_say_that_a_release_never_happened(stored, expires, cached, monkeypatch):
    leader, clock = Replica(total(1), stored=[A]), [0]
    leader.release([A])
    [entry] = leader.entries
    monkeypatch.setattr(
        expiry, "time", type("Clock", (), {"time": lambda: entry.booked, "monotonic": lambda: clock[0]})
    )
    sweeper = expiry.Expiry(Stored(stored), Replica(total(1), stored=cached).progress)
    sweeper.track([entry])
    for clock[0], expected in (expiry.EXPIRY_SECONDS, False), (expiry.EXPIRY_SECONDS + 1, expires):
        await sweeper.sweep([entry])
        assert (entry in sweeper) == expected
    assert expiry.updated_failures({}, [entry], {"policy"}, entry.booked) == {}


async def test_a_clock_that_is_ahead_expires_no_entry_at_first_sight():
    entry = LedgerEntry("Pod", "team-a", "a", "uid", "", time.time() - 3600, ())
    sweeper = expiry.Expiry(Stored(None), Replica(total(1)).progress)
    await sweeper.sweep([entry])
    assert entry not in sweeper


def test_a_tenant_who_removes_the_gate_is_booked_like_a_create():
    replica = Replica(total(2), stored=[A, B, C])
    assert replica.release([A]) == ["a"]
    assert [replica.codes(ungated(obj), old=obj) for obj in (A, B, C)] == [[], [], ["cluster-total"]]
    assert replica.release([C]) == []


def test_more_releases_than_the_ledger_holds_go_in_parts():
    members = [gated(f"{index}{'x' * 20_000}") for index in range(12)]
    replica = Replica(total(12), stored=members)
    booked = len(replica.release(members))
    assert 0 < booked < 12
    assert sum(map(size_of, replica.entries)) <= MOST_RELEASE_BYTES
    for obj in members[:booked]:
        replica.cluster.apply(ungated(obj))
    assert len(replica.release(members[booked:])) == 12 - booked


def test_only_a_pod_is_released_whatever_an_entry_says():
    stored = created(claim())
    replica = Replica(total(1), stored=[stored])
    entry = LedgerEntry("ResourceClaim", "team-a", "claim", f"release/{stored['metadata']['uid']}", "", 0, ())
    replica.entries = read_contents(as_config_map(Contents((entry,)), "", "")).entries
    assert replica.admits(pod(gpus=1))


MOVES = ["create", "queue", "queue", "release", "release", "ungate", "land", "land", "lose", "delete", "watch"]


class Follower(Replica):
    """A replica whose watch of pods has come some way along `events`."""

    def __init__(self, events):
        super().__init__(total(3))
        self.events, self.position = events, 0
        self.progress._position = lambda kind: events[self.position - 1][0] if self.position else 0

    def watch(self, until):
        for _, name, obj in self.events[self.position : until]:
            self.cluster.apply(obj) if obj else self.cluster.remove("Pod", f"team-a/{name}")
            self.position += 1


@pytest.mark.parametrize("seed", seeds(40))
def test_the_total_holds_on_two_replicas_whatever_lags_or_is_lost(seed):
    """Either replica may lead at any step. A write that was admitted lands later, or never."""
    rng, stored, writes, events, entries, seen = Random(seed), {}, [], [], [], 0
    truth, *replicas = (Follower(events) for _ in range(3))

    def store(name, obj):
        stored[name] = obj
        events.append((int((obj or created(A))["metadata"]["resourceVersion"]), name, obj))
        truth.watch(len(events))

    for name in map(str, range(80)):
        move, replica = rng.choice(MOVES), rng.choice(replicas)
        waiting = [obj for obj in stored.values() if obj and obj["spec"]["schedulingGates"]]
        if move == "queue":
            store(name, gated(name, rng.randint(1, 2)))
        elif move == "watch":
            replica.watch(replica.position + rng.randint(1, 5))
        elif move == "delete" and truth.cluster.pods:
            store(rng.choice([key for key, obj in stored.items() if obj]), None)
        elif move in ("land", "lose") and writes:
            old, new = writes.pop(rng.randrange(len(writes)))
            if move == "land" and stored.get(new["metadata"]["name"]) is old:
                store(new["metadata"]["name"], ungated(new))
        elif move == "create" or (move in ("release", "ungate") and waiting):
            old = None if move == "create" else rng.choice(waiting)
            new = ungated(old or gated(name, rng.randint(1, 2)))
            replica.watch(seen)
            if move == "release":
                replica.watch([obj for *_, obj in events].index(old) + 1)
            replica.entries = entries
            if replica.release([old]) if move == "release" else replica.book(new, old=old) == []:
                writes.append((old, new))
                entries, seen = replica.entries, replica.position
        assert truth.usage.accounts["policy"].total <= 3
