"""What admission does for the queue."""

import pytest

from tests.queue.simulation import GATE, cohort, in_group, team
from tests.support.builders import claim, device_class, gpus, node, pod, resource_slice, workload
from tests.support.offline import NOW, check, codes, context_of, review
from webhook.admission.decide import validate
from webhook.admission.review import review_of
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE

TREE = [cohort(nominal=4), team("team-a")]
OTHER = {"name": "example.com/other"}
HARDWARE = [node(), device_class(), resource_slice("node", gpus(4)), device_class("nic.example.com")]

GATES = {
    "a GPU pod": (pod(gpus=1), GATE),
    "beside another gate": (pod(gpus=1, schedulingGates=[OTHER]), [OTHER, *GATE]),
    "only once": (pod(gpus=1, schedulingGates=GATE), GATE),
    "a pod whose claim does not exist yet": (pod(claims=["later"]), GATE),
    "not a CPU pod": (pod(), None),
    "not another team's": (pod(gpus=1, namespace="team-b"), None),
}


@pytest.mark.parametrize(("manifest", "gates"), GATES.values(), ids=list(GATES))
def test_which_pods_are_gated(manifest, gates):
    result = check(TREE, manifest)
    assert (codes(result), result.obj["spec"].get("schedulingGates")) == ([], gates)


REFUSALS = {
    "all that the share reaches": (pod(gpus=4), []),
    "more": (pod(gpus=5), ["share-too-small"]),
    "more, in a workload": (workload("Job", pod(gpus=5)), ["share-too-small"]),
    "a workload needs no gate": (workload("Deployment", pod(gpus=1)), []),
    "a group without a size": (pod(gpus=1, labels={GROUP_LABEL: "job"}), ["group-size"]),
    "a group of no pods": (pod(gpus=1, **in_group("job", 0)), ["group-size"]),
    "the size as a label": (pod(gpus=1, labels={GROUP_LABEL: "job", GROUP_SIZE: "2"}), []),
}


@pytest.mark.parametrize(("manifest", "expected"), REFUSALS.values(), ids=list(REFUSALS))
def test_what_is_refused(manifest, expected):
    assert codes(check(TREE, manifest)) == expected


def test_a_refusal_gives_both_numbers():
    assert "asks for 5 gpu, and this share can never hold more than 4" in check(TREE, pod(gpus=5)).decision.message


@pytest.mark.parametrize("fields", [{}, {"quotas": []}])
def test_a_share_with_a_missing_parent_gates_and_refuses_only_what_cannot_wait(fields):
    orphan = [team("team-a", **fields)]
    result = check(orphan, pod(gpus=8, **in_group("job", 2)))
    assert (codes(result), result.obj["spec"].get("schedulingGates")) == ([], GATE)
    assert codes(check(orphan, pod(gpus=8, nodeName="node"))) == ["queue-node-name"]


@pytest.mark.parametrize(("parent", "text"), [("gone", "does not exist"), ("team-a", "form a cycle")])
def test_a_pod_of_a_broken_share_is_warned(parent, text):
    (notice,) = check([team("team-a", 1, parent=parent)], pod(gpus=1)).decision.notices
    assert (notice.code, text in notice.message) == ("share-broken", True)


@pytest.mark.parametrize(("mode", "told"), [("Warn", "notices"), ("Audit", "audited")])
def test_other_modes_only_say_that_the_pod_would_wait(mode, told):
    running = pod(name="running", gpus=3, nodeName="node")
    result = check([cohort(nominal=4), team("team-a", mode=mode)], pod(gpus=2), cluster=[running])
    assert "schedulingGates" not in result.obj["spec"]
    assert [each.code for each in getattr(result.decision, told)] == ["would-wait"]


def violations(obj, policies=TREE, **fields):
    decision = validate(review_of(review(obj, **fields)["request"]), context_of(policies), NOW)
    return [each.code for each in decision.violations]


def test_a_pod_that_missed_mutation_is_refused():
    assert violations(pod(gpus=1)) == ["queue-gate-missing"]


BY_LABEL = [cohort(nominal=4), team("a", match={"selector": {"matchLabels": {"team": "a"}}})]
UPDATES = {
    "removing the gate": (BY_LABEL, {"labels": {"team": "a"}}, True),
    "while leaving the share": (BY_LABEL, {}, True),
    "while posing as Kueue's": (TREE, {"labels": {"kueue.x-k8s.io/managed": "true"}}, True),
    "keeping it": (TREE, {"schedulingGates": GATE}, False),
    "outside any share": ([team("team-b", 1, parent=None)], {}, False),
}


@pytest.mark.parametrize(("policies", "fields", "refused"), UPDATES.values(), ids=list(UPDATES))
def test_only_gpuwarden_removes_the_gate(policies, fields, refused):
    old = pod(gpus=1, labels={"team": "a"}, schedulingGates=[*GATE, OTHER])
    assert violations(pod(gpus=1, **fields), policies, operation="UPDATE", old=old) == ["queue-gate-removed"] * refused


@pytest.mark.parametrize(("gates", "expected"), [([], ["queue-claim-late"]), (GATE, [])], ids=["past", "waiting"])
def test_a_claim_cannot_be_swapped_under_a_pod_that_is_past_the_queue(gates, expected):
    assert codes(check(TREE, claim(), cluster=[*HARDWARE, pod(claims=["claim"], schedulingGates=gates)])) == expected
