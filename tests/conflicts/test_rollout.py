import re

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import claim, container, device_class, node, pod, policy, workload
from tests.support.gpu_models import GPU, PRODUCT, gpu_node, layouts
from tests.support.offline import NOW, check, context_of, review
from tests.support.workloads import replica
from webhook.admission.decide import mutate, validate
from webhook.admission.review import read_review

LIMITS = {
    "quota": lambda **spec: cohort("serving", 8, **spec),
    "maxPerNamespace": lambda **spec: policy("DeviceLimit", maxPerNamespace=8, **spec),
    "maxTotal": lambda **spec: policy("DeviceLimit", maxTotal=8, **spec),
}
each_limit = pytest.mark.parametrize("limit", LIMITS.values(), ids=list(LIMITS))


def app(replicas, gpus, image="app", **rolling):
    strategy = {"strategy": {"rollingUpdate": rolling}} if rolling else {}
    return workload("Deployment", pod(container(gpus=gpus, image=image)), replicas=replicas, **strategy)


def running(*sizes, namespace="team-a"):
    return [pod(name=f"pod-{at}", namespace=namespace, gpus=gpus, nodeName="node") for at, gpus in enumerate(sizes)]


def advice(*decisions):
    """The `maxUnavailable` that each warning names beside `maxSurge: 0`."""
    assert all(decision.allowed for decision in decisions)
    warnings = " ".join(warning for decision in decisions for warning in decision.warnings)
    return [int(pods) for pods in re.findall(r"rollout-stalls.*?maxSurge: 0 and maxUnavailable: (\d+)", warnings)]


def applied(policies, obj, old=None, cluster=()):
    sent, context = read_review(review(obj, "UPDATE" if old else "CREATE", old)), context_of(policies, cluster)
    return advice(mutate(sent, context, NOW), validate(sent, context, NOW))


CASES = {
    "full": (app(2, 4), [1]),
    "less than a pod is left": (app(2, 3), [1]),
    "one more fits": (app(3, 2), []),
    "a quarter of four may be unavailable": (app(4, 2), []),
    "unless it says otherwise": (app(4, 2, maxUnavailable="0%"), [1]),
    "as advised": (app(2, 4, maxSurge=0, maxUnavailable=1), []),
    "no surge takes a pod away": (app(2, 4, maxSurge=0), []),
    "more replicas than fit": (app(8, 2), [5]),
    "scaled to zero": (app(0, 8), []),
    "Recreate": (workload("Deployment", pod(gpus=8), strategy={"type": "Recreate"}), []),
    "a StatefulSet stops a pod first": (workload("StatefulSet", pod(gpus=8)), []),
    "a shared claim costs no more": (workload("Deployment", pod(claims=["claim"]), replicas=80), []),
    "what the API server would refuse": (app(2, 4, maxSurge=[]), []),
}


@each_limit
@pytest.mark.parametrize(("obj", "expected"), CASES.values(), ids=list(CASES))
def test_a_new_deployment(limit, obj, expected):
    cluster = [device_class(), claim()]
    assert advice(check([limit()], obj, cluster=cluster).decision) == expected
    assert applied([limit()], obj, cluster=cluster) == expected


@each_limit
def test_other_pods_fill_it_too(limit):
    assert applied([limit()], app(2, 2), cluster=running(4)) == [1]
    assert applied([limit()], app(2, 2), cluster=running(2)) == []


@each_limit
@pytest.mark.parametrize("new", [app(2, 2, image="next"), app(2, 3)], ids=["image", "devices"])
def test_an_update_is_warned_once_and_its_own_pods_count_once(limit, new):
    assert applied([limit()], app(2, 2, image="next"), app(2, 2), running(2, 2, 2)) == []
    assert applied([limit()], new, app(2, 2), running(2, 2, 3)) == [1]


@each_limit
def test_a_limit_that_is_not_enforced_stalls_nothing(limit):
    assert applied([limit(mode="Warn")], app(2, 4)) == []


