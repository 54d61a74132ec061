"""A Reservation holds nodes that its owner's group can use together, or says that it cannot."""

import json

import pytest

from tests.rules.reservation.nightly import OWNER, at, guard, nightly, report, running, whole_pool
from tests.rules.reservation.racks import BLOCK, ONE_BLOCK, ONE_RACK, RACK, Leader, placement, racked
from tests.support.builders import container, device_class, gpus, namespace, node, pod, resource_slice
from tests.support.offline import NOW, check, context_of, gpuwarden, write
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE
from webhook.conflicts.reservation_risks import reservation_reports
from webhook.conflicts.reservation_warnings import review_placement
from webhook.kinds.reading import PolicyError, read_policy
from webhook.model.pods.pod import GUARD_KEY

TWO_RACKS = racked("a0 a1 b0 b1")
ONE_BUSY_IN_EACH = [*TWO_RACKS, running("a1", 8), running("b1", 4)]


def pair(*levels, **spec):
    return nightly(**{"pods": 2, "keepTogether": list(levels)} | spec)


def held(policies, cluster, minutes=0):
    return [" ".join(found.nodes) for found in reservation_reports(context_of(policies, cluster), at(minutes))]


def until(on, minutes):
    return running(on, 8, since=0, activeDeadlineSeconds=60 * minutes)


CHOICES = {
    "no levels": (pair(), ONE_BUSY_IN_EACH, "a0 b0"),
    "the emptiest rack": (pair(ONE_RACK), ONE_BUSY_IN_EACH, "b0 b1"),
    "the rack whose last node is free first": (
        pair(ONE_RACK),
        [*TWO_RACKS, until("a1", 50), until("b0", 20), until("b1", 20)],
        "b0 b1",
    ),
    "a busy rack with room beats a free one without": (pair(ONE_RACK), [*racked("a0 b0 b1"), running("b0")], "b0 b1"),
    "fewer nodes": (pair(ONE_RACK), [*racked("a0 a1"), *racked("b0", 16)], "b0"),
    "but not if they are late": (pair(ONE_RACK), [*racked("a0 a1"), *racked("b0", 16), running("b0")], "a0 a1"),
    "a required label is needed": (pair(ONE_RACK), racked("x0 x1"), ""),
    "the largest rack, if none has room": (pair(ONE_RACK, pods=3), racked("a0 b0 b1 x0 x1 x2"), "b0 b1"),
    "a rack that a daemon leaves too small": (
        pair(ONE_RACK, perPod={"devices": 8, "cpu": 16}),
        [*TWO_RACKS, pod(container(limits={"cpu": "20"}), namespace="kube-system", nodeName="a0")],
        "b0 b1",
    ),
    "many pods on a node": (pair(ONE_RACK, pods=150, perPod={"devices": 1}), racked("a0 b0 b1", 100), "b0 b1"),
    "DRA": (
        pair(ONE_RACK),
        [device_class(), *racked("a0 b0 b1", 0), *(resource_slice(name, gpus(8)) for name in ("a0", "b0", "b1"))],
        "b0 b1",
    ),
    "racks of one name in two blocks are two racks": (
        pair(ONE_RACK, BLOCK),
        [*racked("a0", block="1"), *racked("a1", block="2"), *racked("b0 b1")],
        "b0 b1",
    ),
    "one preferred rack": (pair(RACK), racked("a0 b0 b1"), "b0 b1"),
    "as few preferred racks as possible": (pair(RACK, pods=4), racked("a0 b0 c0 c1 d0 d1"), "c0 c1 d0 d1"),
    "a preference yields to starting on time": (pair(RACK), ONE_BUSY_IN_EACH, "a0 b0"),
    "but is worth a wait until the start": (pair(RACK), [*racked("a0 b0 b1"), until("b1", 30)], "b0 b1"),
    "nodes without a preferred label are not together": (pair(RACK, pods=3), racked("x0 x1 x2 y0 y1"), "x0 y0 y1"),
    "a wider label that no node has hides no rack": (pair(RACK, BLOCK), racked("a0 b0 b1"), "b0 b1"),
    "the block with a whole rack": (
        pair(RACK, ONE_BLOCK),
        [*racked("a0 b0", block="1"), *racked("c0 d0 d1", block="2"), *racked("e0 e1")],
        "d0 d1",
    ),
    "two racks of one block": (
        pair(RACK, ONE_BLOCK, pods=3),
        [*racked("a0 a1", block="1"), *racked("b0 b1 c0", block="2")],
        "b0 b1 c0",
    ),
}


