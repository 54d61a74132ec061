"""When the reason on a waiting pod is written, on a clock of the test's own."""

from itertools import count
from unittest.mock import AsyncMock

import pytest

from tests.queue.simulation import Simulation, cohort, team
from webhook.controller.queue import wait_reasons
from webhook.model.pods import WAIT_REASON
from webhook.queue.plan import AHEAD
from webhook.workloads.workload import WaitReason

HOUR = 3600


@pytest.fixture
def writes(monkeypatch):
    async def run(reason_at, written=None):
        """The seconds of the first hour at which the pod is written."""
        simulation, api, times = Simulation([cohort(), team("a")]), AsyncMock(), []
        key, writer = simulation.submit("a", annotations=written), wait_reasons.WaitReasonWriter(api)
        for second in range(HOUR):
            monkeypatch.setattr(wait_reasons, "monotonic", second.__float__)
            pod, reason = simulation.cluster.pods[key], reason_at(second)
            is_due = writer.is_due(pod, reason)
            writer.forget_others()
            if is_due:
                await writer.write(pod, reason)
                simulation.edit(key, "metadata", annotations=api.patch.call_args.args[3]["metadata"]["annotations"])
                times.append(second)
        return times

    return run


def quota(used):
    return WaitReason("quota", f'share "a" uses {used} of 8')


async def test_a_steady_reason_is_written_once(writes):
    assert await writes(lambda _: quota(8)) == [1]


async def test_a_new_leader_leaves_a_true_reason_alone(writes):
    assert await writes(lambda _: quota(8), {WAIT_REASON: quota(8).text}) == []


async def test_a_new_cause_is_written_at_once(writes):
    assert await writes(lambda second: quota(8) if second < 10 else WaitReason("room", "no node has room")) == [1, 10]


async def test_a_cause_is_not_replaced_by_being_behind_others(writes):
    assert await writes(lambda second: quota(8) if second < 10 else AHEAD) == [1]


async def test_changing_figures_are_written_ever_less_often(writes):
    figures = count()
    assert (await writes(lambda _: quota(next(figures))))[:6] == [1, 41, 121, 281, 581, 881]
