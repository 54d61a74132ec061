"""Random small clusters: `fit` must find just what an exhaustive search finds first. SEEDS=20000 runs more."""

import os
from collections import Counter

import pytest

from tests.allocator.judging import judge, only_on_1_34
from tests.allocator.reference import Reference
from tests.allocator.scenarios import Scenario
from webhook.cluster.state import ClusterState

SEEDS = int(os.environ.get("SEEDS", "800"))
PARTS = 4


def expected_verdict(scenario, outcomes):
    if "error" in outcomes.values():
        return "error"
    if any(type(found) is list for found in outcomes.values()):
        return "fits"
    # With the devices that a selector fails on in use, the scheduler would pass them over.
    empty = Reference(scenario.objects, scenario.pod, empty=True).outcomes().values()
    return "busy" if any(type(found) is list for found in empty) else "either" if "error" in empty else "never"


def check(seed):
    scenario = Scenario(seed)
    cluster, reference = ClusterState.of(scenario.objects), Reference(scenario.objects, scenario.pod)
    result, devices = judge(scenario.pod, cluster)
    reasons = result.reasons(True)
    assert bool(reasons) == (result.verdict != "fits"), seed
    if result.verdict == "fits":
        assert reference.verify(result.node, devices) is None, seed
    if scenario.is_unsettled(result):
        return "unknown"
    outcomes = reference.outcomes()
    expected = expected_verdict(scenario, outcomes)
    if only_on_1_34(result):
        assert expected in ("never", "either", "error"), seed
        return "only on 1.34"
    assert result.verdict in (("busy", "never") if expected == "either" else (expected,)), (seed, reasons)
    for node, first in outcomes.items():
        alone, devices = judge(scenario.pod, cluster, among=cluster.nodes.named([node]))
        if only_on_1_34(alone):
            assert type(first) is not list, (seed, node)
        elif not scenario.is_unsettled(alone):
            assert {"fits": devices, "error": "error"}.get(alone.verdict) == first, (seed, node)
    return result.verdict


@pytest.mark.parametrize("part", range(PARTS))
def test_verdicts_and_devices_equal_those_of_an_exhaustive_search(part):
    verdicts = Counter(map(check, range(part, SEEDS, PARTS)))
    assert verdicts.keys() == {"fits", "busy", "never", "error", "unknown", "only on 1.34"}


def test_the_verifier_rejects_a_device_too_few_or_too_many():
    rejected = 0
    for scenario in map(Scenario, range(60)):
        result, devices = judge(scenario.pod, ClusterState.of(scenario.objects))
        for wrong in (devices[1:], devices + devices[:1]) if devices else ():
            assert Reference(scenario.objects, scenario.pod).verify(result.node, wrong)
            rejected += 1
    assert rejected > 20
