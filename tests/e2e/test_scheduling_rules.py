"""Volumes, pod affinity, spread and host ports, judged by `fit` and by a live kube-scheduler.

SCENARIOS=100 FIRST_SEED=1000 pytest -s tests/e2e/test_scheduling_rules.py
With RECORD=1, the outcome replaces what tests/allocator/test_recorded_rules.py replays.
"""

import os

from tests.allocator.rule_replay import disagreements, save
from tests.allocator.rule_scenarios import RuleScenario
from tests.support.scheduler_oracle import scheduler_oracle

SCENARIOS = int(os.environ.get("SCENARIOS", "2"))
FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))


def test_fit_finds_the_nodes_that_the_scheduler_finds(kube_bin):
    with scheduler_oracle() as oracle:
        records = [oracle.record(RuleScenario(seed)) for seed in range(FIRST_SEED, FIRST_SEED + SCENARIOS)]
    if os.environ.get("RECORD"):
        save(records)
    tries = [step for record in records for step in record["steps"] if "pod" in step]
    print(f"{len(tries)} pods, of which {sum(bool(step['feasible']) for step in tries)} had a node")
    assert [difference for record in records for difference in disagreements(record)] == []
    assert {bool(step["feasible"]) for step in tries} == {True, False}
