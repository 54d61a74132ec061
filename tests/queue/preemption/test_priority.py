"""`preempt`, `minRuntime` and `protected`."""

from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, in_group, team
from tests.support.builders import allocated, claim, device_class, gpus, node, pod, policy, resource_slice
from tests.support.offline import NOW, check, codes, review
from webhook.admission.decide import validate
from webhook.admission.review import review_of

SERVING = {"tier": "serving"}
PROTECTED = {"selector": {"matchLabels": SERVING}}


def shares(a=4, b=4, cluster=None, others=(), **root):
    tree = [cohort(**{"preempt": "LowerPriority", **root}), team("a", a), team("b", b)]
    return Simulation([*tree, *others], cluster)


SHORTAGES = {
    "of quota": {"b": 0},
    "of room": {"a": 100, "cluster": [node(gpus=4)]},
    "of a namespace's total": {"others": [policy("DeviceLimit", "cap", maxPerNamespace=4)]},
    "of the cluster's total": {"others": [policy("DeviceLimit", "cap", maxTotal=4)]},
}


@pytest.mark.parametrize("shortage", SHORTAGES.values(), ids=list(SHORTAGES))
def test_an_urgent_pod_evicts_the_one_of_lowest_priority_and_takes_its_place(shortage):
    simulation = shares(**shortage)
    keys = [simulation.start("a", priority=priority) for priority in (5, 1, 5, 10)]
    urgent = simulation.submit("a", priority=10)
    simulation.settle()
    assert (simulation.evicted, simulation.released) == ([keys[1]], [urgent])


NOBODY = {
    "off by default": ({"preempt": None}, {}, {}),
    "not for equal priority": ({}, {"priority": 10}, {}),
    "not for a class that never preempts": ({}, {}, {"preemptionPolicy": "Never"}),
    "not a protected pod": ({"protected": PROTECTED}, {"labels": SERVING}, {}),
    "not if all of them would be too few": ({}, {}, {"gpus": 5}),
}


@pytest.mark.parametrize(("root", "running", "urgent"), NOBODY.values(), ids=list(NOBODY))
def test_when_nobody_is_evicted(root, running, urgent):
    simulation = shares(**root)
    simulation.start("a", times=4, **running)
    simulation.start("b", times=4, priority=-5)
    simulation.submit("a", priority=10, **urgent)
    assert not simulation.step()


@pytest.mark.parametrize("preempt", ["LowerPriority", None])
def test_a_pod_past_its_grace_period_is_waited_for_but_not_for_ever(preempt):
    simulation = shares(a=100, cluster=[node(gpus=2)], preempt=preempt)
    leaving = simulation.start("a", times=2)
    past = simulation.now - timedelta(minutes=1)
    simulation.edit(leaving, "metadata", deletionTimestamp=past.isoformat(), deletionGracePeriodSeconds=0)
    simulation.submit("a", priority=10)
    assert not simulation.step()
    assert simulation.index.usage.of(simulation.index.trees.shares[1], "gpu") == 1
    simulation.now += timedelta(minutes=5)
    assert simulation.step(bind=False)


def test_the_claim_of_a_pod_that_has_gone_is_waited_for_but_not_for_ever():
    held = [allocated(claim(name=f"held-{n}", namespace="a"), "node", f"gpu-{n}") for n in range(2)]
    cluster = [node(), device_class(), resource_slice("node", gpus(2)), claim(name="wanted", namespace="a"), *held]
    simulation = shares(a=100, cluster=cluster)
    keys = [simulation.start("a", 0, claims=[f"held-{n}"]) for n in range(2)]
    simulation.submit("a", 0, claims=["wanted"], priority=10)
    simulation.step()
    simulation.delete(keys[1])
    simulation.step()
    assert simulation.evicted == keys[1:]
    simulation.now += timedelta(minutes=2)
    simulation.step()
    assert simulation.evicted == keys[::-1]


def test_a_child_overrides_what_it_inherits():
    tree = [
        cohort(preempt="LowerPriority", minRuntime="1h"),
        team("a", 1, minRuntime="0s"),
        team("b", 1, preempt="Never"),
    ]
    simulation = Simulation(tree)
    keys = [simulation.submit(name) for name in "ab"]
    simulation.settle()
    for name in "ab":
        simulation.submit(name, priority=1)
    simulation.step()
    simulation.now += timedelta(hours=2)
    simulation.step()
    assert simulation.evicted == keys[:1]