@pytest.mark.parametrize(("reservation", "cluster", "nodes"), CHOICES.values(), ids=list(CHOICES))
def test_choice(reservation, cluster, nodes):
    assert held([reservation], cluster) == [nodes]


TOGETHER, APART = "b0 b1", "a0 b0"
IN_OWNER, IN_OTHER = {"namespaces": [OWNER]}, {"namespaces": ["other"]}
TRAINING, SERVING = ({"selector": {"matchLabels": {"job": job}}} for job in ("training", "serving"))
NO_LEVELS = {"name": "first"}
DEFAULTS = {
    "from the Placement": ({}, [placement(ONE_RACK)], TOGETHER),
    "an empty list opts out": ({"keepTogether": []}, [placement(ONE_RACK)], APART),
    "its own levels win": ({"keepTogether": [RACK]}, [placement(ONE_RACK)], APART),
    "a Placement for others": ({}, [placement(ONE_RACK, match=IN_OTHER)], APART),
    "one that excludes the owner": ({}, [placement(ONE_RACK, exclude=[IN_OWNER])], APART),
    "but not at the start": ({}, [placement(ONE_RACK, exclude=[IN_OWNER | {"until": at(30).isoformat()}])], TOGETHER),
    "one that excludes some of its pods": ({}, [placement(ONE_RACK, exclude=[SERVING])], TOGETHER),
    "one that is not enforced": ({}, [placement(ONE_RACK, mode="Warn")], APART),
    "one for other devices": ({}, [placement(ONE_RACK, devices={"resources": ["amd.com/gpu"]})], APART),
    "one for other nodes": ({}, [placement(ONE_RACK, devices={"nodeSelector": {"matchLabels": {"a": "b"}}})], APART),
    "one for pods that the owner's are not": (
        {"for": IN_OWNER | TRAINING},
        [placement(ONE_RACK, match=SERVING)],
        APART,
    ),
    "the first by name hides the next": ({}, [placement(**NO_LEVELS), placement(ONE_RACK)], APART),
    "unless it is for some pods only": ({}, [placement(**NO_LEVELS, match=TRAINING), placement(ONE_RACK)], TOGETHER),
    "or has a condition": (
        {},
        [placement(**NO_LEVELS, match={"condition": 'object.metadata.name == "a"'}), placement(ONE_RACK)],
        TOGETHER,
    ),
    "it hides it if those are the owner's": (
        {"for": IN_OWNER | TRAINING},
        [placement(**NO_LEVELS, match=TRAINING), placement(ONE_RACK)],
        APART,
    ),
    "the strictest of two namespaces": (
        {"for": {"namespaces": [OWNER, "other"]}},
        [placement(RACK, name="first", match=IN_OWNER), placement(ONE_RACK, match=IN_OTHER)],
        TOGETHER,
    ),
    "a namespace found by its labels": (
        {"for": {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}},
        [placement(ONE_RACK, match=IN_OTHER)],
        TOGETHER,
    ),
    "namespaces that do not exist yet": ({"for": {"namespaces": ["new-*"]}}, [placement(ONE_RACK)], TOGETHER),
}


@pytest.mark.parametrize(("spec", "placements", "nodes"), DEFAULTS.values(), ids=list(DEFAULTS))
def test_the_default_comes_from_the_owners_placements(spec, placements, nodes):
    cluster = [*ONE_BUSY_IN_EACH, namespace("other", {"tier": "gold"})]
    assert held([nightly(pods=2, **spec), *placements], cluster) == [nodes]


