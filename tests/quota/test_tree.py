"""Kueue's arithmetic, and the reports built on it."""

import math
from fractions import Fraction

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import I915, NVIDIA, claim, device_class, mig_card, node, policy, request, resource_slice
from tests.support.offline import NOW, context_of
from webhook.kinds.reading import PolicyError, read_policy
from webhook.policy.fair_share import FairShare
from webhook.queue.reports.shares import share_reports
from webhook.queue.reports.waiting import queue_order


def reports(simulation):
    return {each.name: each for each in share_reports(simulation.context, NOW)}


def worked_example(**b):
    simulation = Simulation([cohort(), team("a", 8), team("b", 8, weight=2, **b), team("c", 16, lendingLimit=4)])
    for name in "ab":
        simulation.start(name, 9)
        simulation.submit(name, 2)
    return simulation


def test_the_lower_share_with_the_pod_added_takes_the_last_two():
    simulation = worked_example()
    assert [each.share for each in queue_order(simulation.context, NOW)] == ["b", "a"]
    simulation.settle()
    assert simulation.gpus("a", "b") == [9, 11]
    found = reports(simulation)
    assert (found["root"].quotas["gpu"].max_usable, found["a"].share, found["b"].share) == (20, 50, 75)
    assert found["c"].quotas["gpu"].max_usable == 32


def test_a_borrowing_limit_hands_them_to_the_other():
    simulation = worked_example(borrowingLimit=2)
    first, second = queue_order(simulation.context, NOW)
    assert (first.share, second.reason) == ("a", 'it asks for 2 gpu, and share "b" uses 9 of 10')
    simulation.settle()
    assert simulation.gpus("a", "b") == [11, 9]
    assert reports(simulation)["a"].share == 150


def test_what_a_share_keeps_is_free_for_it_alone():
    simulation = Simulation([cohort(), team("a"), team("c", 16, lendingLimit=4)])
    simulation.submit("a", times=6)
    simulation.settle()
    simulation.submit("c", times=16)
    simulation.settle()
    assert simulation.gpus("a", "c") == [4, 12]
    assert reports(simulation)["root"].quotas["gpu"].usage == 4


SHARES = {
    "within its quota": ({"nominal": 4}, 0),
    "unrounded": ({"nominal": 1, "weight": 3}, Fraction(1000, 7)),
    "a fractional weight": ({"weight": 0.5}, Fraction(4000, 3)),
    "a borrower of weight 0": ({"weight": 0}, math.inf),
    "weight 0 within its quota": ({"weight": 0, "nominal": 4}, 0),
}


@pytest.mark.parametrize(("spec", "value"), SHARES.values(), ids=list(SHARES))
def test_the_share_value(spec, value):
    simulation = Simulation([cohort(nominal=6), team("a", **spec)])
    simulation.start("a", 4)
    assert (reports(simulation)["a"].share, reports(simulation)["root"].share) == (value, 0)


def test_borrowers_of_weight_zero_go_last_and_compare_unweighted():
    simulation = Simulation([cohort(nominal=10), team("a", weight=0), team("b", weight=0), team("c")])
    for name, times in (("a", 9), ("b", 9), ("c", 4)):
        simulation.submit(name, times=times)
    simulation.settle()
    assert simulation.gpus("a", "b", "c") == [3, 3, 4]


def test_the_dominant_resource_sets_the_share():
    quotas = [
        {"name": "intel", "nominal": 10, "devices": {"resources": [I915]}},
        {"name": "amd", "nominal": 2, "devices": {"resources": ["amd.com/gpu"]}},
    ]
    simulation = Simulation([cohort(quotas=quotas), team("a", quotas=[])])
    simulation.start("a", containers=[{"name": "main", "resources": {"limits": {I915: 2, "amd.com/gpu": 1}}}])
    found = reports(simulation)["a"]
    assert (found.share, found.quotas["intel"].usage, found.quotas["amd"].usage) == (500, 2, 1)


def test_departments_are_weighed_before_their_teams():
    tree = [cohort(nominal=12), cohort("x", parent="root"), team("a", parent="x"), team("b", parent="x"), team("c")]
    simulation = Simulation(tree)
    for name in "abc":
        simulation.submit(name, times=12)
    simulation.settle()
    assert simulation.gpus("a", "b", "c") == [3, 3, 6]
    levels = [(each.name, each.depth) for each in reports(simulation).values()]
    assert levels == [("root", 0), ("c", 1), ("x", 1), ("a", 2), ("b", 2)]


