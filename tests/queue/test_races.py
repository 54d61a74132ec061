"""A pod that depends on its room, and one whose node the scheduler chooses, are never on their way together."""

import random
from datetime import timedelta

import pytest
from webhook.rules.queue.races import LONGEST_DELAY, WAITED_FOR

from tests.queue.simulation import PREFERENCE, Simulation, cohort, in_group, team
from tests.support.builders import (
    allocated,
    attribute,
    claim,
    container,
    device_class,
    gpus,
    node,
    policy,
    request,
    resource_slice,
    template,
)
from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of


class Guarded(Simulation):
    def __init__(self, *shares, nodes=12):
        super().__init__([policy("Placement"), *shares], [node(f"n{at}", gpus=8) for at in range(nodes)])
        self.may_borrow = True

    def plan(self):
        return super().plan(may_borrow=self.may_borrow, avoid_races=True)

    def lone(self, name, steered=False):
        self.submit(name, **({} if steered else {"affinity": PREFERENCE}))

    def group(self, name, steered=True):
        self.submit(name, 8, times=2, **in_group("job", 2), **({} if steered else {"affinity": PREFERENCE}))

    def release(self):
        """The namespaces that get their turn. Their pods stay unbound."""
        self.released = []
        self.step(bind=False)
        return {key.partition("/")[0] for key in self.released}

    def bind_all(self):
        for each in self.running():
            if not each.node:
                self.bind(each.key)


@pytest.fixture
def queue():
    return Guarded()


def test_steered_pods_and_groups_go_together(queue):
    queue.lone("a", steered=True)
    assert queue.release() == {"a"}
    queue.group("b")
    queue.lone("c", steered=True)
    queue.group("d")
    assert queue.release() == {"b", "c", "d"}


def test_of_those_that_arrive_together_the_group_goes_first(queue):
    queue.lone("a")
    queue.group("b")
    queue.lone("c")
    assert [queue.release(), queue.release()] == [{"b"}, set()]
    queue.bind_all()
    assert queue.release() == {"a", "c"}


def test_groups_that_the_scheduler_places_go_one_by_one(queue):
    queue.group("a", steered=False)
    queue.group("b", steered=False)
    assert queue.release() == {"a"}
    queue.bind_all()
    assert queue.release() == {"b"}


def test_a_group_waits_for_a_pod_on_its_way_and_later_ones_do_not_overtake_it(queue):
    queue.lone("a")
    queue.release()
    queue.group("b")
    queue.lone("c")
    assert queue.release() == set()
    queue.bind_all()
    assert queue.release() == {"b"}


def test_a_pod_that_the_scheduler_has_failed_has_lost_its_node(queue):
    key = queue.submit("a")
    queue.release()
    queue.edit(key, "status", conditions=[{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}])
    queue.group("b")
    assert queue.release() == set()
    queue.now += WAITED_FOR
    assert queue.release() == {"b"}


def test_pods_that_never_bind_cannot_stall_a_group(queue):
    queue.group("b")
    for second in range(LONGEST_DELAY.seconds + 1):
        queue.submit("a", affinity=PREFERENCE, schedulingGates=[])
        assert queue.release() == ({"b"} if second == LONGEST_DELAY.seconds else set())
        queue.now += timedelta(seconds=1)


def test_a_preemptor_that_waits_keeps_its_claim_to_the_room():
    queue = Guarded(cohort(reclaim="Evict"), team("a"), team("b", 16), nodes=3)
    victims = [queue.start("a", 8, on=name) for name in ("n0", "n1")]
    queue.group("b")
    queue.lone("c")
    assert (queue.release(), sorted(queue.evicted)) == ({"c"}, victims)
    for key in victims:
        queue.delete(key)
    assert (queue.release(), len(queue.history.preemptors)) == (set(), 1)
    queue.bind_all()
    assert queue.release() == {"b"}


def crowded(*shares, priority=0):
    """Only n1 is empty."""
    queue = Guarded(*shares, nodes=2)
    queue.start("c", on="n0", priority=priority, containers=[container(gpus=4, limits={"cpu": "8"})])
    return queue


@pytest.mark.parametrize(
    ("gpus", "fields", "waits"),
    [
        (8, {"priority": 1}, True),
        (8, {}, False),
        (8, {"priority": 1, "preemptionPolicy": "Never"}, False),
        (2, {"priority": 1}, False),
        (8, {"priority": 1, "affinity": PREFERENCE}, True),
        (1, {"priority": 1, "containers": [container(gpus=1, limits={"cpu": "32"})]}, True),
    ],
    ids=["could preempt", "outranks nobody", "never preempts", "has room to spare", "unsteered", "all the CPU"],
)
def test_a_pod_that_would_preempt_if_it_lost_its_node_waits_for_a_pod_on_its_way(gpus, fields, waits):
    queue = crowded()
    queue.submit("a", affinity=PREFERENCE, containers=[container(gpus=1, limits={"cpu": "1"})])
    queue.release()
    queue.submit("b", gpus, **fields)
    assert queue.release() == (set() if waits else {"b"})
    queue.bind_all()
    assert queue.release() == ({"b"} if waits else set())