def test_one_placements_preference_is_not_made_a_requirement_by_another():
    placements = [placement(ONE_BLOCK, name="first", match=IN_OWNER), placement(RACK, match=IN_OTHER)]
    reservation = nightly(pods=3, **{"for": {"namespaces": [OWNER, "other"]}})
    cluster = [*racked("a0 a1", block="1"), *racked("b0 c0 d0 d1", block="2")]
    assert held([reservation, *placements], cluster) == ["b0 d0 d1"]


@pytest.mark.parametrize(("reservation", "nodes"), [(nightly(), "x0"), (whole_pool(**{"for": IN_OWNER}), "x0 x1")])
def test_one_pod_and_nodes_all_take_no_default(reservation, nodes):
    assert held([reservation, placement(ONE_RACK)], racked("x0 x1")) == [nodes]


@pytest.mark.parametrize(
    ("reservation", "problem"),
    [(whole_pool(keepTogether=[RACK]), "together with `nodes: All`"), (pair(RACK, ONE_RACK), '"rack" is given twice')],
)
def test_levels_that_make_no_sense_are_refused(reservation, problem):
    with pytest.raises(PolicyError, match=problem):
        read_policy(reservation)


def member(on, size=2, pinned=True):
    """A pod of the owner's group, as the queue releases it."""
    pin = {"nodeSelector": {"rack": on[0]}} if pinned else {}
    return running(on, 8, -5, namespace=OWNER, labels={GROUP_LABEL: "run", GROUP_SIZE: str(size)}, **pin)


LONE = running("b0", 8, -5, namespace=OWNER)
HELD_IN_A = [guard("a0"), guard("a1")]
BOUND_PODS = {
    "a new hold joins the owner's pod": ([*TWO_RACKS, LONE, running("b1")], "b0 b1"),
    "unless its rack is too small": ([*racked("a0 a1 b0"), LONE], "a0 a1"),
    "a lone pod does not draw a hold away": ([*TWO_RACKS, *HELD_IN_A, LONE], "a0 a1"),
    "a group that must stay in its rack does": ([*TWO_RACKS, *HELD_IN_A, member("b0")], "b0 b1"),
    "also if that rack is too small": ([*racked("a0 a1 b0"), *HELD_IN_A, member("b0")], "b0"),
    "but not one that may spread": ([*TWO_RACKS, *HELD_IN_A, member("b0", pinned=False)], "a0 a1"),
    "or one that is only a part of the run": ([*TWO_RACKS, *HELD_IN_A, member("b0", size=1)], "a0 a1"),
    "a hold does not leave a pod that runs on it": ([*racked("a0 a1 b0"), guard("b0"), LONE], "b0"),
}


@pytest.mark.parametrize(("cluster", "nodes"), BOUND_PODS.values(), ids=list(BOUND_PODS))
def test_pods_of_the_owner_that_are_bound(cluster, nodes):
    assert held([pair(ONE_RACK)], cluster) == [nodes]


def guards_of(reservation, names):
    return [guard(name, reservation) for name in names.split()]


FIRST, SECOND = pair(ONE_RACK, name="first"), pair(ONE_RACK, name="second")
OVERLAPS = {
    "a rack for each": (FIRST, SECOND, TWO_RACKS, ["a0 a1", "b0 b1"]),
    "one rack for both": (FIRST, SECOND, racked("a0 a1 a2 a3"), ["a0 a1", "a2 a3"]),
    "the only large rack is left to the later hold": (
        FIRST,
        pair(ONE_RACK, name="second", pods=3),
        racked("a0 a1 a2 b0 b1"),
        ["b0 b1", "a0 a1 a2"],
    ),
    "a hold without levels spares it too": (nightly("first"), SECOND, racked("a0 a1 b0 c0"), ["b0", "a0 a1"]),
    "and spares the replacement that saves it a move": (
        nightly("first"),
        SECOND,
        [*racked("a0 a1 b0 b1"), *guards_of(SECOND, "a1")],
        ["b0", "a0 a1"],
    ),
    "but no hold moves for a later one": (
        FIRST,
        nightly("second", nodeSelector={"matchLabels": {"rack": "a"}}),
        [*TWO_RACKS, *guards_of(FIRST, "a0")],
        ["a0 a1", ""],
    ),
}