@pytest.mark.parametrize(("reclaim", "expected"), [("Never", [1]), ("Evict", [])])
def test_lent_quota_is_room_if_it_can_be_reclaimed(reclaim, expected):
    shares = [cohort(reclaim=reclaim), team("team-a", 8), team("team-b")]
    cluster = [*running(2, 2), *running(4, namespace="team-b")]
    assert applied(shares, app(2, 2, image="next"), app(2, 2), cluster) == expected


def test_protected_pods_cannot_borrow_the_room():
    assert applied([cohort(nominal=8), team("team-a", 8)], app(2, 4)) == []
    assert applied([cohort(nominal=8), team("team-a", 8, protected={"namespaces": ["team-a"]})], app(2, 4)) == [1]


LAYOUTS = layouts(H100=2, L4=3)


@pytest.mark.parametrize("policies", LAYOUTS.values(), ids=list(LAYOUTS))
def test_the_quotas_of_gpu_models_add_up(policies):
    def warned(replicas, **spec):
        template = pod(container(gpus=1, resource=GPU), namespace="a", **spec)
        obj = workload("Deployment", template, replicas=replicas, strategy={"rollingUpdate": {"maxUnavailable": 0}})
        return applied(policies, obj, cluster=[gpu_node("H100-1", "H100"), gpu_node("L4-1", "L4")])

    assert (warned(4), warned(5), warned(2, nodeSelector={PRODUCT: "H100"})) == ([], [1], [1])


CHECK, FOUR = policy("CapacityCheck"), node(gpus=4)
APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "app"}}}


def one_to_a_node(**term):
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART | term]}}
    return workload("Deployment", pod(gpus=1, affinity=affinity))


ON_HARDWARE = {
    "it takes every GPU": ([CHECK], app(2, 2), [FOUR], [1]),
    "under a larger quota": ([cohort(nominal=8)], app(2, 2), [FOUR], [1]),
    "under a Placement": ([policy("Placement")], app(2, 2), [FOUR], [1]),
    "one more fits": ([CHECK], app(3, 1), [FOUR], []),
    "what is left is scattered": ([CHECK], app(2, 3), [FOUR, node("other", gpus=5)], [1]),
    "other pods take the rest": ([CHECK], app(2, 1), [FOUR, *running(2)], [1]),
    "one pod to a node": ([CHECK], one_to_a_node(), [FOUR], [1]),
    "of each revision": ([CHECK], one_to_a_node(matchLabelKeys=["pod-template-hash"]), [FOUR], []),
    "as advised": ([CHECK], app(2, 2, maxSurge=0, maxUnavailable=1), [FOUR], []),
    "an autoscaler": ([CHECK], app(2, 2), [node(gpus=4, labels={"karpenter.sh/nodepool": "gpu"})], []),
    "a pool at zero": (
        [policy("CapacityCheck", scaledToZero=[{"node": node("spare", gpus=4)}])],
        app(2, 2),
        [FOUR],
        [],
    ),
    "no warnings of waiting": ([policy("CapacityCheck", whenBusy="Allow")], app(2, 2), [FOUR], []),
    "no nodes are known": ([CHECK], app(2, 2), [], []),
}


@pytest.mark.parametrize(("policies", "obj", "cluster", "expected"), ON_HARDWARE.values(), ids=list(ON_HARDWARE))
def test_the_hardware_is_a_limit_too(policies, obj, cluster, expected):
    assert applied(policies, obj, cluster=cluster) == expected


@pytest.mark.parametrize(("others", "expected"), [((), []), ((2,), [1])])
def test_an_update_counts_on_the_nodes_of_its_own_replicas(others, expected):
    replicas = [replica(name, service="app", nodeName="node") for name in ("first", "second")]
    assert applied([CHECK], app(2, 1, image="next"), app(2, 1), [FOUR, *replicas, *running(*others)]) == expected