@pytest.mark.parametrize("new_leader", [False, True])
def test_a_pod_without_a_node_waits_for_one_that_could_preempt(new_leader):
    queue = crowded()
    queue.submit("b", 8, priority=1)
    queue.release()
    if new_leader:
        queue.change_leader()
    queue.lone("a")
    assert queue.release() == set()
    queue.bind_all()
    assert queue.release() == {"a"}


def test_a_pod_that_outranks_only_those_on_their_way_waits_for_them():
    queue = crowded(priority=1)
    queue.lone("a")
    queue.release()
    queue.submit("b", 8, priority=1)
    assert queue.release() == set()


def test_pods_for_different_nodes_go_together():
    queue = crowded()
    queue.submit("a", affinity=PREFERENCE, nodeSelector={"kubernetes.io/hostname": "n0"})
    queue.submit("b", 8, priority=1, nodeSelector={"kubernetes.io/hostname": "n1"})
    assert queue.release() == {"a", "b"}


def test_the_pods_of_one_job_go_together_however_little_room_they_leave():
    queue = crowded()
    for times in (1, 2):
        queue.submit("a", 4, times=times, priority=1, affinity=PREFERENCE)
        queue.release()
        assert len(queue.released) == times


def test_pods_of_many_sizes_go_together_where_no_order_could_leave_one_out():
    queue = crowded()
    for size in range(12):
        own = container(gpus=1, limits={"cpu": f"{100 + size}m"})
        queue.submit("a", priority=1, affinity=PREFERENCE, containers=[own])
    queue.release()
    assert len(queue.released) == 12


@pytest.mark.parametrize("age", [WAITED_FOR, timedelta(minutes=9)])
def test_the_room_of_pods_that_are_slow_to_bind_is_not_spare(age):
    queue = Guarded(nodes=8)
    queue.start("c", 4, on="n0")
    queue.submit("c", 8, times=6)
    queue.release()
    queue.lone("a")
    queue.release()
    queue.bind(queue.released[0])
    queue.now += age
    queue.lone("a")
    assert queue.release() == {"a"}
    queue.submit("b", 8, priority=1)
    assert queue.release() == set()


def apart_from(namespace, key):
    term = {"topologyKey": key, "labelSelector": {}, "namespaces": [namespace]}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_nodes_whose_pods_keep_it_away_are_not_spare():
    queue = Guarded(nodes=5)
    for at in range(4):
        queue.start("c", on=f"n{at}", affinity=apart_from("b", "kubernetes.io/hostname"))
    queue.lone("a")
    queue.release()
    queue.submit("b", 6, priority=1)
    assert queue.release() == set()


@pytest.mark.parametrize(("key", "waits"), [("kubernetes.io/hostname", False), ("zone", True)])
def test_a_pod_on_its_way_may_close_a_whole_zone(key, waits):
    queue = Guarded()
    queue.start("c", on="n0")
    queue.submit("a", affinity=PREFERENCE | apart_from("b", key))
    queue.release()
    queue.submit("b", 4, priority=1)
    assert queue.release() == (set() if waits else {"b"})


IS_H100 = attribute("model") + ' == "H100"'
CLAIMS = {
    "any card": ([template(name="own", namespace="b")], "templates", False),
    "a selector": ([template(request(where=IS_H100), name="own", namespace="b")], "templates", True),
    "a class": (
        [device_class("h100", where=IS_H100), template(request(device_class="h100"), name="own", namespace="b")],
        "templates",
        True,
    ),
    "an allocated claim": ([allocated(claim(name="own", namespace="b"), "n0", "gpu-0")], "claims", True),
}


def by_dra(objects, models):
    queue = Guarded(nodes=0)
    for each in (device_class(), template(name="any", namespace="a"), *objects):
        queue.cluster.apply(each)
    for at, model in enumerate(models):
        queue.cluster.apply(node(f"n{at}"))
        queue.cluster.apply(resource_slice(f"n{at}", gpus(8, model=model)))
    queue.start("c", 0, on="n0")
    return queue


@pytest.mark.parametrize(("objects", "field", "waits"), CLAIMS.values(), ids=list(CLAIMS))
def test_only_devices_that_its_claim_can_get_are_spare(objects, field, waits):
    queue = by_dra(objects, ["H100", "L4", "L4", "L4"])
    queue.submit("a", 0, affinity=PREFERENCE, templates=["any"])
    assert queue.release() == {"a"}
    queue.submit("b", 0, priority=1, **{field: ["own"]})
    assert queue.release() == (set() if waits else {"b"})