def test_a_group_goes_whole_and_only_if_all_of_it_is_of_lower_priority():
    simulation = shares(b=0)
    simulation.start("a", priority=1, **in_group("mixed", 2))
    simulation.start("a", priority=20, **in_group("mixed", 2))
    low = [simulation.start("a", priority=2, **in_group("low", 2)) for _ in range(2)]
    simulation.submit("a", priority=10)
    simulation.step()
    assert sorted(simulation.evicted) == low


def test_borrowers_go_before_the_share_s_own_pods_and_both_if_it_takes_both():
    for asked, expected in ((2, ["b", "b"]), (4, ["a", "a", "b", "b"])):
        simulation = shares(reclaim="Evict")
        simulation.start("a", times=2)
        simulation.start("b", times=6, priority=100)
        urgent = simulation.submit("a", asked, priority=10)
        simulation.settle()
        assert sorted(key.partition("/")[0] for key in simulation.evicted) == expected
        assert urgent in simulation.released


def test_a_whole_node_is_cleared_among_more_pods_than_are_looked_at(monkeypatch):
    monkeypatch.setattr("webhook.queue.preemption.search.MOST_CANDIDATES", 6)
    names = [f"node-{number}" for number in range(8)]
    simulation = shares(a=100, cluster=[node(name, gpus=4) for name in names])
    on = {simulation.start("a", on=name): name for _ in range(4) for name in names}
    simulation.submit("a", 4, priority=1)
    simulation.step()
    assert (len(simulation.evicted), len({on[key] for key in simulation.evicted})) == (4, 1)


@pytest.mark.parametrize(("victim", "root"), [("a", {}), ("b", {"reclaim": "Evict"})], ids=["preempt", "reclaim"])
def test_nobody_is_evicted_before_min_runtime(victim, root):
    simulation = shares(a=2, b=0, minRuntime="10m", **root)
    simulation.submit(victim, times=2)
    simulation.settle()
    urgent = simulation.submit("a", priority=10)
    simulation.now += timedelta(minutes=10)
    assert not simulation.step()
    assert "minRuntime" in simulation.reason(urgent).text
    simulation.now += timedelta(seconds=1)
    simulation.settle()
    assert (len(simulation.evicted), simulation.released[-1]) == (1, urgent)


def test_a_pod_on_its_way_is_within_min_runtime_until_the_scheduler_has_failed_it():
    simulation = shares(a=1, b=0, minRuntime="10m")
    low = simulation.submit("a")
    simulation.step(bind=False)
    simulation.submit("a", priority=10)
    assert not simulation.step()
    simulation.edit(low, "status", conditions=[{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}])
    simulation.step()
    assert simulation.evicted == [low]


def test_protected_pods_never_borrow_and_the_others_are_reclaimed_around_them():
    simulation = shares(a=2, b=4, protected=PROTECTED, reclaim="Evict")
    batch = {simulation.submit("a", priority=5) for _ in range(2)}
    waiting = simulation.submit("a", times=4, labels=SERVING)
    simulation.settle()
    assert (simulation.gpus("a"), simulation.reason(waiting).code) == ([4], "protected")
    simulation.submit("b", times=4)
    simulation.settle()
    assert (set(simulation.evicted), simulation.gpus("a", "b")) == (batch, [2, 4])


def test_a_protected_pod_over_the_own_quota_is_refused():
    tree = [cohort(nominal=8, protected=PROTECTED), team("a", 2)]
    assert codes(check(tree, pod(namespace="a", gpus=3, labels=SERVING))) == ["share-too-small"]
    assert check(tree, pod(namespace="a", gpus=2, labels=SERVING)).decision.allowed
    assert check(tree, pod(namespace="a", gpus=3)).decision.allowed


@pytest.mark.parametrize(("running", "refused"), [(2, []), (3, ["share-changed"])])
def test_no_edit_protects_borrowed_quota(running, refused):
    simulation = shares(a=2, protected=PROTECTED)
    old = simulation.manifests[simulation.start("a", times=running)]
    new = old | {"metadata": old["metadata"] | {"labels": SERVING}}
    for before, after, expected in ((old, new, refused), (new, old, [])):
        decision = validate(review_of(review(after, "UPDATE", before)["request"]), simulation.context, NOW)
        assert [finding.code for finding in decision.violations] == expected
