"""`devices.nodeSelector`: which pods count, in every kind."""

import random
from datetime import timedelta

import pytest

from tests.support.builders import (
    allocated,
    attribute,
    claim,
    container,
    device_class,
    gpus,
    node,
    offered,
    pod,
    policy,
    request,
    resource_slice,
    template,
    workload,
)
from tests.support.gpu_models import GPU, PRODUCT, gpu_node, gpu_pod, of_model, requiring
from tests.support.offline import NOW, check, codes, context_of
from webhook.model.nodes.constraints import all_accept
from webhook.model.nodes.known_labels import REMEMBERED_FOR
from webhook.model.pods.pod import read_pod
from webhook.rules.device_limit.usage import LimitUsageIndex
from webhook.rules.reservation.holds import holds_at
from webhook.rules.reservation.role import role_of

HOST, ZONE, TYPE = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "node.kubernetes.io/instance-type"
H100 = gpu_node("big", "H100", **{ZONE: "a", TYPE: "p5", "pool": "train", "gpu": "yes"})
L4 = gpu_node("small", "L4", **{ZONE: "b", TYPE: "g6", "pool": "serve", "gpu": "yes"})
NONE_ON_H100 = policy("DeviceLimit", devices=of_model("H100"), maxPerPod=0)
TOTAL = policy("DeviceLimit", "total", devices=of_model("H100"), maxTotal=2)
DRA = [
    device_class(),
    node("big", labels={PRODUCT: "H100"}),
    resource_slice("big", gpus(4, model="H100")),
    node("small", labels={PRODUCT: "L4"}),
    resource_slice("small", gpus(4, model="L4")),
]


def selecting(key, value):
    return {"nodeSelector": {key: value}}


# Whether the pod counts with the H100 node there, and with its pool at zero.
LANDING = {
    "names nothing": ({}, True, True),
    "names the model": (selecting(PRODUCT, "H100"), True, True),
    "names another model": (selecting(PRODUCT, "L4"), False, False),
    "names a model that has no node": (selecting(PRODUCT, "T4"), False, False),
    "names both": (requiring([(PRODUCT, "In", "L4", "H100")]), True, True),
    "rules the model out": (requiring([(PRODUCT, "NotIn", "H100")]), False, False),
    "rules out another": (requiring([(PRODUCT, "NotIn", "L4")]), True, True),
    "has a second term": (requiring([(PRODUCT, "In", "L4")], [("gpu", "Exists")]), True, True),
    "has an empty term": (requiring([(PRODUCT, "In", "L4")], []), False, False),
    "is bound to it": ({"nodeName": "big"}, True, True),
    "is bound elsewhere": ({"nodeName": "small"}, False, False),
    "is bound to a node to come": ({"nodeName": "later"}, True, True),
    "names another host": (selecting(HOST, "small"), False, False),
    "names another node, as a daemon does": (requiring([("metadata.name", "In", "small")]), False, False),
    "names a host to come": (requiring([(HOST, "In", "small", "later")]), True, True),
    "rules out today's hosts": (requiring([(HOST, "NotIn", "big")]), True, True),
    "names a zone that may get one": (selecting(ZONE, "b"), True, True),
    "names another instance type": (selecting(TYPE, "g6"), False, False),
    "names an instance type that has no node": (selecting(TYPE, "p6"), True, True),
    "names another pool": (selecting("pool", "serve"), False, True),
    "names a label that all have": (selecting("gpu", "yes"), True, True),
}


@pytest.mark.parametrize(("fields", "counts", "counts_at_zero"), LANDING.values(), ids=list(LANDING))
def test_a_pod_counts_if_it_could_land_there(fields, counts, counts_at_zero):
    for cluster, expected in (([H100, L4], counts), ([L4], counts_at_zero)):
        assert codes(check([NONE_ON_H100], gpu_pod(**fields), cluster=cluster)) == ["pod-cap"] * expected


def test_a_node_that_an_autoscaler_can_add_is_taken_into_account():
    spare = policy("CapacityCheck", mode="Audit", scaledToZero=[{"node": gpu_node("spare", "H100", pool="serve")}])
    assert codes(check([NONE_ON_H100, spare], gpu_pod(**selecting("pool", "serve")), cluster=[H100, L4])) == ["pod-cap"]