@pytest.mark.parametrize(("first", "second", "cluster", "nodes"), OVERLAPS.values(), ids=list(OVERLAPS))
def test_overlapping_reservations(first, second, cluster, nodes):
    assert held([first, second], cluster) == nodes


@pytest.fixture(params=[False, True], ids=["one leader", "a new leader each round"])
def holding(request):
    """Start a hold on a0 and a1."""

    def start(names, level=ONE_RACK):
        leader = Leader([pair(level)], racked(names), forgets=request.param)
        assert leader.reconcile() == ("a0 a1", [])
        return leader

    return start


FAULTS = {
    "not ready": racked("a1", ready=False)[0],
    "its label is gone": node("a1", gpus=8),
    "its label has changed": node("a1", gpus=8, labels={"rack": "z"}),
}
AFTER_GRACE = {
    "replaced in its rack": ("a0 a1 a2 b0 b1", ("a0 a2", [])),
    "moved whole": ("a0 a1 b0 b1", ("b0 b1", [])),
    "kept if no rack has room": ("a0 a1 b0", ("a0", ["NotEnoughNodes"])),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=list(FAULTS))
@pytest.mark.parametrize(("names", "outcome"), AFTER_GRACE.values(), ids=list(AFTER_GRACE))
def test_a_node_that_fails_is_given_its_grace_and_then(holding, fault, names, outcome):
    leader = holding(names)
    leader.apply(fault)
    assert [leader.reconcile(minutes) for minutes in (1, 5)] == [("a0 a1", ["NodeUnavailable"])] * 2
    assert [leader.reconcile(minutes) for minutes in (6, 7)] == [outcome] * 2


def test_a_hold_that_has_moved_does_not_move_back(holding):
    leader = holding("a0 a1 b0 b1")
    leader.remove("Node", "a1")
    assert leader.reconcile(1) == ("b0 b1", [])
    leader.apply(*racked("a1"), running("b0"))
    assert leader.reconcile(2) == ("b0 b1", ["OutsidersRemain"])


def test_a_move_that_is_half_done_is_finished(holding):
    leader = holding("a0 a1 b0 b1 c0 c1")
    leader.remove("Node", "a1")
    assert leader.reconcile(1, deletes=False) == ("b0 b1", [])
    leader.remove("Pod", "gpuwarden/guard-b1")
    leader.apply(running("b1"))  # A fresh choice would now be rack c.
    assert leader.reconcile(2) == ("b0 b1", ["OutsidersRemain"])


def test_a_hold_stays_while_all_its_nodes_lack_the_label(holding):
    leader = holding("a0 a1 b0 b1")
    leader.apply(node("a0", gpus=8), node("a1", gpus=8))
    assert leader.reconcile(1) == ("a0 a1", ["NodeUnavailable"])
    leader.apply(*racked("a0 a1"))
    assert leader.reconcile(10) == ("a0 a1", [])


def test_a_hold_stays_when_its_rack_is_renamed(holding):
    leader = holding("a0 a1 b0 b1")
    leader.apply(*(node(name, gpus=8, labels={"rack": "z"}) for name in ("a0", "a1")))
    assert [leader.reconcile(minutes) for minutes in (1, 10)] == [("a0 a1", [])] * 2


@pytest.mark.parametrize(("spare", "nodes"), [("a2", "a0 a2"), ("", "a0 b0")])
def test_a_preferred_level_picks_the_replacement_but_moves_no_hold(holding, spare, nodes):
    leader = holding(f"a0 a1 b0 b1 {spare}", RACK)
    leader.remove("Node", "a1")
    leader.apply(*([until(spare, 30)] if spare else []))
    assert leader.reconcile(1) == (nodes, [])


