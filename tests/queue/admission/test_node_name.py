"""Pods that cannot be gated."""

from datetime import timedelta

import pytest

from tests.queue.simulation import GATE, cohort, team
from tests.support.builders import device_class, gpus, node, pod, request, resource_slice, template, workload
from tests.support.offline import NOW, check, codes, context_of, review
from webhook.admission.decide import validate
from webhook.admission.review import review_of

TREE = [cohort(nominal=2, protected={"selector": {"matchLabels": {"tier": "serving"}}}), team("a", 2)]
CLUSTER = [node(gpus=8)]


def placed(gpus=1, name="new", **fields):
    return pod(name=name, namespace="a", gpus=gpus, nodeName="node", **fields)


SERVING = {"labels": {"tier": "serving"}}
CASES = {
    "within the quota": ([placed(3, "old")], placed(), []),
    "past it": ([placed(4, "old")], placed(), ["queue-node-name"]),
    "past any that it could have": ([], placed(5), ["share-too-small"]),
    "protected, within the own quota": ([placed(2, "old")], placed(2, **SERVING), []),
    "protected, past it": ([placed(2, "old", **SERVING)], placed(**SERVING), ["queue-node-name"]),
    "of unknown cost": ([], placed(0, templates=["late"]), ["queue-node-name"]),
    "a workload is not refused for what is in use": ([placed(4, "old")], workload("Deployment", placed()), []),
}


@pytest.mark.parametrize(("running", "new", "expected"), CASES.values(), ids=list(CASES))
def test_verdicts(running, new, expected):
    result = check(TREE, new, cluster=[*CLUSTER, *running])
    assert codes(result) == expected
    assert "schedulingGates" not in result.obj["spec"]


@pytest.mark.parametrize(("age", "allowed"), [(1, False), (60, True)])
def test_a_pod_that_the_leader_may_be_releasing_counts(age, allowed):
    queued = pod(namespace="a", gpus=4, schedulingGates=GATE)
    queued["metadata"]["creationTimestamp"] = (NOW - timedelta(seconds=age)).isoformat()
    decision = validate(review_of(review(placed())["request"]), context_of(TREE, [*CLUSTER, queued]), NOW)
    assert decision.allowed == allowed


def test_admin_access_is_neither_queued_nor_counted():
    hardware = [node(), device_class(), resource_slice("node", gpus(8))]
    every = template(request(count="All", adminAccess=True), namespace="a")
    result = check(TREE, every, pod(namespace="a", templates=["template"]), cluster=hardware)
    assert (codes(result), result.obj["spec"].get("schedulingGates")) == ([], None)
