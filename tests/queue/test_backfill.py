"""Room that is set aside is lent to work whose time limit ends before the large workload could start."""

from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import node
from webhook.adapters.marks import BUMPED, EXPECTED_RUNTIME

HOUR = 3600


def draining(lacks, running_limit=2 * HOUR):
    """Half of the only node is busy, and the rest is set aside for a pod of 8."""
    quota, gpus = (8, 64) if lacks == "quota" else (64, 8)
    queue = Simulation([cohort(nominal=quota), team("a"), team("b")], [node(gpus=gpus)])
    running = queue.submit("a", 4, activeDeadlineSeconds=running_limit)
    queue.step()
    large = queue.submit("a", 8, annotations={BUMPED: "true"})
    queue.step()
    return queue, running, large


CASES = {
    "it ends in time": ({"activeDeadlineSeconds": HOUR}, True),
    "it ends too late": ({"activeDeadlineSeconds": 3 * HOUR}, False),
    "its grace period ends too late": (
        {"activeDeadlineSeconds": HOUR, "terminationGracePeriodSeconds": 2 * HOUR},
        False,
    ),
    "it has no limit": ({}, False),
    "it only expects to end in time": ({"annotations": {EXPECTED_RUNTIME: "10m"}}, False),
}


@pytest.mark.parametrize("lacks", ["quota", "room"])
@pytest.mark.parametrize(("fields", "starts"), CASES.values(), ids=list(CASES))
def test_who_backfills(lacks, fields, starts):
    queue, _, _ = draining(lacks)
    small = queue.submit("b", 2, **fields)
    queue.step()
    assert (small in queue.released) == starts


@pytest.mark.parametrize("lacks", ["quota", "room"])
def test_nothing_is_lent_while_the_wait_has_no_known_end(lacks):
    queue, _, _ = draining(lacks, running_limit=None)
    small = queue.submit("b", 2, activeDeadlineSeconds=60)
    queue.step()
    assert small not in queue.released


@pytest.mark.parametrize("lacks", ["quota", "room"])
def test_a_stream_of_short_work_does_not_delay_the_large_workload(lacks):
    queue, running, large = draining(lacks)
    ends = {running: queue.now + timedelta(hours=2)}
    while large not in queue.released:
        assert queue.now <= ends[running]
        queue.now += timedelta(minutes=10)
        for key in [each.key for each in queue.running() if ends[each.key] <= queue.now]:
            queue.delete(key)
        queue.submit("b", 1, activeDeadlineSeconds=25 * 60)
        queue.step()
        ends |= {key: queue.now + timedelta(minutes=25) for key in queue.released if key not in ends}
    assert queue.now == ends[running]
    assert len(queue.released) > 8


def test_a_job_that_backfills_on_its_own_deadline_cannot_put_that_off():
    queue, _, _ = draining("room")
    job = queue.submit_job("b", 2, activeDeadlineSeconds=HOUR)
    queue.step()
    (key,) = queue.create_pods(job, 1)
    queue.step()
    assert queue.manifests[key]["spec"]["activeDeadlineSeconds"] <= 2 * HOUR
