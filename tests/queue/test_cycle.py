"""Whom a round releases."""

from datetime import timedelta

import pytest

from tests.queue.simulation import UNSCHEDULABLE, Simulation, cohort, in_group, nominations, releases, team
from tests.support.builders import container, device_class, gpus, node, policy, request, resource_slice, template
from tests.support.offline import NOW
from webhook.cluster.groups import GROUP_SIZE


def pool(quota, *nodes, extra=()):
    hardware = [node(f"node-{i}" if i else "node", gpus=each) for i, each in enumerate(nodes)]
    return Simulation([cohort(nominal=quota), team("a"), team("b"), *extra], hardware or None)


def test_weights_divide_a_flooded_pool():
    simulation = Simulation([cohort(nominal=16), team("a"), team("b", weight=3)])
    for name in "ab":
        simulation.submit(name, times=30)
    simulation.step()
    assert simulation.gpus("a", "b") == [4, 12]


def test_priority_goes_before_age_within_a_share():
    simulation = pool(2)
    oldest, _, urgent = simulation.submit("a"), simulation.submit("a"), simulation.submit("a", priority=5)
    simulation.step()
    assert simulation.released == [urgent, oldest]


def test_an_owner_goes_before_a_borrower_and_does_not_wait_for_a_burst_to_end():
    simulation = Simulation([cohort(nominal=4), team("a"), team("b", 1)])
    simulation.submit("a")
    simulation.submit("b")
    assert [key[0] for key in releases(simulation.plan())] == ["b", "a"]
    assert [key[0] for key in releases(simulation.plan(may_borrow=False))] == ["b"]


@pytest.mark.parametrize(("first_gpus", "starts_in_burst"), [(2, False), (3, True)])
def test_a_later_workload_does_not_take_the_room_of_one_that_waits_for_a_burst_to_end(first_gpus, starts_in_burst):
    simulation = Simulation([cohort(), team("a", 1), team("b", 2)], [node(gpus=3)])
    simulation.start("b")
    first, second = simulation.submit("a", first_gpus), simulation.submit("a")
    assert bool(releases(simulation.plan(may_borrow=False))) == starts_in_burst
    assert list(releases(simulation.plan())) == [second if starts_in_burst else first]


def test_released_pods_hold_their_room_until_they_are_bound():
    simulation = pool(100, 4)
    last = simulation.submit("a", times=6)
    for _ in range(2):
        simulation.step(bind=False)
        simulation.change_leader()
    assert len(simulation.released) == 4
    assert simulation.reason(last).code == "room"


def test_devices_behind_claims_are_booked_too():
    hardware = [node(), device_class(), resource_slice("node", gpus(4)), template(request(count=2), namespace="a")]
    simulation = Simulation([cohort(nominal=100), team("a")], hardware)
    simulation.submit("a", 0, templates=["template"], times=3)
    for _ in range(2):
        simulation.step(bind=False)
    assert len(simulation.released) == 2


def test_a_pod_that_the_scheduler_cannot_place_gives_up_its_room_and_its_quota():
    simulation = pool(5, 4)
    stuck = simulation.submit("a", 4)
    simulation.step(bind=False)
    simulation.edit(stuck, "status", conditions=UNSCHEDULABLE)
    simulation.submit("b", times=2)
    assert not simulation.step()
    simulation.now += timedelta(seconds=16)
    simulation.settle()
    assert (simulation.gpus("a", "b"), simulation.reason(stuck).code) == ([0, 2], "backoff")


def test_a_pod_that_can_never_fit_blocks_nobody():
    simulation = pool(100, 4)
    hopeless = simulation.submit("a", 8)
    for _ in range(20):
        key = simulation.submit("a")
        assert simulation.step()
        simulation.delete(key)
    assert simulation.reason(hopeless).code == "never"


def test_what_the_allocator_cannot_settle_is_released():
    simulation = pool(4, 0)
    simulation.submit("a", times=5)
    simulation.step()
    assert len(simulation.released) == 4


def test_a_pod_for_hardware_that_is_scaled_to_zero_is_released():
    simulation = pool(100, 4, extra=[policy("CapacityCheck", scaledToZero=[{"node": node(gpus=8)}])])
    fitting, _ = simulation.submit("a", 8), simulation.submit("a", 9)
    simulation.settle()
    assert simulation.released == [fitting]


