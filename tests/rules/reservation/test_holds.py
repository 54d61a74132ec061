"""Which nodes are held, for how long, and what is reported about it."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.reservation.nightly import (
    MONITOR,
    OWNER,
    at,
    guard,
    marked,
    nightly,
    nodes,
    report,
    running,
    whole_pool,
)
from tests.support.builders import (
    allocated,
    claim,
    container,
    device_class,
    gpus,
    mig_card,
    namespace,
    node,
    pod,
    request,
    resource_slice,
)
from tests.support.offline import NOW, context_of
from webhook.conflicts.reservation_risks import reservation_reports
from webhook.rules.reservation.holds import nodes_closed_to
from webhook.rules.reservation.node_capacity import NodeCandidate
from webhook.rules.reservation.node_ranking import fewest
from webhook.rules.reservation.record import RECORD_KEY, HoldRecord, record_text

CPU_HOG = container(limits={"cpu": "20"})
NEEDS_CPU = {"perPod": {"devices": 8, "cpu": 16}}
PARTITIONS, COUNTERS = mig_card("card")
MIG = [device_class(), node("a"), resource_slice("a", PARTITIONS, counters=COUNTERS)]
SMALLEST = {"selector": 'device.attributes["gpu.nvidia.com"].profile == "1g.5gb"'}

DRA = [device_class(), *nodes("ab", 0), resource_slice("a", gpus(8)), resource_slice("b", gpus(8))]
ALL_OF_A = [each["name"] for each in gpus(8)]
WATCHING_A = allocated(claim(request(count="All", adminAccess=True)), "a", *ALL_OF_A, adminAccess=True)


def of_a_daemon(obj, api_version="apps/v1", **metadata):
    owner = {"apiVersion": api_version, "kind": "DaemonSet", "name": "agent", "controller": True}
    obj["metadata"] |= {"ownerReferences": [owner], **metadata}
    return obj


def hog(on, **fields):
    return pod(CPU_HOG, name=f"hog-{on}", nodeName=on, **fields)


CHOICES = {
    "names break ties": ({"pods": 2}, nodes("cba"), "ab"),
    "pods share a node that has room": ({"pods": 2, "perPod": {"devices": 4}}, nodes(), "a"),
    "one large node beats two that are free": ({"pods": 2}, [*nodes("ab"), *nodes("c", 16), running("c")], "c"),
    "pods are not split": ({}, nodes("ab", 4), ""),
    "free now beats busy": ({}, [*nodes("ab"), running("a")], "b"),
    "the earliest deadline wins": (
        {},
        [*nodes(), running("a"), running("b", activeDeadlineSeconds=9000), running("c", 8, activeDeadlineSeconds=2000)],
        "c",
    ),
    "with no deadlines, the emptiest wins": ({}, [*nodes("ab"), running("a", 5), running("b", 2)], "b"),
    "a finished pod is gone": ({}, [*nodes("ab"), running("a", phase="Succeeded")], "a"),
    "the selector": ({"nodeSelector": {"matchLabels": {"p": "t"}}}, [*nodes("a"), *nodes("b", labels={"p": "t"})], "b"),
    "not ready, or cordoned": ({}, [*nodes("a", ready=False), *nodes("b", unschedulable=True), *nodes("c")], "c"),
    "a taint that says whom it is for": ({}, nodes("a", taints=[{"key": "gpu", "effect": "NoSchedule"}]), "a"),
    "too little memory": ({"perPod": {"memory": "200Gi"}}, [*nodes("a"), *nodes("b", memory="256Gi")], "b"),
    "CPU limits the pods on a node": ({"pods": 3, "perPod": {"cpu": 16}}, nodes(), "ab"),
    "CPU in use": (NEEDS_CPU, [*nodes("ab"), hog("a")], "b"),
    "a daemon's CPU is never free": (NEEDS_CPU, [*nodes("a"), of_a_daemon(hog("a"))], ""),
    "unless it is leaving": (NEEDS_CPU, [*nodes("a"), of_a_daemon(hog("a"), deletionTimestamp=NOW.isoformat())], "a"),
    "or no controller would check its owner": (NEEDS_CPU, [*nodes("a"), of_a_daemon(hog("a"), "apps/v9")], "a"),
    "DRA": ({}, [device_class(), *nodes("ab", 0), resource_slice("a", gpus(4)), resource_slice("b", gpus(8))], "b"),
    "a claim in use, with no pod": ({}, [*DRA, allocated(claim(), "a", "gpu-0")], "b"),
    "admin access takes no room": ({}, [*DRA, WATCHING_A, of_a_daemon(pod(claims=["claim"], nodeName="a"))], "a"),
    "nor does monitoring": ({}, [*nodes("a"), of_a_daemon(pod(MONITOR, nodeName="a"))], "a"),
    "only the policy's devices": (
        {"devices": {"resources": ["amd.com/gpu"]}},
        [*nodes("a"), *nodes("b", resource="amd.com/gpu")],
        "b",
    ),
    "a card that can be split is one device": ({"perPod": {"devices": 2}}, MIG, ""),
    "unless the policy is about its parts": ({"perPod": {"devices": 7}, "devices": SMALLEST}, MIG, "a"),
    "a held node is kept, though another is free": ({}, [*nodes("a"), marked("b"), running("b")], "b"),
    "so is one with a guard": ({}, [*nodes("ab"), guard("b"), running("b")], "b"),
    "but not one that a tenant guards": ({}, [*nodes("ab"), guard("b", namespace="team-a")], "a"),
    "a failed one is given time": ({"pods": 2}, [*nodes("ab"), marked("c"), marked("d", ready=False)], "cd"),
    "and then replaced": (
        {"pods": 2},
        [*nodes("abc"), *nodes("d", ready=False), guard("c"), guard("d", unavailable_since=at(-5))],
        "ac",
    ),
    "one that an edit rules out goes at once": (
        {"perPod": {"devices": 9}},
        [*nodes("a"), *nodes("b", 9), guard("a")],
        "b",
    ),
    "a surplus one is let go": ({}, [marked("a"), marked("b"), running("a")], "b"),
    "what there is, when it is not enough": ({"pods": 5}, nodes(), "abc"),
}


@pytest.mark.parametrize(("spec", "cluster", "held"), CHOICES.values(), ids=list(CHOICES))
def test_choice(spec, cluster, held):
    assert report(nightly(**spec), cluster).nodes == tuple(held)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 9)), max_size=7), st.integers(1, 20))
def test_the_choice_is_the_best_of_the_smallest_sets(sizes_and_waits, pods):
    offers = sorted(
        NodeCandidate(at(wait), True, 0, str(name), size) for name, (size, wait) in enumerate(sizes_and_waits)
    )
    sets = (each for count in range(len(offers) + 1) for each in combinations(offers, count))
    best = next((each for each in sets if sum(offer.pods for offer in each) >= pods), offers)
    assert sorted(fewest(offers, pods)) == list(best)


ONLY_A = {"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "a"}}}
RIVALS = {
    "each gets its own": ({}, {}, nodes(), ["a", "b"]),
    "the earlier hold comes first": ({}, {"leadTime": "3h"}, nodes("a"), ["", "a"]),
    "a held node is not taken away": ({}, {}, [marked("a", "second"), *nodes("b")], ["b", "a"]),
    "the only node of the other is left to it": ({}, ONLY_A, nodes(), ["b", "a"]),
    "even before its hold starts": ({}, ONLY_A | {"leadTime": "1m"}, nodes(), ["b", ""]),
    "but not if they never meet": ({}, ONLY_A | {"schedule": "0 20 * * *"}, nodes(), ["a", ""]),
    "a trial takes nothing from an enforced one": ({"mode": "Warn"}, {}, nodes("a"), ["", "a"]),
}


@pytest.mark.parametrize(("first", "second", "cluster", "held"), RIVALS.values(), ids=list(RIVALS))
def test_two_reservations(first, second, cluster, held):
    context = context_of([nightly("first", **first), nightly("second", **second)], cluster)
    assert [each.nodes for each in reservation_reports(context, NOW)] == list(map(tuple, held))


def run(on="a", gpus=8, since=61, **fields):
    return running(on, gpus, since, namespace=OWNER, **fields)


def test_a_fulfilled_reservation_is_left_its_node_for_the_next_window():
    hourly = nightly("hourly", schedule="@hourly", leadTime="10m", duration="30m", **ONLY_A)
    long = nightly("long", **{"for": {"namespaces": ["other"]}})
    context = context_of([hourly, long], [*nodes(), run(since=-1, phase="Succeeded")])
    found = [[(each.phase, each.nodes) for each in reservation_reports(context, at(minutes))] for minutes in (0, 55)]
    assert found == [[("Fulfilled", ()), ("Holding", ("b",))], [("Holding", ("a",)), ("Holding", ("b",))]]


def recorded(start, where="gpuwarden"):
    own = namespace(where)
    own["metadata"]["annotations"] = {RECORD_KEY: record_text({"nightly": HoldRecord(at(start), ("x", "y"))})}
    return own


PHASES = {
    "before the hold": (-61, [], "Idle"),
    "from the lead time": (-60, [], "Holding"),
    "from the start": (60, [], "Open"),
    "at the end": (120, [], "Idle"),
    "one of two is bound": (70, [run()], "Open"),
    "both are bound": (70, [run(), run("b")], "Fulfilled"),
    "they have finished": (70, [run(phase="Succeeded"), run("b", phase="Failed")], "Fulfilled"),
    "they came early": (0, [run(since=-5), run("b", since=-5)], "Fulfilled"),
    "small pods in the lead time": (70, [run(gpus=1, since=-5), run("b", gpus=1, since=-5)], "Open"),
    "pods left from yesterday": (70, [run(since=-1380), run("b", since=-1380)], "Open"),
    "pods of a later window, in a newer snapshot": (70, [run(since=1501), run("b", since=1501)], "Open"),
    "pods without devices": (70, [run(gpus=0), run("b", gpus=0)], "Open"),
    "someone else's pods": (70, [running("a", 8, 61), running("b", 8, 61)], "Open"),
    "they are gone, but on record": (70, [recorded(60)], "Fulfilled"),
    "yesterday's record": (70, [recorded(60 - 1440)], "Open"),
    "a record on a tenant's namespace": (70, [recorded(60, "team-a")], "Open"),
}


@pytest.mark.parametrize(("minutes", "objects", "phase"), PHASES.values(), ids=list(PHASES))
def test_phase(minutes, objects, phase):
    found = report(nightly(pods=2), [*nodes(), *objects], minutes)
    assert (found.phase, len(found.nodes)) == (phase, 2 if phase in ("Holding", "Open") else 0)


def test_a_running_server_follows_the_clock_and_the_cluster():
    context = context_of([nightly()], [*nodes(), pod(name="outsider", gpus=1)])
    cluster = context.cluster

    def closed(minutes):
        found = nodes_closed_to(cluster.pods["team-a/outsider"], context, at(minutes))
        return [each.name for each in cluster.nodes.nodes_in(found)]

    assert (closed(-61), closed(0)) == ([], ["a"])
    cluster.apply(node("a", gpus=8, ready=False))
    assert closed(0) == ["b"]
    cluster.apply(run("b"))
    assert closed(62) == []
    cluster.remove("Pod", f"{OWNER}/on-b")
    assert (closed(63), closed(1440)) == ([], ["b"])


RISKS = {
    "none": ({}, [], 0, []),
    "too few nodes, long before": ({"pods": 2}, [], -300, ["NotEnoughNodes"]),
    "an outsider with no deadline": ({}, [running("a")], 0, ["OutsidersRemain"]),
    "one that ends in time": ({}, [running("a", activeDeadlineSeconds=5000)], 0, []),
    "its grace period counts": ({}, [running("a", activeDeadlineSeconds=5390)], 0, ["OutsidersRemain"]),
    "one that has overstayed": ({}, [running("a", activeDeadlineSeconds=60)], 61, ["OutsidersRemain"]),
    "the owner's last run": ({}, [run(since=-1380)], 0, ["NoRoom"]),
    "CPU taken by a pod without devices": (NEEDS_CPU, [hog("a")], 0, ["NoRoom"]),
    "which is an outsider under AllPods": ({"holdAgainst": "AllPods"}, [hog("a")], 0, ["OutsidersRemain"]),
    "unless it is exempt": ({"holdAgainst": "AllPods"}, [hog("a", namespace="kube-system")], 0, []),
    "or a daemon": ({"holdAgainst": "AllPods"}, [of_a_daemon(hog("a"))], 0, []),
    "but not one with a device": ({"perPod": {"devices": 7}}, [of_a_daemon(running("a"))], 0, ["OutsidersRemain"]),
}


@pytest.mark.parametrize(("spec", "pods", "minutes", "reasons"), RISKS.values(), ids=list(RISKS))
def test_risks(spec, pods, minutes, reasons):
    assert [risk.reason for risk in report(nightly(**spec), [*nodes("a"), *pods], minutes).risks] == reasons


FAULTS = {
    "the kubelet restarts": [node("a", gpus=0)],
    "the node is not ready": nodes("a", ready=False),
    "it is cordoned": nodes("a", unschedulable=True),
    "one device is unhealthy": nodes("a", 7),
    "the driver's labels vanish": [node("a", gpus=8, labels={"gpu": "gone"})],
}


@pytest.mark.parametrize("loses_guard", [False, True], ids=["guarded", "drained"])
@pytest.mark.parametrize("fault", FAULTS.values(), ids=list(FAULTS))
def test_a_hold_moves_only_after_its_grace(fault, loses_guard):
    reservation = nightly(nodeSelector={"matchExpressions": [{"key": "gpu", "operator": "DoesNotExist"}]})
    context = context_of([reservation], [*nodes("b"), *fault, guard("a", reservation, unavailable_since=NOW)])

    def state(minutes):
        (found,) = reservation_reports(context, at(minutes))
        return found.nodes, [risk.reason for risk in found.risks]

    assert state(0) == (("a",), ["NodeUnavailable"])
    if loses_guard:
        context.cluster.remove("Pod", "gpuwarden/guard-a")
    assert (state(4), state(5)) == ((("a",), ["NodeUnavailable"]), (("b",), []))


def test_a_hold_stays_while_its_driver_has_no_slices():
    cluster = [device_class(), *nodes("ab", 0), resource_slice("b", gpus(8)), guard("a")]
    assert report(nightly(), cluster).nodes == ("a",)


@pytest.mark.parametrize("phase", ["Running", "Failed"])
def test_at_end_holds_for_the_whole_window(phase):
    found = report(nightly(release="AtEnd"), [*nodes(), run("b", phase=phase), guard("b")], 70)
    assert (found.phase, found.nodes, found.bound, found.risks) == ("Open", ("b",), 1, ())


def test_nodes_all_holds_every_matching_node_in_any_state():
    pool = {"labels": {"pool": "old"}}
    cluster = [*nodes("a"), *nodes("b", **pool), *nodes("c", ready=False, **pool), *nodes("d", 0, **pool), run("b")]
    found = report(
        whole_pool(nodeSelector={"matchLabels": pool["labels"]}, **{"for": {"namespaces": [OWNER]}}), cluster, 70
    )
    assert (found.phase, found.nodes, found.risks) == ("Open", ("b", "c", "d"), ())


def test_a_maintenance_window_has_no_owner():
    assert [risk.reason for risk in report(whole_pool(), [*nodes(), run()], 70).risks] == ["OutsidersRemain"]


def test_an_earlier_hold_leaves_a_maintenance_window_its_nodes():
    context = context_of([nightly(), whole_pool(leadTime="1m", **ONLY_A)], nodes())
    assert [(found.nodes, found.risks) for found in reservation_reports(context, NOW)] == [((), ()), (("b",), ())]
