"""When the reason on a waiting pod is written, on a clock of the test's own."""

from itertools import count

import pytest

from tests.queue.simulation import Simulation, cohort, run, team
from tests.queue.test_recovery import pool
from webhook.controller.queue import wait_reasons
from webhook.controller.queue.events import QueueEventRecorder
from webhook.controller.queue.writes import Writes
from webhook.model.pods.pod import WAIT_REASON
from webhook.queue.plan import AHEAD
from webhook.quota.charged import WaitReason

HOUR = 3600


@pytest.fixture
def writes(monkeypatch):
    def seconds_written(reason_at, written=None):
        """The seconds of the first hour at which the pod is written."""
        simulation, writes, times = Simulation([cohort(), team("a")]), Writes(), []
        key, writer = simulation.submit("a", annotations=written), wait_reasons.WaitReasonWriter(simulation.api, writes)

        async def write(pod, reason):
            writer.write(pod, reason)
            await writes.until_done()

        for second in range(HOUR):
            monkeypatch.setattr(wait_reasons, "monotonic", second.__float__)
            pod, reason = simulation.cluster.pods[key], reason_at(second)
            is_due = writer.is_due(pod, reason)
            writer.forget_others()
            if is_due:
                run(write(pod, reason))
                times.append(second)
        return times

    return seconds_written


def quota(used):
    return WaitReason("quota", f'share "a" uses {used} of 8')


def test_a_steady_reason_is_written_once(writes):
    assert writes(lambda _: quota(8)) == [1]


def test_a_new_leader_leaves_a_true_reason_alone(writes):
    assert writes(lambda _: quota(8), {WAIT_REASON: quota(8).text}) == []


def test_a_new_cause_is_written_at_once(writes):
    assert writes(lambda second: quota(8) if second < 10 else WaitReason("room", "no node has room")) == [1, 10]


def test_a_cause_is_not_replaced_by_being_behind_others(writes):
    assert writes(lambda second: quota(8) if second < 10 else AHEAD) == [1]


def test_changing_figures_are_written_ever_less_often(writes):
    figures = count()
    assert (writes(lambda _: quota(next(figures))))[:6] == [1, 41, 121, 281, 581, 881]


def test_the_first_pods_of_a_resumed_job_get_no_event_for_waiting_for_the_rest():
    queue = pool()
    job = queue.submit_job("a", 1, pods=3)
    queue.step()
    queue.create_pods(job, 2)
    waiting = queue.submit("b", 8)
    recorder = QueueEventRecorder(queue.api, Writes())
    recorder.update(queue.index, queue.plan())
    run(recorder._reconcile())
    assert [key for key, _, _ in queue.api.events] == [waiting]