def test_a_held_node_is_room_only_for_the_reservations_own_pods():
    spec = {"start": NOW.isoformat(), "duration": "1h", "pods": 1, "perPod": {"devices": 4}}
    reservation = policy("Reservation", **spec, **{"for": {"selector": {"matchLabels": {"nightly": "yes"}}}})
    simulation = pool(100, 4, extra=[reservation])
    outsider = simulation.submit("a")
    assert simulation.reason(outsider).code == "reserved"
    own = simulation.submit("a", labels={"nightly": "yes"})
    simulation.step()
    assert simulation.released == [own]


def test_a_pod_waits_for_its_template_and_is_then_counted():
    simulation = Simulation([cohort(nominal=1), team("a")], [node(), device_class(), resource_slice("node", gpus(4))])
    last = simulation.submit("a", 0, templates=["template"], times=2)
    assert simulation.reason(last).text == 'ResourceClaimTemplate "template" does not exist yet'
    simulation.cluster.apply(template(namespace="a"))
    simulation.step(bind=False)
    assert (len(simulation.released), simulation.reason(last).code) == (1, "quota")


def churn(simulation, namespace, rounds):
    """Small pods finish one at a time, and more are always waiting."""
    for _ in range(rounds):
        simulation.submit(namespace)
        simulation.step()
        small = [each for each in simulation.running(namespace) if sum(each.spec.extended.values()) == 1]
        if small:
            simulation.delete(small[0].key)


@pytest.mark.parametrize("owner", ["a", "b"], ids=["in another share", "in the same share"])
@pytest.mark.parametrize(("quota", "nodes"), [(8, [100]), (100, [8]), (16, [8, 8])], ids=["quota", "room", "both"])
def test_a_big_pod_is_not_starved(owner, quota, nodes):
    simulation = pool(quota, *nodes)
    simulation.submit("b", times=20)
    simulation.step()
    big = simulation.submit(owner, 8)
    churn(simulation, "b", 8 + 16 + 2)
    assert big in simulation.released


def test_small_pods_fill_in_until_they_have_taken_as_much_as_the_big_one_asks():
    simulation = pool(4)
    simulation.start("b", 2)
    simulation.submit("a", 3)
    for _ in range(3):
        key = simulation.submit("a")
        assert simulation.step()
        simulation.delete(key)
    assert simulation.reason(simulation.submit("a")).code == "kept"


def run_small(simulation, times):
    """Starts small pods now, as far as they are released. Returns those."""
    keys = [simulation.submit("b") for _ in range(times)]
    simulation.step()
    scheduled = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": simulation.now.isoformat()}]
    for key in keys:
        if key in simulation.released:
            simulation.edit(key, "status", conditions=scheduled)
        else:
            simulation.delete(key)
    return [key for key in keys if key in simulation.released]


@pytest.mark.parametrize(("quota", "nodes"), [(4, [100]), (100, [4])], ids=["quota", "room"])
def test_nothing_idles_behind_a_pod_that_never_finishes(quota, nodes):
    simulation = pool(quota, *nodes)
    endless = simulation.start("b")
    big = simulation.submit("a", 4, priority=1)
    started = []
    for minutes in (0, 0, 0, 59, 2, 600, 600):
        simulation.now += timedelta(minutes=minutes)
        small = run_small(simulation, 3)
        started.append(len(small))
        for key in small:
            simulation.delete(key)
    assert started == [3, 3, 0, 0, 3, 3, 3]

    (last,) = run_small(simulation, 1)
    simulation.delete(endless)
    simulation.now += timedelta(minutes=2)
    assert not run_small(simulation, 1)
    simulation.delete(last)
    simulation.step()
    assert simulation.released[-1] == big


def test_long_pods_that_do_finish_cannot_starve_a_big_one():
    simulation = pool(4)
    ends = {simulation.start("b"): hour for hour in (1, 3, 5, 7)}
    big = simulation.submit("a", 4, priority=1)
    for hour in range(60):
        simulation.now += timedelta(hours=1)
        for key in [key for key, end in ends.items() if end == hour]:
            simulation.delete(key)
        ends |= dict.fromkeys(run_small(simulation, 1), hour + 8)
    assert big in simulation.released


def test_nothing_is_kept_for_a_pod_that_outsiders_keep_out():
    simulation = pool(100, 8)
    simulation.start("kube-system", containers=[container(limits={"cpu": "1"})])
    simulation.submit("a", containers=[container(gpus=2, limits={"cpu": "32"})])
    churn(simulation, "b", 10)
    assert len(simulation.released) == 10