def test_pods_with_claims_and_many_sizes_go_together_where_each_has_a_node_to_spare():
    queue = by_dra([], ["L4"] * 12)
    for size in range(12):
        own = container(limits={"cpu": f"{100 + size}m"}, claims=["any"])
        queue.submit("a", 0, priority=1, affinity=PREFERENCE, containers=[own], templates=["any"])
    queue.release()
    assert len(queue.released) == 12


def test_pods_whose_claims_are_allocated_on_different_nodes_are_not_alike():
    queue = by_dra([allocated(claim(name=name, namespace="b"), name, "gpu-0") for name in ("n0", "n1")], ["L4"] * 2)
    for name in ("n0", "n1"):
        queue.submit("b", 0, priority=1, affinity=PREFERENCE, claims=[name])
    queue.release()
    assert len(queue.released) == 1


def test_a_pod_released_to_preempt_waits_until_the_free_room_is_taken():
    queue = Guarded(cohort(nominal=64), team("a"), team("b"), nodes=2)
    queue.start("a", 8, on="n0")
    queue.submit("b", 8, priority=1)
    queue.submit("a", 8, priority=2)
    assert [queue.release(), queue.release()] == [{"b"}, set()]
    queue.bind_all()
    assert queue.release() == {"a"}


def test_a_postponed_borrower_does_not_wait_for_a_later_burst():
    queue = crowded(cohort(), team("a", 16), team("b"))
    queue.lone("a")
    queue.release()
    queue.submit("b", 8, priority=1)
    assert queue.release() == set()
    queue.bind_all()
    queue.lone("a")
    queue.may_borrow = False
    assert queue.release() == {"b"}


def test_a_pod_that_has_lost_its_room_gives_up_its_turn():
    queue = crowded(cohort(), team("a", 8), team("b", 8), team("c", 8))
    queue.lone("a")
    queue.release()
    queue.submit("b", 8, priority=1)
    assert queue.release() == set()
    queue.start("c", on="n1")
    queue.lone("a")
    assert (queue.release(), queue.history.postponed) == ({"a"}, {})


def test_a_postponed_pod_overtakes_only_once():
    queue = crowded(cohort(), team("a", 16), team("b", 16), team("c", 16))
    queue.start("c", 2, on="n1")
    queue.lone("a")
    queue.release()
    queue.submit("b", 8, priority=1)
    queue.submit("b", 6, priority=1)
    assert [queue.release() for _ in range(5)] == [set()] * 5
    assert list(queue.history.bypassed.values()) == [6]


@pytest.mark.parametrize("seed", range(10))
def test_in_a_steady_mix_no_two_race_and_each_kind_gets_a_turn_in_every_round(seed):
    kinds = {"a": (1, 0, False), "b": (2, 1, True), "c": (4, 1, False), "d": (3, 0, True)}
    queue, rng, arrived = Guarded(nodes=40), random.Random(seed), {}
    queue.start("other", on="n0")
    for cycle in range(40):
        for name in rng.sample(sorted(kinds), rng.randint(2, 4)):
            gpus, priority, steered = kinds[name]
            # With a host port, a pod never counts as having room to spare.
            own = container(gpus=gpus) | {"ports": [{"containerPort": 80, "hostPort": 8000 + gpus}]}
            affinity = {} if steered else PREFERENCE
            arrived[queue.submit(name, priority=priority, affinity=affinity, containers=[own])] = cycle
        names = queue.release()
        assert not any(one != other and kinds[one][1] and not kinds[other][2] for one in names for other in names)
        for key in queue.released:
            queue.delete(key)
            del arrived[key]
        assert cycle - min(arrived.values(), default=cycle) < len(kinds)
        queue.now += timedelta(seconds=0.1)


@pytest.mark.parametrize("seed", range(100))
def test_wherever_the_scheduler_puts_those_released_together_none_that_could_preempt_is_left_out(seed):
    rng = random.Random(seed)
    queue = Guarded(cohort(), team("a", 99), team("b", 1), nodes=rng.randint(2, 5))
    queue.start("b", on="n0", priority=-1)
    for _ in range(rng.randint(2, 10)):
        own = container(gpus=rng.choice((1, 1, 2, 4, 8)), limits={"cpu": str(rng.choice((1, 1, 4, 16)))})
        queue.submit("a", affinity=PREFERENCE, containers=[own])
    assert queue.release() == {"a"}
    while queue.released:
        for key in rng.sample(queue.released, len(queue.released)):
            needs = requirements_of(queue.cluster.pods[key], queue.cluster)
            fits = (fit(needs, queue.cluster, among=queue.cluster.nodes.named([f"n{at}"])).node for at in range(5))
            choices = [name for name in fits if name]
            assert choices, f"{key} would preempt"
            queue.edit(key, "spec", nodeName=rng.choice(choices))
        queue.release()