@pytest.mark.parametrize("domain", [(), (("block", "1"),)], ids=["from before domains were stored", "of another key"])
def test_a_hold_that_a_new_requirement_rules_out_gathers_at_once(domain):
    guards = [guard(name, domain=domain) for name in ("a0", "b0")]
    assert ("domain" in json.loads(guards[0]["metadata"]["annotations"][GUARD_KEY])) == bool(domain)
    found = report(pair(ONE_RACK), [*racked("a0 b0 b1 c0 c1", block="1"), *guards])
    assert (found.nodes, found.risks) == (("b0", "b1"), ())


ROOM = "ready, matching nodes that no other reservation needs have room for 1 of 2 pods"
SHORTFALLS = {
    "long before the hold": (
        [nightly(pods=2), placement(ONE_RACK)],
        racked("a0 b0"),
        -300,
        f'keepTogether of Placement "placement" requires one value of rack: in rack=a, {ROOM}, '
        "and no other value has room for all",
    ),
    "no node has the label": (
        [pair(ONE_RACK)],
        racked("x0 x1"),
        -300,
        "keepTogether requires one value of rack, and no node that is labelled so is ready, matching, large enough "
        "and not otherwise reserved",
    ),
    "the group has begun": (
        [pair(ONE_RACK)],
        [*racked("a0 a1 b0"), member("b0")],
        0,
        f"keepTogether requires one value of rack: in rack=b, {ROOM}, and the owner's pods already run there",
    ),
}


@pytest.mark.parametrize(("policies", "cluster", "minutes", "message"), SHORTFALLS.values(), ids=list(SHORTFALLS))
def test_a_shortfall_says_which_rule_causes_it(policies, cluster, minutes, message):
    (found,) = reservation_reports(context_of(policies, cluster), at(minutes))
    assert [(risk.reason, risk.message) for risk in found.risks] == [("NotEnoughNodes", message)]


AT_APPLY = {
    "a rack has room": (nightly(pods=2), [], "a0 a1", []),
    "none has": (nightly(pods=2), [], "a0 b0", ["not-enough-nodes"]),
    "it opts out": (pair(), [], "a0 b0", []),
    "it only prefers one": (pair(RACK), [], "a0 b0", []),
    "another needs the only rack": (nightly(pods=2), [SECOND], "a0 a1 b0 c0", ["double-booked"]),
}


@pytest.mark.parametrize(("applied", "others", "names", "codes"), AT_APPLY.values(), ids=list(AT_APPLY))
def test_warnings_at_apply(applied, others, names, codes):
    result = check([placement(ONE_RACK), *others], applied, cluster=racked(names))
    assert [finding.code for finding in result.decision.notices] == codes


PLACEMENTS_AT_APPLY = {
    "it leaves a Reservation no rack": (nightly(pods=2), placement(ONE_RACK), ["not-enough-nodes"]),
    "it only prefers one": (nightly(pods=2), placement(RACK), []),
    "the Reservation has its own levels": (pair(), placement(ONE_RACK), []),
    "the Reservation was short before": (nightly(pods=3), placement(ONE_RACK), []),
}


@pytest.mark.parametrize(("stored", "applied", "codes"), PLACEMENTS_AT_APPLY.values(), ids=list(PLACEMENTS_AT_APPLY))
def test_warnings_for_a_placement_that_comes_second(stored, applied, codes):
    context = context_of([stored, placement()], racked("a0 b0"))
    assert [finding.code for finding in review_placement(read_policy(applied), context, NOW, None)] == codes


def test_check_and_status_tell_of_a_shortfall(tmp_path):
    reservation = write(tmp_path / "reservation.yaml", nightly(pods=2))
    policies = write(tmp_path / "placement.yaml", placement(ONE_RACK))
    scene = "-p", policies, "-c", write(tmp_path / "cluster.yaml", *racked("a0 b0")), "--now", NOW.isoformat()
    assert "[not-enough-nodes] keepTogether of Placement" in " ".join(
        gpuwarden("check", *scene, reservation).output.split()
    )
    (status,) = json.loads(gpuwarden("status", *scene, "-p", reservation, "-o", "json").stdout)["reservations"]
    assert (status["nodes"], ["in rack=a" in problem for problem in status["problems"]]) == (["a0"], [True])