def test_nothing_is_kept_for_a_pod_that_needs_the_quota_of_a_stuck_one():
    simulation = pool(4)
    simulation.submit("a", schedulingGates=[{"name": "example.com/never"}])
    simulation.submit("a", 4)
    churn(simulation, "b", 10)
    assert len(simulation.released) == 10


def test_kept_room_does_not_hold_up_pods_for_other_nodes():
    simulation = pool(100, 2, 1)
    simulation.start("b")
    simulation.submit("a", 2)
    for _ in range(6):
        key = simulation.submit("a", nodeSelector={"kubernetes.io/hostname": "node-1"})
        assert simulation.step()
        simulation.delete(key)
    steered = simulation.submit("a")
    assert nominations(simulation.plan()) == {steered: "node-1"}


def test_a_group_waits_for_all_its_pods_and_for_room_for_all():
    simulation = pool(100, 2, 2)
    outsider = simulation.start("b")
    first = simulation.submit("a", 2, **in_group("job", 2))
    assert simulation.reason(first).text == 'group "job" has 1 of its 2 pods'
    simulation.submit("a", 2, **in_group("job", 2))
    assert not simulation.step()
    simulation.delete(outsider)
    simulation.step()
    assert simulation.gpus("a") == [4]


def test_one_pod_cannot_shrink_its_group():
    simulation = pool(100)
    key = simulation.submit("a", times=2, **in_group("job", 3))
    simulation.edit(key, "metadata", annotations={GROUP_SIZE: "1"})
    assert not simulation.step()


def test_a_new_leader_finishes_a_group_before_anything_else_in_its_share():
    simulation = pool(3)
    simulation.submit("a", 2, priority=9)
    simulation.edit(simulation.submit("a", times=3, **in_group("job", 3)), "spec", schedulingGates=[])
    simulation.change_leader()
    simulation.step()
    assert [each.spec.priority for each in simulation.running("a")] == [0, 0, 0]


@pytest.mark.parametrize(("others", "released"), [("Running", True), ("Succeeded", True), ("Failed", False)])
def test_a_replacement_goes_alone_unless_the_whole_group_starts_again(others, released):
    simulation = pool(3)
    simulation.submit("a", times=3, controller="job", **in_group("job", 3))
    simulation.step()
    for key, phase in zip(simulation.released, ("Failed", others, others), strict=True):
        simulation.edit(key, "status", phase=phase)
    simulation.submit("a", controller="job", **in_group("job", 3))
    assert bool(simulation.plan().starts) == released
    simulation.change_leader()
    assert simulation.step() == released


def test_labels_edited_in_the_queue_move_a_pod_but_kueues_do_not_free_it():
    simulation = Simulation([cohort(nominal=0), team("a", match={"selector": {"matchLabels": {"team": "a"}}})])
    key = simulation.submit("a", labels={"team": "a", "kueue.x-k8s.io/managed": "true"})
    assert simulation.reason(key).code == "never"
    simulation.edit(key, "metadata", labels={})
    simulation.plan()
    assert list(simulation.index.waiting[simulation.index.no_share]) == [key]


def test_a_pod_does_not_pass_a_total_while_the_cache_lacks_its_generated_claim():
    hardware = [node(), device_class(), resource_slice("node", gpus(4)), template(request(count=2), namespace="a")]
    simulation = Simulation([policy("Placement"), policy("DeviceLimit", maxTotal=1)], hardware)
    key = simulation.submit("a", 0, templates=["template"])
    simulation.edit(key, "status", resourceClaimStatuses=[{"name": "template", "resourceClaimName": "generated"}])
    assert (simulation.step(), simulation.reason(key).code) == (False, "claim")


def test_a_stream_of_arrivals_does_not_starve_a_big_pod_that_would_borrow_for_now():
    simulation = Simulation([cohort(), team("a", 8)], [node(gpus=8)])
    simulation.submit("a", times=4)
    simulation.step()
    big = simulation.submit("a", 8)
    for _ in range(8 + 4 + 2):
        if simulation.cluster.pods[big].is_queued:
            simulation.delete(simulation.running()[0].key)
            simulation.submit("a")
            for key in releases(simulation.cycle(may_borrow=False)):
                simulation.bind(key)
    assert not simulation.cluster.pods[big].is_queued
