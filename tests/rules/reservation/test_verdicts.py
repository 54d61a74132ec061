"""What admission says to pods and bindings during a hold."""

import pytest

from tests.rules.reservation.nightly import MONITOR, OWNER, at, guard, marked, nightly, nodes, running
from tests.support.builders import pod, policy, workload
from tests.support.offline import check, codes, context_of, review
from webhook.admission.decide import validate
from webhook.admission.review import review_of
from webhook.model.decoding import Reference
from webhook.rules.reservation.access_labels import access_label

ON_A = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
ANYTHING = {"tolerations": [{"operator": "Exists"}]}
FULL_B = [running("b", 8)]


def gpu_pod(**fields):
    return pod(**{"gpus": 1} | fields)


def verdict(result):
    said = [each.code for each in result.decision.notices]
    return ("deny", *codes(result)) if codes(result) else ("admit", *said)


ADMIT, DENY = ("admit",), ("deny", "node-held")
VERDICTS = {
    "room elsewhere": ({}, gpu_pod(), [], ADMIT),
    "pinned by selector": ({}, gpu_pod(**ON_A), [], DENY),
    "pinned, with a template still to come": ({}, pod(templates=["later"], **ON_A), [], DENY),
    "not pinned, with a template still to come": ({}, pod(templates=["later"]), [], ("admit", "hold-unknown")),
    "pinned by name": ({}, gpu_pod(nodeName="a"), [], DENY),
    "named another node": ({}, gpu_pod(nodeName="b"), [], ADMIT),
    "room only there": ({}, gpu_pod(), FULL_B, DENY),
    "room nowhere, so the hold is not the cause": ({}, gpu_pod(), [*FULL_B, running("a", 8)], ADMIT),
    "fits no node, so the hold is not the cause": ({}, gpu_pod(gpus=9), [], ADMIT),
    "may wait": ({"whenBlocked": "Wait"}, gpu_pod(**ON_A), [], ("admit", "hold-wait")),
    "a pod with nodeName cannot wait": ({"whenBlocked": "Wait"}, gpu_pod(nodeName="a"), [], DENY),
    "the owner": ({}, gpu_pod(namespace=OWNER, **ON_A), [], ADMIT),
    "an owner by condition": ({"for": {"condition": "object.metadata.name == 'pod'"}}, gpu_pod(**ON_A), [], ADMIT),
    "a condition that fails makes no owner": ({"for": {"condition": "object.x == 1"}}, gpu_pod(**ON_A), [], DENY),
    "backfill": ({}, gpu_pod(activeDeadlineSeconds=3569, **ON_A), [], ADMIT),
    "backfill by name": ({}, gpu_pod(activeDeadlineSeconds=3569, nodeName="a"), [], ADMIT),
    "the grace period counts": ({}, gpu_pod(activeDeadlineSeconds=3570, **ON_A), [], DENY),
    "a deadline of ages": ({}, gpu_pod(activeDeadlineSeconds=2**62, **ON_A), [], DENY),
    "no devices": ({}, pod(**ON_A), [], ADMIT),
    "monitoring takes no room": ({}, pod(MONITOR, nodeName="a"), [], ADMIT),
    "exempt": ({}, gpu_pod(namespace="kube-system", **ON_A), [], ADMIT),
    "not matched": ({"match": {"namespaces": ["other"]}}, gpu_pod(**ON_A), [], ADMIT),
    "excluded": ({"exclude": [{"namespaces": ["team-a"]}]}, gpu_pod(**ON_A), [], ADMIT),
    "Warn": ({"mode": "Warn"}, gpu_pod(**ON_A), [], ("admit", "node-held")),
    "Audit": ({"mode": "Audit"}, gpu_pod(**ON_A), [], ADMIT),
    "a workload outlasts the hold": ({}, workload("Job", gpu_pod(**ON_A)), [], ("admit", "node-held")),
    "nor does the access label": ({}, gpu_pod(labels={access_label("nightly"): "true"}, **ON_A), [], DENY),
    "tolerating everything gains nothing": ({}, gpu_pod(**ON_A, **ANYTHING), [], DENY),
}


@pytest.mark.parametrize(
    "node_a", [nodes("a"), [marked("a")], [*nodes("a"), guard("a")]], ids=["bare", "marked", "guarded"]
)
@pytest.mark.parametrize(("spec", "obj", "pods", "expected"), VERDICTS.values(), ids=list(VERDICTS))
def test_verdict(spec, obj, pods, expected, node_a):
    assert verdict(check([nightly(**spec)], obj, cluster=[*node_a, *nodes("b"), *pods])) == expected


def test_a_refusal_names_the_reservation_its_end_and_the_way_out():
    result = check([nightly(schedule="0 14 * * *", timeZone="Europe/Berlin")], gpu_pod(**ON_A), cluster=nodes())
    assert result.decision.message == (
        'Reservation "nightly": [node-held] the pod can run only on held nodes: a is held until 2027-01-15T14:00:00Z '
        "(15:00 Europe/Berlin) at the latest (try again then, or let it use other nodes, or set activeDeadlineSeconds "
        "so that with its grace period it is under 1h)"
    )


def test_the_capacity_check_does_not_take_backfill_for_waiting():
    policies = [nightly(), policy("CapacityCheck", whenBusy="Deny")]
    assert verdict(check(policies, gpu_pod(activeDeadlineSeconds=60), cluster=[*nodes("a"), guard("a")])) == ADMIT


BINDINGS = {
    "an outsider": (gpu_pod(), "a", 0, False),
    "to another node": (gpu_pod(), "b", 0, True),
    "after the window": (gpu_pod(), "a", 120, True),
    "the owner": (gpu_pod(namespace=OWNER), "a", 0, True),
    "no devices": (pod(), "a", 0, True),
    "backfill in time": (gpu_pod(activeDeadlineSeconds=1800), "a", 29, True),
    "backfill too late": (gpu_pod(activeDeadlineSeconds=1800), "a", 30, False),
}


def bind(obj, target, cluster, minutes=0):
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": obj["metadata"], "target": {"name": target}}
    request = review(binding, subResource="binding")["request"]
    return validate(review_of(request), context_of([nightly()], cluster), at(minutes))


@pytest.mark.parametrize(("obj", "target", "minutes", "allowed"), BINDINGS.values(), ids=list(BINDINGS))
def test_binding(obj, target, minutes, allowed):
    assert bind(obj, target, [*nodes(), obj], minutes).allowed == allowed


def test_the_pod_of_a_binding_is_waited_for():
    assert Reference("Pod", "team-a", "pod") in bind(gpu_pod(), "a", nodes()).missing
