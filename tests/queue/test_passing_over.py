"""A workload has no turn behind a blocked one that asks for no more."""

from random import Random

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import container, node
from webhook.queue.order.passing_over import BlockedWorkloads


def varied_backlog(seed, waiting):
    rng = Random(seed)
    shares = [cohort(reclaim="Evict", preempt="LowerPriority"), *(team(name, rng.choice((4, 8))) for name in "abc")]
    queue = Simulation(shares, [node(f"n{at}", 8, cpu="16", labels={"pool": str(at % 2)}) for at in range(3)])
    for _ in range(waiting):
        asked = container(gpus=rng.choice((1, 1, 2, 4, 8)), limits={"cpu": str(rng.randint(1, 12))})
        fields = {"priority": rng.choice((0, 0, 5)), "nodeSelector": rng.choice(({}, {}, {"pool": "0"}))}
        queue.submit(rng.choice("abc"), containers=[asked], controller="job", **fields)
        if rng.random() < 0.1:
            queue.step()
    return queue


@pytest.mark.parametrize("seed", range(6))
def test_none_that_is_passed_over_could_have_started(seed, monkeypatch):
    pass_over, checked = BlockedWorkloads.pass_over, []

    def checking(self, workload):
        if is_passed_over := pass_over(self, workload):
            checked.append(self._state.set_aside.would_assign(workload).fits)
        return is_passed_over

    monkeypatch.setattr(BlockedWorkloads, "pass_over", checking)
    queue = varied_backlog(seed, 60)
    for running in queue.running()[:4]:
        queue.delete(running.key)
        queue.step()
    assert checked
    assert not any(checked)


def test_one_that_is_passed_over_is_told_its_own_figures():
    queue = Simulation([cohort(), team("a", 8)], [node(gpus=16)])
    queue.start("a", 8)
    keys = [queue.submit("a", gpus) for gpus in (1, 3, 9)]
    plan = queue.plan(most_explained=0)
    assert len(plan.passed_over) == 2
    assert [plan.reason_for(queue.index.lines.of_pod[key]).text for key in keys[1:]] == [
        'it asks for 3 gpu, and share "root" uses 8 of 8',
        'it asks for 9 gpu, and share "a" can never hold more than 8',
    ]
