"""Verdicts and reasons for pods with rules about other pods, and what forks make of them."""

from dataclasses import replace

import pytest

from tests.allocator.judging import machine
from tests.allocator.rule_replay import feasible_nodes
from tests.support.builders import allocated, claim, container, device_class, namespace, node, pod, template
from tests.support.scheduling import HOST, PREFERRED, ZONE, apart, ephemeral, mounts, near, on_nodes, spread, term
from webhook.allocator.fit import fit
from webhook.allocator.peer_filter import affinity_domains, repelled_by, runs_alone
from webhook.allocator.preferences import preferred_nodes
from webhook.allocator.requirements import requirements_of
from webhook.allocator.whatif import place, reinstate, unplace, vacate
from webhook.cluster.state import ClusterState
from webhook.model.budget import Budget
from webhook.model.pods.pod import GUARD_KEY, read_pod

NODES = [node(name, gpus=2, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")]
WEB = {"app": "web"}
PORT = container(ports=[{"containerPort": 80, "hostPort": 80}])
NEW_REVISION = {"matchLabelKeys": ["pod-template-hash"]}
INDEX = "batch.kubernetes.io/job-completion-index"


def on(node_name, *containers, name=None, labels=WEB, **fields):
    return pod(*containers, name=name or f"on-{node_name}", labels=labels, nodeName=node_name, **fields)


def prepared(objects, wish):
    cluster = ClusterState.of([*NODES, *objects])
    return requirements_of(read_pod(wish), cluster), cluster


def place_copies(requirements, cluster, fork, count, budget=None):
    """The nodes of the copies that fit."""
    nodes = []
    for index in range(count):
        copy = replace(requirements, key=f"{requirements.key}#{index}")
        if (found := fit(copy, cluster, budget, fork)).node:
            place(copy, found, fork)
            nodes.append(found.node)
    return nodes


CASES = {
    "a host port": (
        [on(name, PORT) for name in ("a1", "a2", "b1")],
        pod(PORT),
        "busy",
        ["3 nodes: host port 80/TCP is in use"],
    ),
    "no partner yet": (
        [],
        pod(affinity=near(term(ZONE, **WEB))),
        "busy",
        [f"3 nodes: no pod in the same {ZONE} matches its pod affinity (app=web)"],
    ),
    "its own anti-affinity": (
        [on("a1"), on("b1")],
        pod(affinity=apart(term(ZONE, **WEB))),
        "busy",
        [f"3 nodes: a pod in the same {ZONE} matches its anti-affinity (app=web)"],
    ),
    "another pod's": (
        [on(name, affinity=apart(term(ZONE, **WEB))) for name in ("a1", "b1")],
        pod(labels=WEB),
        "busy",
        [f"3 nodes: another pod's anti-affinity keeps it out of the same {ZONE}"],
    ),
    "a guard pod's is its Reservation's business": (
        [on(name, labels={GUARD_KEY: "hold"}, affinity=apart(term(ZONE, **WEB))) for name in ("a1", "b1")],
        pod(labels=WEB),
        "fits",
        [],
    ),
    "too few domains": (
        [on("a1"), on("b1")],
        pod(labels=WEB, topologySpreadConstraints=[spread(fields={"minDomains": 3}, **WEB)]),
        "busy",
        [f"3 nodes: its spread over {ZONE} would exceed maxSkew 1 (app=web)"],
    ),
    "a topology key that no node has": (
        [],
        pod(topologySpreadConstraints=[spread("rack", **WEB)]),
        "never",
        ["3 nodes: no label rack, which the pod's topology spread needs"],
    ),
    "a template whose pods will attract each other by their Job's name": (
        [],
        pod(name="train", affinity=near(term(**{"job-name": "train"}))),
        "fits",
        [],
    ),
    "or by a label whose value cannot be foreseen": (
        [],
        pod(affinity=near(term(**{"training.kubeflow.org/replica-type": "worker"}))),
        "fits",
        [],
    ),
    "a new revision does not avoid the old one": (
        [on(name, labels=WEB | {"pod-template-hash": "old"}) for name in ("a1", "b1")],
        pod(labels=WEB, affinity=apart(term(ZONE, NEW_REVISION, **WEB))),
        "fits",
        [],
    ),
    "more terms than the limit are left unchecked": ([], pod(affinity=near(*[term(**WEB)] * 17)), "fits", []),
    "HAMi's amounts are its own extender's business": (
        [node("hami", gpus=1, resource="nvidia.com/gpu"), on("hami", container(gpus=1, resource="nvidia.com/gpu"))],
        pod(container(gpus=1, resource="nvidia.com/gpu", limits={"nvidia.com/gpucores": 100}), nodeName="hami"),
        "busy",
        [
            "1 node: the pod needs 1 nvidia.com/gpu, and the most that any has free is 0",
            '3 nodes: not the pod\'s nodeName "hami"',
        ],
    ),
}


@pytest.mark.parametrize(("objects", "wish", "verdict", "reasons"), CASES.values(), ids=list(CASES))
def test_verdicts(objects, wish, verdict, reasons):
    result = fit(*prepared(objects, wish))
    assert (result.verdict, result.reasons(True)) == (verdict, reasons)


GROUPS = {
    "host ports": (pod(PORT), ["a1", "a2", "b1"], True, []),
    "anti-affinity": (pod(labels=WEB, affinity=apart(term(ZONE, **WEB))), ["a1", "b1"], True, []),
    "anti-affinity by a foreseen label": (
        pod(labels=WEB, affinity=apart(term(ZONE, NEW_REVISION, **WEB))),
        ["a1", "b1"],
        True,
        [],
    ),
    "anti-affinity by a label that tells the pods apart": (
        pod(labels=WEB, affinity=apart(term(ZONE, {"matchLabelKeys": [INDEX]}, **WEB))),
        ["a1"] * 5,
        False,
        [],
    ),
    "affinity": (pod(gpus=1, labels=WEB, affinity=near(term(ZONE, **WEB))), ["a1", "a1", "a2", "a2"], False, [ZONE]),
    "spread": (pod(labels=WEB, topologySpreadConstraints=[spread(**WEB)]), ["a1", "b1", "a1", "b1", "a1"], False, []),
}


@pytest.mark.parametrize(("wish", "nodes", "is_alone", "domains"), GROUPS.values(), ids=list(GROUPS))
def test_a_fork_of_the_empty_cluster_sees_only_the_pods_placed_in_it(wish, nodes, is_alone, domains):
    requirements, cluster = prepared([on("a1", PORT, affinity=apart(term(ZONE, **WEB)))], wish)
    fork = cluster.availability_if_empty.fork()
    assert place_copies(requirements, cluster, fork, 5) == nodes
    assert (runs_alone(requirements), affinity_domains(requirements, fork)) == (is_alone, domains)


def test_a_fork_keeps_the_pods_that_it_was_made_with():
    requirements, cluster = prepared([on("a1")], pod(affinity=apart(term(**WEB))))
    fork = cluster.availability.fork()
    cluster.remove("Pod", "team-a/on-a1")
    cluster.apply(on("a2"))
    second = fork.fork()
    cluster.apply(on("b1"))
    assert [feasible_nodes(requirements, cluster, each) for each in (fork, second, None)] == [["a2", "b1"]] * 2 + [
        ["a1"]
    ]
    vacate(cluster.pods["team-a/on-a2"], cluster, fork)
    assert fork.free["pods"].most(cluster.nodes.everyone) == 110


def test_counts_follow_the_labels_of_pods_namespaces_and_nodes():
    selector = {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}
    crowd = [on("b1", name=f"p{index}", labels={"app": f"other-{index}"}) for index in range(40)]
    requirements, cluster = prepared([*crowd, on("a1")], pod(affinity=apart(term(ZONE, selector, **WEB))))
    changes = [
        (namespace(labels={"tier": "gold"}), ["b1"]),
        (node("a2", labels={ZONE: "b"}), ["a2", "b1"]),
        (on("b1", name="p0"), []),
        (on("a1", labels={}), ["a1"]),
    ]
    for obj, nodes in changes:
        cluster.apply(obj)
        assert feasible_nodes(requirements, cluster) == nodes


def test_pods_that_change_during_a_count_are_counted_as_they_end_up():
    wish = pod(labels=WEB, topologySpreadConstraints=[spread(**WEB)])
    requirements, cluster = prepared([on("a1", name=f"p{index}") for index in range(500)], wish)
    moving = list(range(500))

    def move():
        while moving:
            cluster.apply(on("b1", name=f"p{moving.pop()}"))

    fit(requirements, cluster, Budget.unlimited(move))
    assert (moving, feasible_nodes(requirements, cluster)) == ([], ["a1", "a2"])


def test_a_shared_device_claim_is_freed_with_its_last_user():
    objects = [device_class(), *machine("dra"), allocated(claim(), "dra", "gpu-0"), on("dra", claims=["claim"])]
    requirements, cluster = prepared(objects, pod(claims=["claim"]))
    fork = cluster.availability.fork()
    place(requirements, found := fit(requirements, cluster), fork)
    vacated = vacate(cluster.pods["team-a/on-dra"], cluster, fork)
    assert "team-a/claim" in fork.allocations
    unplace(requirements, found, fork)
    assert "team-a/claim" not in fork.allocations
    reinstate(vacated, fork)
    assert fork.allocations == cluster.availability.allocations


def steps_to_place(wish, pods):
    nodes = (node(f"n{index}", gpus=1, labels={ZONE: f"z{index % 4}"}) for index in range(1000))
    cluster, budget = ClusterState.of(nodes), Budget(10**9)
    placed = place_copies(requirements_of(read_pod(wish), cluster), cluster, cluster.availability.fork(), pods, budget)
    assert len(set(placed)) == pods
    return 10**9 - budget.left


@pytest.mark.parametrize(
    "rules", [{"affinity": apart(term(**WEB))}, {"topologySpreadConstraints": [spread(HOST, **WEB), spread(**WEB)]}]
)
def test_a_group_takes_steps_in_proportion_to_its_size(rules):
    wish = pod(labels=WEB, **rules)
    assert steps_to_place(wish, 1000) <= 11 * steps_to_place(wish, 100)


def test_a_pod_pays_nothing_for_rules_that_are_about_others():
    others = [on("a1", name=f"p{index}", affinity=apart(term(app=f"other-{index}"))) for index in range(100)]
    requirements, cluster = prepared(others, pod(labels=WEB))
    assert fit(requirements, cluster, Budget(0)).node == "a1"


def shape_of(wish):
    return prepared([template(), template(namespace="team-b"), claim(), claim(namespace="team-b")], wish)[0].shape


SHAPES = {
    "plain": ({}, True, True),
    "generated claims": ({"templates": ["template"]}, True, True),
    "soft rules": ({"topologySpreadConstraints": [spread(fields={"whenUnsatisfiable": "ScheduleAnyway"})]}, True, True),
    "named claims": ({"claims": ["claim"]}, True, False),
    "volumes": ({"volumes": [*mounts("data"), ephemeral()]}, True, False),
    "a rule that reads a common label": ({"affinity": apart(term(**WEB))}, True, False),
    "a rule that reads the index": ({"affinity": near(term(index="0"))}, False, False),
}


@pytest.mark.parametrize(("spec", "among_siblings", "across_namespaces"), SHAPES.values(), ids=list(SHAPES))
def test_which_pods_have_one_shape(spec, among_siblings, across_namespaces):
    first = shape_of(pod(name="p0", labels=WEB | {"index": "0"}, **spec))
    sibling = shape_of(pod(name="p1", labels=WEB | {"index": "1"}, **spec))
    stranger = shape_of(pod(name="p0", namespace="team-b", labels=WEB | {"index": "0"}, **spec))
    assert (sibling in {first}, stranger in {first}) == (among_siblings, across_namespaces)


def test_what_repels_a_pod_tells_it_from_others_of_its_shape():
    web, cluster = prepared([on("a1", affinity=apart(term(**WEB)))], pod(labels=WEB))
    other = requirements_of(read_pod(pod()), cluster)
    assert web.shape == other.shape
    assert [len(repelled_by(each, cluster.availability)) for each in (web, other)] == [1, 0]


def liking(weight, key, *values):
    return {"weight": weight, "preference": on_nodes(key, *values)["nodeSelectorTerms"][0]}


def weighted(key):
    return {PREFERRED: [{"weight": 10, "podAffinityTerm": term(key, **WEB)}]}


LOOSE = [spread(fields={"whenUnsatisfiable": "ScheduleAnyway"}, **WEB)]
PREFERENCES = {
    "none": ({"affinity": apart(term(**WEB))}, [["a1", "a2", "b1"]]),
    "node affinity": (
        {"affinity": {"nodeAffinity": {PREFERRED: [liking(1, ZONE, "a"), liking(5, HOST, "a2", "b1")]}}},
        [["a2"], ["b1"], ["a1"]],
    ),
    "pod affinity": ({"affinity": {"podAffinity": weighted(ZONE)}}, [["a1", "a2"], ["b1"]]),
    "pod anti-affinity": ({"affinity": {"podAntiAffinity": weighted(HOST)}}, [["a2", "b1"], ["a1"]]),
    "spread": ({"topologySpreadConstraints": LOOSE}, [["b1"], ["a1", "a2"]]),
    "each sort of rule weighs the same": (
        {"topologySpreadConstraints": LOOSE, "affinity": {"nodeAffinity": {PREFERRED: [liking(1, HOST, "a2")]}}},
        [["a2", "b1"], ["a1"]],
    ),
}


@pytest.mark.parametrize(("spec", "tiers"), PREFERENCES.values(), ids=list(PREFERENCES))
def test_preferred_nodes(spec, tiers):
    requirements, cluster = prepared([on("a1"), node("left-out")], pod(labels=WEB, **spec))
    among = cluster.nodes.named(["a1", "a2", "b1"])
    found = preferred_nodes(requirements, cluster, cluster.availability, among, Budget.unlimited())
    assert found == [cluster.nodes.named(tier) for tier in tiers]
    assert preferred_nodes(requirements, cluster, cluster.availability, among, Budget(0)) == [among]
    assert requirements.peer_rules.needs_scoring == (len(tiers) > 1) != requirements.has_peer_rules
