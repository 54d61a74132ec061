"""A Reservation's owner in the queue, and pods that wait there for a hold."""

import pytest

from tests.queue.simulation import Simulation, cohort, in_group, releases, team, victims
from tests.rules.reservation.nightly import OWNER, at, guard, nightly, nodes, restarting
from tests.support.builders import node, pod, policy
from tests.support.offline import check
from webhook.adapters.marks import PRIORITY
from webhook.model.pods.pod import QUEUE_GATE

OPEN = 70


def simulation(*policies, minutes=OPEN, **spec):
    queue = Simulation([nightly(**spec), *policies], nodes("abc"))
    queue.now = at(minutes)
    return queue


def released(queue):
    """With the node that each is told. It writes nothing, but the leader remembers who went first."""
    plan = queue.plan()
    queue.history.observed = plan.observed
    return {release.pod_set.pod.name: release.node for release in releases(plan).values()}


def bind(queue, key, on):
    queue.edit(key, "spec", schedulingGates=[], nodeName=on)
    queue.edit(key, "status", startTime=queue.now.isoformat())


@pytest.mark.parametrize(("minutes", "expected"), [(0, {}), (OPEN, {"first": "a", "second": "b"}), (130, {})])
def test_up_to_its_pods_go_before_the_quota_while_the_window_is_open(minutes, expected):
    queue = simulation(cohort(), team(OWNER, 4), minutes=minutes, pods=2)
    for name in ("first", "second", "third"):
        key = queue.submit(OWNER, 8, name)
    assert released(queue) == expected
    assert 'waits for the window and nodes of Reservation "nightly"' in queue.reason(key).text


@pytest.mark.parametrize(("quota", "expected"), [(0, []), (8, ["a", "b", "c"])])
def test_the_part_of_a_group_beyond_the_reservation_needs_quota(quota, expected):
    queue = simulation(cohort(), team(OWNER, quota), pods=2)
    queue.submit(OWNER, 8, times=3, **in_group("run", 3))
    assert sorted(released(queue).values()) == expected


@pytest.mark.parametrize(("release", "retries"), [("WhenBound", False), ("AtEnd", True)])
def test_a_retry_goes_first_only_under_at_end(release, retries):
    queue = simulation(cohort(), team(OWNER), release=release)
    first, _ = (queue.submit(OWNER, 8, name) for name in ("first", "retry"))
    assert released(queue) == {"first": "a"}
    bind(queue, first, "a")
    assert released(queue) == {}
    queue.edit(first, "status", phase="Failed")
    assert released(queue) == ({"retry": "a"} if retries else {})


def stop(queue, key, minutes=1):
    queue.edit(key, "metadata", deletionTimestamp=at(OPEN + minutes).isoformat(), deletionGracePeriodSeconds=0)


@pytest.mark.parametrize("quota", [None, 0, 16])
@pytest.mark.parametrize(("minutes", "waits"), [(1, True), (60, False), (-5, False)])
def test_a_retry_waits_for_its_held_node_if_that_is_about_to_be_free(quota, minutes, waits):
    queue = simulation(*(() if quota is None else (cohort(), team(OWNER, quota))), release="AtEnd")
    queue.cluster.apply(guard("a"))
    bind(queue, first := queue.submit(OWNER, 8, "first"), "a")
    retry = queue.submit(OWNER, 8, "retry")
    stop(queue, first, minutes)
    assert released(queue) == ({} if waits else {"retry": "b"})
    assert (queue.reason(retry).code == "clearing") is waits


def test_a_retry_does_not_wait_for_a_pod_that_would_leave_too_little_room():
    queue = simulation(cohort(), team(OWNER), team("team-a", 8), release="AtEnd")
    queue.cluster.apply(guard("a"))
    stays, leaves = (queue.submit("team-a", 4, name) for name in ("stays", "leaves"))
    for key in (stays, leaves):
        bind(queue, key, "a")
    stop(queue, leaves)
    queue.submit(OWNER, 8, "run")
    assert released(queue) == {"run": "b"}


def test_a_pod_that_lands_outside_the_selector_still_uses_the_allowance():
    queue = simulation(cohort(), team(OWNER), nodeSelector={"matchLabels": {"kubernetes.io/hostname": "a"}})
    first, _ = (queue.submit(OWNER, 8, name) for name in ("first", "second"))
    assert list(released(queue)) == ["first"]
    bind(queue, first, "b")
    assert released(queue) == {}


def test_a_new_leader_counts_the_pods_that_are_on_their_way():
    queue = simulation(cohort(), team(OWNER), perPod={"devices": 4})
    queue.submit(OWNER, 4, times=2)
    queue.step(bind=False)
    queue.change_leader()
    assert (len(queue.released), released(queue)) == (1, {})


@pytest.mark.parametrize(("minutes", "is_evicted"), [(OPEN + 1, False), (121, True)])
def test_it_is_not_reclaimed_during_its_window(minutes, is_evicted):
    queue = simulation(cohort(reclaim="Evict"), team(OWNER), team("other", 8))
    bind(queue, queue.submit(OWNER, 8), "a")
    queue.submit("other", 8)
    queue.now = at(minutes)
    assert bool(victims(queue.plan())) == is_evicted


def test_without_a_share_it_is_steered_and_never_kept_waiting():
    queue = simulation(minutes=0)
    queue.cluster.apply(guard("b"))
    for name, size in (("small", 1), ("run", 8), ("too-large", 9)):
        queue.submit(OWNER, size, name)
    assert released(queue) == {"small": "a", "run": "b", "too-large": ""}


def test_a_pod_behind_another_gate_is_not_nominated_since_that_would_take_the_held_node():
    queue = simulation()
    key = queue.submit(OWNER, 8, "later")
    queue.edit(key, "spec", schedulingGates=[{"name": QUEUE_GATE}, {"name": "example.com/later"}])
    assert released(queue) == {"later": ""}


def test_a_non_owner_without_a_share_waits_for_just_as_long_as_the_hold():
    queue = simulation()
    key = queue.submit("team-a", name="pinned", nodeSelector={"kubernetes.io/hostname": "a"})
    queue.cluster.apply(guard("a"))
    for (state,) in ([restarting("a")], nodes("a", unschedulable=True), nodes("a")):
        queue.cluster.apply(state)
        assert queue.reason(key).code == "reserved"
    queue.now = at(120)
    assert released(queue) == {"pinned": ""}


@pytest.mark.parametrize(("spec", "expected"), [({"pods": 3}, ["new"]), ({"nodes": "All", "perPod": None}, [])])
def test_it_does_not_wait_if_an_autoscaler_can_add_a_node_that_will_not_be_held(spec, expected):
    queue = simulation(policy("CapacityCheck", scaledToZero=[{"node": node(gpus=8)}]), **spec)
    queue.submit("team-a", name="new")
    assert list(released(queue)) == expected


@pytest.mark.parametrize(("where", "allowed"), [(OWNER, True), ("other", False)])
def test_its_share_being_too_small_is_only_a_warning(where, allowed):
    result = check([nightly(), cohort(nominal=4), team(where)], pod(gpus=8, namespace=where), cluster=nodes())
    assert (result.decision.allowed, "share-too-small" in str(result.decision.outcomes)) == (allowed, True)


def test_a_stated_priority_does_not_take_a_reservation_from_an_owner_in_another_share():
    queue = simulation(cohort(), team(OWNER), team("other"), pods=1, **{"for": {"namespaces": [OWNER, "other"]}})
    queue.submit(OWNER, 8, "older")
    queue.submit("other", 8, "newer", annotations={PRIORITY: "100"})
    assert list(released(queue)) == ["older"]