def test_a_refusal_names_the_way_out():
    def told(**fields):
        return check([NONE_ON_H100], gpu_pod(**fields), cluster=[H100, L4]).decision.violations[0].message

    assert f"it could land on nodes with {PRODUCT}=H100" in told()
    assert "could land" not in told(**selecting(PRODUCT, "H100"))


def test_a_resource_that_those_nodes_lack_does_not_count():
    mig = "nvidia.com/mig-1g.5gb"
    asks, split = pod(container(gpus=1, resource=mig)), node("split", 7, mig)
    assert codes(check([NONE_ON_H100], pod(gpus=1), cluster=[])) == []
    assert codes(check([NONE_ON_H100], asks, cluster=[H100, split])) == []
    starting = gpu_node("starting", "H100", gpus=0)
    assert codes(check([NONE_ON_H100], asks, cluster=[H100, split, starting])) == ["pod-cap"]


@pytest.mark.parametrize("seed", range(3))
def test_no_pod_that_a_selected_node_would_take_goes_uncounted(seed):
    draw = random.Random(seed)
    keys, values = (PRODUCT, ZONE, TYPE, "pool"), ("1", "2", "3")

    def requirement(operators):
        operator = draw.choice(operators)
        count = {"In": draw.randint(1, 2), "NotIn": draw.randint(1, 2), "Gt": 1}.get(operator, 0)
        return draw.choice(keys), operator, *draw.sample(values, count)

    for _ in range(40):
        labels = [{key: draw.choice(values) for key in keys if draw.random() < 0.8} for _ in range(4)]
        own = [requirement(("In", "In", "NotIn", "Exists", "DoesNotExist")) for _ in range(draw.randint(1, 2))]
        selector = {"matchExpressions": [{"key": key, "operator": op, "values": rest} for key, op, *rest in own]}
        nodes = [node(f"n{at}", 1, GPU, labels=each) for at, each in enumerate(labels)]
        context = context_of([policy("DeviceLimit", devices={"nodeSelector": selector}, maxPerPod=0)], nodes)
        scope = context.scope(next(iter(context.policies)).spec.devices).nodes
        for _ in range(20):
            operators = ("In", "In", "NotIn", "Exists", "DoesNotExist", "Gt")
            terms = [[requirement(operators) for _ in range(draw.randint(1, 3))] for _ in range(draw.randint(1, 2))]
            asker = read_pod(gpu_pod(**requiring(*terms)))
            taking = [each for each in labels if asker.spec.node_constraints.affinity.accepts("", each)]
            selected = [all_accept(scope.requirements, each) for each in taking]
            assert scope.includes(asker) or not any(selected)
            assert not scope.includes(asker) or scope.is_open_for(asker) or all(selected)


class TestClaims:
    def wanting(self, model=None, count=1):
        return template(request(count=count, where=model and f'{attribute("model")} == "{model}"'))

    @pytest.mark.parametrize(("model", "expected"), [(None, ["pod-cap"]), ("H100", ["pod-cap"]), ("L4", [])])
    def test_a_pod_counts_by_the_devices_that_it_could_get(self, model, expected):
        assert (
            codes(check([NONE_ON_H100], pod(templates=["template"]), cluster=[*DRA, self.wanting(model)])) == expected
        )

    def test_a_template_alone_is_refused_only_if_no_other_node_serves_it(self):
        assert codes(check([NONE_ON_H100], self.wanting(), cluster=DRA)) == []
        assert codes(check([NONE_ON_H100], self.wanting("H100"), cluster=DRA)) == ["pod-cap"]

    def test_the_claim_of_a_pod_on_other_nodes_costs_nothing(self):
        owner = pod(templates=["template"], **selecting(PRODUCT, "L4"))
        owner["metadata"]["uid"] = "owner"
        generated = offered(claim(request(count=3)), owner)
        assert codes(check([TOTAL, NONE_ON_H100], generated, cluster=[*DRA, self.wanting(count=3), owner])) == []

    @pytest.mark.parametrize(("on", "expected"), [("big", ["pod-cap"]), ("small", [])])
    def test_an_allocated_claim_decides_the_node(self, on, expected):
        cluster = [*DRA, allocated(claim(), on, "gpu-0")]
        assert codes(check([NONE_ON_H100], pod(claims=["claim"]), cluster=cluster)) == expected

    @pytest.mark.parametrize(("model", "is_rewritten"), [("H100", True), ("L4", False)])
    def test_defaults_are_for_claims_that_could_be_there(self, model, is_rewritten):
        fallback = [{"name": "any", "deviceClassName": "gpu.nvidia.com", "selectors": []}]
        defaults = policy("ClaimDefaults", devices=of_model("H100"), fallback=fallback)
        result = check([defaults], claim(request(where=f'{attribute("model")} == "{model}"')), cluster=DRA)
        assert ("firstAvailable" in result.obj["spec"]["devices"]["requests"][0]) == is_rewritten


