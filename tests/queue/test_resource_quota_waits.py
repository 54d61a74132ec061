"""Later Jobs do not keep a namespace's ResourceQuota from a workload that is ahead of them."""

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import I915, node, policy

NAME = f"requests.{I915}"


def set_resource_quota(queue, hard, not_yet_given_back=0):
    """As the quota controller would."""
    used = not_yet_given_back + sum(sum(each.spec.extended.values()) for each in queue.cluster.device_pods.values())
    amounts = {"spec": {"hard": {NAME: hard}}, "status": {"hard": {NAME: hard}, "used": {NAME: used}}}
    queue.cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "a", "name": "q"}} | amounts
    )


def sweep_and_urgent_group(running, gated, hard, **share):
    queue = Simulation([cohort(**share), team("a", 16), policy("Placement", groups="Auto")], [node(gpus=16)])
    sweep = queue.submit_job("a", pods=12, completionMode="NonIndexed")
    queue.step()
    pods = queue.create_pods(sweep, running)
    queue.step()
    queue.create_pods(sweep, gated)
    set_resource_quota(queue, hard)
    return queue, sweep, pods, queue.submit_job("a", gpus=4, pods=2, template={"priority": 10})


def test_a_later_job_that_runs_nothing_is_suspended_and_does_not_take_the_quota_again():
    queue, sweep, pods, group = sweep_and_urgent_group(running=1, gated=11, hard=12)
    queue.delete(pods[0])
    queue.step()
    assert queue.is_suspended(sweep)
    for key in list(queue.cluster.pods):
        queue.delete(key)
    set_resource_quota(queue, 12, not_yet_given_back=8)
    queue.step()
    assert queue.is_suspended(sweep)
    set_resource_quota(queue, 12)
    queue.step()
    assert not queue.is_suspended(group)


@pytest.mark.parametrize(("preempt", "is_stopped"), [("LowerPriority", True), ("Never", False)])
def test_running_work_makes_way_only_under_preempt(preempt, is_stopped):
    queue, sweep, _, _ = sweep_and_urgent_group(running=8, gated=0, hard=8, preempt=preempt)
    queue.step()
    assert bool(queue.is_suspended(sweep)) == is_stopped


def test_nobody_makes_way_for_a_workload_that_the_resource_quota_could_never_hold():
    queue, sweep, _, _ = sweep_and_urgent_group(running=6, gated=0, hard=7, preempt="LowerPriority")
    queue.step()
    assert not queue.is_suspended(sweep)


@pytest.mark.parametrize(("strategy", "most_released"), [("BestEffortFIFO", 8 + 1), ("StrictFIFO", 0)])
def test_a_sweep_that_refills_the_quota_is_held_back_and_then_suspended(strategy, most_released):
    queue, sweep, _, group = sweep_and_urgent_group(running=6, gated=0, hard=6 + 4, queueingStrategy=strategy)
    before = len(queue.released)
    for _ in range(20):
        if running := queue.running("a"):
            queue.delete(running[0].key)
            queue.create_pods(sweep, 1)
            set_resource_quota(queue, 10)
            queue.step()
    assert queue.is_suspended(sweep)
    assert len(queue.released) - before <= most_released
    assert queue.is_suspended(group)


def test_in_strict_order_pods_that_cannot_be_suspended_run_and_so_free_the_quota():
    queue = Simulation([cohort(queueingStrategy="StrictFIFO"), team("a", 16)], [node(gpus=16)])
    queue.submit_job("a", gpus=8)
    bare = queue.submit("a", 4)
    set_resource_quota(queue, 8)
    queue.step()
    assert queue.released == [bare]


def two_groups_of_one_second(names=("one", "two")):
    queue = Simulation([cohort(), team("a", 16), policy("Placement", groups="Auto")], [node(gpus=16)])
    set_resource_quota(queue, 10)
    keys = [queue.submit_job("a", pods=8, name=name) for name in names]
    for key in keys:
        queue.jobs[key]["metadata"]["creationTimestamp"] = queue.jobs[keys[0]]["metadata"]["creationTimestamp"]
        queue.api.put(queue.jobs[key])
    queue.step()
    assert queue.resumed == keys[:1]
    return queue, *keys


@pytest.mark.parametrize("names", [("one", "two"), ("train", "train-2")])
def test_a_job_keeps_its_place_before_one_of_the_same_second_while_its_pods_are_created(names):
    queue, first, second = two_groups_of_one_second(names)
    for count in (3, 5):
        queue.create_pods(first, count)
        set_resource_quota(queue, 10)
        queue.step()
        assert (bool(queue.is_suspended(first)), bool(queue.is_suspended(second))) == (False, True)
    assert len(queue.running()) == 8


def test_a_resumed_job_that_has_lost_its_room_keeps_the_resource_quota_for_its_pods():
    queue, first, _ = two_groups_of_one_second()
    queue.start("other", 9)
    small = queue.submit_job("a", pods=4)
    queue.step()
    assert (queue.resumed, queue.reason(small).code) == ([first], "resource-quota")