def test_usage_is_in_cards_and_a_shared_claim_counts_once():
    partitions, counters = mig_card("card")
    half = claim(request(where=f'device.attributes["{NVIDIA}"].profile == "3g.20gb"'), namespace="a")
    hardware = [node(), device_class(), resource_slice("node", partitions, counters=counters), half]
    simulation = Simulation([cohort(nominal=0.5), team("a")], hardware)
    simulation.submit("a", 0, claims=["claim"], times=3)
    simulation.step(bind=False)
    assert len(simulation.released) == 3
    for key in simulation.released:
        assert reports(simulation)["a"].quotas["gpu"].usage == Fraction(1, 2)
        simulation.delete(key)
    assert reports(simulation)["a"].quotas["gpu"].usage == 0


PROBLEMS = {
    "a missing parent": ([cohort(nominal=1), team("a", parent="rot")], "MissingParent", 'did you mean "root"?'),
    "a cycle above it": ([cohort(parent="x"), cohort("x", parent="root"), team("a")], "Cycle", "root -> x -> root"),
    "its own parent": ([team("a", 1, parent="a")], "Cycle", "a -> a"),
    "no quota anywhere": ([cohort(quotas=[]), team("a", quotas=[])], "NoQuota", 'under "root"'),
    "too deep": (
        [team("a", parent="n0"), *(cohort(f"n{i}", parent=f"n{i + 1}") for i in range(40)), cohort("n40", 1)],
        "TooDeep",
        "32 levels",
    ),
}


@pytest.mark.parametrize(("tree", "reason", "text"), PROBLEMS.values(), ids=list(PROBLEMS))
def test_a_tree_that_never_was_valid_is_reported_and_keeps_its_pods(tree, reason, text):
    simulation = Simulation(tree)
    simulation.submit("a", 8)
    problem = reports(simulation)["a"].problem
    assert problem.reason == reason
    assert text in problem.message
    assert simulation.plan().starts == []
    assert text in queue_order(simulation.context, NOW)[0].reason


def test_it_releases_what_fits_its_own_quota():
    simulation = Simulation([team("a", 4, parent="gone")])
    simulation.submit("a", 2, times=3)
    simulation.settle()
    assert len(simulation.released) == 2


LEAVES = {
    "the first by name": ([team("y", match={"namespaces": ["a"]}), team("x", match={"namespaces": ["*"]})], "x"),
    "one with a match before one without": ([team("all", match=None), team("z", match={"namespaces": ["a"]})], "z"),
    "an enforced one first": ([team("a", mode="Warn"), team("all", match=None)], "all"),
    "one for the pod's devices": ([team("a", devices={"resources": ["amd.com/gpu"]}), team("z", match=None)], "z"),
    "a failing condition last": ([team("a", match={"condition": "object.nothing"}), team("z", match=None)], "z"),
}


@pytest.mark.parametrize(("leaves", "chosen"), LEAVES.values(), ids=list(LEAVES))
def test_a_pod_that_matches_several_leaves_goes_to_one(leaves, chosen):
    simulation = Simulation([cohort(nominal=4, devices={"resources": [I915]}), *leaves])
    simulation.submit("a")
    assert [each.share for each in queue_order(simulation.context, NOW)] == [chosen]


INVALID = {
    "a vanishing weight": ({"weight": "1n"}, "spec.weight: must be 0, or more than"),
    "a negative weight": ({"weight": -1}, "spec.weight: must not be negative"),
    "one name twice": ({"quotas": [{"name": "gpu"}] * 2}, 'spec.quotas[1].name: "gpu" is given twice'),
    "the user": ({"match": {"condition": "request.userInfo.username == 'x'"}}, "spec.match.condition: may read only"),
    "the user by index": ({"exclude": [{"condition": "has(request['userInfo'].uid)"}]}, "spec.exclude[0].condition"),
}


@pytest.mark.parametrize(("spec", "message"), INVALID.values(), ids=list(INVALID))
def test_an_invalid_share_is_refused(spec, message):
    with pytest.raises(PolicyError) as raised:
        read_policy(policy("FairShare", **spec))
    assert message in str(raised.value)


def test_a_condition_may_read_the_namespace():
    assert context_of([team("a", match={"condition": "request.namespace == 'request'"})]).policies.of(FairShare)