class TestStoredPods:
    @pytest.fixture
    def context(self):
        pods = [gpu_pod(name="on-big", nodeName="big"), gpu_pod(2, name="on-small", nodeName="small")]
        return context_of([TOTAL], [H100, L4, *pods])

    def held(self, context, later=timedelta()):
        return LimitUsageIndex.current(context, NOW + later).accounts["total"].total

    def test_a_new_label_counts_at_once_and_only_that_node_is_looked_at(self, context, monkeypatch):
        assert self.held(context) == 1
        looked_at, update = [], LimitUsageIndex.update
        monkeypatch.setattr(LimitUsageIndex, "update", lambda *args: looked_at.append(args[1]) or update(*args))
        context.cluster.apply(gpu_node("small", "H100"))
        assert (self.held(context), looked_at) == (3, ["team-a/on-small"])

    def test_a_label_that_goes_is_remembered_for_a_while(self, context):
        context.cluster.apply(gpu_node("big", None))
        assert [self.held(context, later) for later in (timedelta(), REMEMBERED_FOR / 2, REMEMBERED_FOR)] == [1, 1, 0]

    def test_a_node_that_is_gone_is_remembered_while_it_has_pods(self, context):
        for name in ("big", "small"):
            context.cluster.remove("Node", name)
        assert [self.held(context, times * REMEMBERED_FOR) for times in range(4)] == [1] * 4

    def test_nobody_slips_onto_a_node_while_its_label_is_gone(self, context):
        context.cluster.apply(gpu_node("big", None))
        context.cluster.apply(gpu_pod(name="sly", **requiring([(PRODUCT, "DoesNotExist")])))
        assert self.held(context) == 2

    def test_a_replica_that_never_saw_the_label_goes_by_the_pod(self):
        bound = gpu_pod(nodeName="big", **selecting(PRODUCT, "H100"))
        assert self.held(context_of([TOTAL], [gpu_node("big", None), bound])) == 1

    def test_a_pending_pod_is_counted_again_when_nodes_change(self, context):
        context.cluster.apply(gpu_pod(4, name="pending", **selecting("pool", "serve")))
        assert self.held(context) == 1
        context.cluster.apply(gpu_node("new", "H100", pool="serve"))
        assert self.held(context) == 5


def test_a_workload_is_judged_as_its_pods_will_be():
    job = workload("Job", gpu_pod(3))
    assert codes(check([TOTAL], job, cluster=[H100, L4])) == ["cluster-total"]
    assert codes(check([TOTAL, policy("Placement")], job, cluster=[H100, L4])) == []
    assert codes(check([TOTAL, policy("Placement")], job, cluster=[H100])) == ["cluster-total"]


@pytest.mark.parametrize(("model", "applies"), [("H100", True), ("L4", False)])
def test_the_other_kinds_keep_to_their_nodes(model, applies):
    devices, asker = of_model("H100"), gpu_pod(5, **selecting(PRODUCT, model))
    assert (
        codes(check([policy("CapacityCheck", devices=devices)], asker, cluster=[H100, L4])) == ["never-fits"] * applies
    )
    placed = check([policy("Placement", devices=devices)], asker, cluster=[H100, L4])
    assert ("schedulingGates" in placed.obj["spec"]) == applies
    window = {"start": NOW.isoformat(), "duration": "1h", "pods": 99, "for": {"namespaces": ["owner"]}}
    context = context_of([policy("Reservation", devices=devices, **window)], [H100, L4])
    (hold,) = holds_at(context, NOW)
    assert hold.nodes == context.cluster.nodes.named(["big"])
    assert role_of(read_pod(asker), hold.policy, context, NOW) == ("blocked" if applies else "unaffected")
