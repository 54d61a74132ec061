"""No time that Kubernetes accepts from one tenant stops the queue for the others."""

from datetime import timedelta

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.queue.test_recovery import GROUPS
from tests.support.builders import node
from webhook.forecast.forecast import forecast

TIMES = 1, 10**9 - 1, 2**31 - 1, 10**12, 10**15, 2**63 - 1


@pytest.mark.parametrize("seconds", TIMES)
@pytest.mark.parametrize("pods", [1, 2])
def test_a_borrower_with_any_deadline_and_grace_period_is_started_forecast_and_preempted(seconds, pods):
    queue = Simulation([cohort(reclaim="Evict"), team("a"), team("b", 8), GROUPS], [node(gpus=8)])
    template = {"terminationGracePeriodSeconds": seconds, "activeDeadlineSeconds": min(max(seconds, 9999), 2**31 - 1)}

    def step():
        private = queue.context.with_policies(queue.context.policies, queue.cluster.copied())
        forecast(private, queue.history.forked(), queue.now)
        queue.step()
        queue.now += timedelta(seconds=1)

    job = queue.submit_job("a", 8 // pods, pods=pods, template=template, activeDeadlineSeconds=max(seconds, 9999))
    step()
    step()
    keys = queue.create_pods(job, pods)
    step()
    assert set(keys) <= set(queue.released)
    queue.submit_job("b", 8, activeDeadlineSeconds=seconds)
    for _ in range(3):
        step()
    assert queue.is_suspended(job)
