import gc
import random
import sys
import tracemalloc
from collections import Counter

import pytest

from tests.support.builders import (
    I915,
    NVIDIA,
    claim,
    container,
    device_class,
    first_available,
    gpus,
    node,
    pod,
    policy,
    resource_slice,
    sidecar,
    subrequest,
    template,
)
from tests.support.offline import check, codes
from webhook.cluster.state import ClusterState, DirtyPods
from webhook.model.nodes.constraints import Requirement, Taint, Toleration, tolerated, tolerated_by
from webhook.model.pods.pod import read_pod, read_stored_pod
from webhook.model.pods.podspec import MOST_CLAIMS, MOST_CONTAINERS, MOST_REQUIREMENTS, MOST_RESOURCES, MOST_VALUES


def avoiding(values):
    term = {"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": list(values)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


@pytest.mark.parametrize("seed", range(20))
def test_requests_are_the_most_that_ever_runs_at_once(seed):
    rng = random.Random(seed)

    def some(make, number):
        return make(
            f"c{number}",
            limits={name: str(rng.randint(0, 4)) for name in rng.sample(["a.io/x", "a.io/y", "memory"], 2)},
        )

    init = [some(rng.choice([container, sidecar]), number) for number in range(rng.randint(0, 6))]
    main = [some(container, number) for number in range(2)]
    moments = [[*(one for one in init[:index] if "restartPolicy" in one), init[index]] for index in range(len(init))]
    most = Counter(pods=1)
    for members in (*moments, [*(one for one in init if "restartPolicy" in one), *main]):
        limits = (member["resources"]["limits"] for member in members)
        most |= sum((Counter({name: int(text) for name, text in one.items()}) for one in limits), Counter())
    assert read_pod(pod(*main, init=init)).spec.requests == most


def test_reading_takes_linear_steps_and_pauses_throughout():
    def calls_between_pauses(size):
        first = sidecar(limits={f"a.io/r{index}": "1" for index in range(size)})
        manifest, calls = pod(init=[first, *(container(f"c{index}", gpus=1) for index in range(size))]), [0]

        def count(*_):
            calls[-1] += 1

        sys.setprofile(count)
        try:
            read_stored_pod(manifest, lambda: calls.append(0))
        finally:
            sys.setprofile(None)
        return calls

    small, large = calls_between_pauses(500), calls_between_pauses(2000)
    assert sum(large) < 4.2 * sum(small)
    assert max(large) < sum(large) / 50


TOO_LARGE = {
    "containers": pod(*(container(f"c{index}", gpus=1) for index in range(MOST_CONTAINERS + 1))),
    "resources": pod(container(gpus=9, limits={f"a.io/r{index}": "1" for index in range(MOST_RESOURCES)})),
    "values": pod(gpus=9, affinity=avoiding(map(str, range(MOST_VALUES + 1)))),
    "tolerations": pod(gpus=9, tolerations=[{"key": f"k{index}"} for index in range(MOST_REQUIREMENTS)]),
}


@pytest.mark.parametrize("manifest", TOO_LARGE.values(), ids=list(TOO_LARGE))
def test_a_pod_too_large_to_match_against_nodes_is_still_counted(manifest):
    result = check([policy("DeviceLimit", maxPerPod=8), policy("CapacityCheck")], manifest, cluster=[node(gpus=8)])
    assert codes(result) == ["pod-cap"]
    assert [finding.code for finding in result.decision.notices] == ["capacity-unknown"]


@pytest.mark.parametrize("devices", [{}, {"resources": [I915]}, {"deviceClasses": [NVIDIA]}])
@pytest.mark.parametrize(("claims", "refused"), [(MOST_CLAIMS, []), (MOST_CLAIMS + 1, ["container-cap", "pod-cap"])])
def test_a_claim_past_the_limit_counts_the_most_that_it_could_hold(devices, claims, refused):
    manifest = pod(claims=[f"later-{index}" for index in range(claims)])
    assert codes(check([policy("DeviceLimit", maxPerPod=31, maxPerContainer=31, devices=devices)], manifest)) == refused


@pytest.mark.parametrize(("templates", "refused"), [(64, []), (65, ["pod-cap"])])
def test_alternatives_past_the_limit_count_as_the_largest_of_them(templates, refused):
    cards = first_available(*(subrequest(f"s{index}", "nic", count=1 + index) for index in range(8)))
    names = [f"t{index}" for index in range(templates)]
    cluster = [
        device_class("nic"),
        node(),
        resource_slice("node", gpus(8), "nic"),
        *(template(cards, name=name) for name in names),
    ]
    assert codes(check([policy("DeviceLimit", maxPerPod=7)], pod(templates=names), cluster=cluster)) == refused


def test_pods_and_claims_that_are_gone_leave_little_behind():
    cluster = ClusterState.of([node(), pod(name="resident", nodeName="node")])
    tracemalloc.start()
    try:
        for number in range(40):
            words = [f"{number}-{index}".ljust(63, "x") for index in range(1500 * (1 + number % 3))]
            limits = {f"a.io/{word}": "0" * 999 + str(number) for word in words[:300]}
            cluster.apply(pod(container(limits=limits), labels=dict.fromkeys(words, ""), nodeName="node"))
            cluster.apply(pod(affinity=avoiding(words)))
            cluster.apply(claim(first_available(subrequest("a", where=" ".join(words)))))
        cluster.remove("Pod", "team-a/pod"), cluster.remove("ResourceClaim", "team-a/claim")
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 18 << 20
    assert cluster.availability._used == {"node": {"pods": 1}}


def test_a_pod_without_devices_keeps_its_affinity_only_while_it_awaits_a_node():
    waiting = pod(affinity=avoiding("ab"))
    bound, failed = pod(affinity=avoiding("ab"), nodeName="node"), waiting | {"status": {"phase": "Failed"}}
    kept = [bool(read_stored_pod(one).spec.node_constraints.affinity) for one in (waiting, bound, failed)]
    assert kept == [True, False, False]


@pytest.mark.parametrize("seed", range(10))
def test_the_indexes_of_tolerations_and_numeric_labels_agree_with_the_definitions(seed):
    rng, values = random.Random(seed), ["", "x", "1", "01", "2", "10", "-3"]
    effects, keys = ["", "NoSchedule", "NoExecute"], [f"k{index}" for index in range(9)]
    operators = ["Equal", "Equal", "", "Exists", "Gt", "Lt"]
    tolerations = [Toleration(*map(rng.choice, ([*keys, *keys, ""], operators, values, effects))) for _ in range(12)]
    for taint in (Taint(*map(rng.choice, (keys, values, effects))) for _ in range(100)):
        assert tolerated_by(tolerations)(taint) == tolerated(taint, tolerations)
    cluster = ClusterState()
    for _ in range(50):
        cluster.apply(node(rng.choice(keys), labels={"rank": rng.choice(values)}))
        requirement, index = Requirement("rank", rng.choice(["Gt", "Lt"]), (rng.choice(values),)), cluster.nodes
        meeting = (name for name, one in index.by_name.items() if requirement.accepts(one.labels["rank"]))
        assert index.meeting([requirement]) == index.named(meeting)


def test_a_report_that_changes_nothing_in_the_record_has_no_index_look_again():
    def stored(version, **status):
        manifest = pod(gpus=1, nodeName="node") | {"status": status}
        return manifest | {"metadata": manifest["metadata"] | {"resourceVersion": version}}

    cluster = ClusterState.of([stored("1", phase="Running")])
    dirty = DirtyPods(cluster)
    cluster.apply(stored("2", phase="Running", podIP="10.0.0.1"))
    assert (cluster.version("Pod", "team-a/pod"), dirty.keys) == ("2", {})
    cluster.apply(stored("3", phase="Failed"))
    assert list(dirty.keys) == ["team-a/pod"]


@pytest.mark.parametrize("node", ["", "node-1"], ids=["waiting", "bound"])
def test_a_stored_device_pod_can_be_searched_and_unpacked(node):
    stored = read_stored_pod(manifest := pod(gpus=1, nodeName=node))
    assert stored.mentions("containers")
    assert not stored.mentions("volumes")
    assert stored.as_object()["spec"] == manifest["spec"]


def test_stored_pods_that_differ_only_in_cpu_share_their_containers():
    def stored(gpus, cpu):
        # No other test has this name, so none has left one of these specs in a cache.
        return read_stored_pod(pod(container("alike", gpus=gpus, limits={"cpu": cpu}))).spec

    small, large, with_more_gpus = stored(1, "1"), stored(1, "2"), stored(2, "2")
    assert small.containers is large.containers
    assert (small.requests["cpu"], large.requests["cpu"]) == (1000, 2000)
    assert with_more_gpus.containers[0].extended == {I915: 2}
