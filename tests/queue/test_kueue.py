"""Which pods and Jobs are left to Kueue."""

from datetime import timedelta

import pytest

from tests.queue.simulation import GATE, Simulation, cohort
from tests.support.builders import namespace, node, pod, policy, workload
from tests.support.kueue import EVERY_MARK, INSTALLED, ITS_GATE, POD_SET, QUEUE_NAME, kueue_workload
from tests.support.offline import NOW, check, codes, context_of, gpuwarden, review, write
from tests.support.workloads import controlled_by
from webhook.adapters.marks import GRANT, QUEUED
from webhook.admission.decide import mutate, validate
from webhook.admission.review import read_review
from webhook.controller.queue.handover import wrongly_marked
from webhook.manifests.redaction import redacted
from webhook.model.text import timestamp

SHARE = cohort("research", 1)


def with_metadata(obj, **fields):
    return obj | {"metadata": obj["metadata"] | fields}


def owner(api_version, kind):
    metadata = {"name": "owner", "namespace": "team-a", "uid": f"{kind}-uid"}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def pod_of(controller, name="pod", gpus=1, **fields):
    made = pod(name=name, gpus=gpus, annotations=EVERY_MARK["annotations"], **fields)
    return with_metadata(controlled_by(made, controller, POD_SET), uid=f"{name}-uid")


JOB = with_metadata(workload("Job", pod(gpus=1)), uid="job-uid")
JOB_SET, WRAPPER = owner("jobset.x-k8s.io/v1alpha2", "JobSet"), owner("workload.codeflare.dev/v1beta2", "AppWrapper")
ADMITTED = kueue_workload(JOB)
ELSEWHERE = with_metadata(ADMITTED, namespace="team-b")
MEMBER = pod_of(owner("v1", "ConfigMap"), "member")
POD_GROUP, SET_OF_PODS = kueue_workload(MEMBER, pods=2), kueue_workload(WRAPPER, pods=2)
SET_OF_PODS["metadata"]["ownerReferences"] += POD_GROUP["metadata"]["ownerReferences"]
HALF_DONE = kueue_workload(JOB, pods=2)
HALF_DONE["status"]["reclaimablePods"] = [{"name": "main", "count": 1}]

GATED = {
    "every mark, without Kueue": (pod(gpus=1, **EVERY_MARK), [], True),
    "every mark, with Kueue": (pod(gpus=1, **EVERY_MARK), [INSTALLED], True),
    "every mark, naming a Job's Workload": (pod(gpus=1, **EVERY_MARK), [ADMITTED], True),
    "every mark, naming another kind's": (pod(gpus=1, **EVERY_MARK), [kueue_workload(WRAPPER)], True),
    "Kueue's gate, which anyone can remove": (pod(gpus=1, schedulingGates=ITS_GATE), [INSTALLED], True),
    "of an admitted Job": (pod_of(JOB), [ADMITTED], False),
    "of a Job that waits": (pod_of(JOB), [kueue_workload(JOB, conditions=())], True),
    "of a Job with checks to pass": (pod_of(JOB), [kueue_workload(JOB, conditions=["QuotaReserved"])], True),
    "of a finished Job": (pod_of(JOB), [kueue_workload(JOB, conditions=["Admitted", "Finished"])], True),
    "of a Job in another namespace": (pod_of(JOB), [ELSEWHERE], True),
    "larger than Kueue charged": (pod_of(JOB, gpus=2), [ADMITTED], True),
    "with a claim that Kueue did not see": (pod_of(JOB, claims=["more"]), [ADMITTED], True),
    "one more than Kueue charged": (pod_of(JOB), [ADMITTED, pod_of(JOB, "first")], True),
    "in place of one that failed": (
        pod_of(JOB),
        [ADMITTED, pod_of(JOB, "first") | {"status": {"phase": "Failed"}}],
        False,
    ),
    "in place of one whose quota Kueue took back": (pod_of(JOB), [redacted(HALF_DONE), pod_of(JOB, "first")], True),
    "owned by a member of a pod group": (pod_of(MEMBER), [POD_GROUP, MEMBER], True),
    "naming a Workload that lists its pods": (pod_of(JOB), [SET_OF_PODS], True),
    "of an admitted JobSet": (pod_of(JOB), [kueue_workload(JOB_SET), controlled_by(JOB, JOB_SET)], False),
    "of a kind that gpuwarden does not follow": (pod_of(JOB), [kueue_workload(WRAPPER)], False),
}


@pytest.mark.parametrize("limit", [cohort("research", 8), policy("Placement")], ids=["share", "Placement"])
@pytest.mark.parametrize(("manifest", "cluster", "is_gated"), GATED.values(), ids=list(GATED))
def test_only_kueues_admission_spares_a_pod_the_gate(limit, manifest, cluster, is_gated):
    result = check([limit], manifest, cluster=cluster)
    assert (GATE[0] in result.obj["spec"].get("schedulingGates", ()), codes(result)) == (is_gated, [])


def admitted(manifest, context, **user):
    """Return whether the pod gets the gate, and the codes that refuse it."""
    stored = mutate(read_review(review(manifest, **user)), context, NOW).mutated or manifest
    refusals = validate(read_review(review(stored, **user)), context, NOW).violations
    return "schedulingGates" in stored["spec"], [finding.code for finding in refusals]


def test_only_the_control_planes_pods_take_a_place_without_the_leader():
    context, large = context_of([SHARE], [node(gpus=8), kueue_workload(JOB, gpus=4)]), pod_of(JOB, gpus=4)
    assert admitted(large, context, groups=["system:serviceaccounts:kube-system"]) == (False, [])
    assert admitted(large, context, user="system:kube-controller-manager") == (False, [])
    assert admitted(large, context) == (True, [])
    assert "share-too-small" in admitted(pod_of(JOB, gpus=4, nodeName="node"), context)[1]


@pytest.mark.parametrize("shed", [{"ownerReferences": []}, {"labels": {}}], ids=["owner", "label"])
def test_a_pod_that_sheds_its_tie_keeps_the_place_taken_until_it_ends(shed):
    first = pod_of(JOB, "first", nodeName="node")
    context = context_of([SHARE], [ADMITTED, first])
    context.cluster.apply(with_metadata(first, **shed))
    assert admitted(pod_of(JOB), context, groups=["system:masters"]) == (True, [])
    context.cluster.apply(with_metadata(first, **shed) | {"status": {"phase": "Failed"}})
    assert admitted(pod_of(JOB), context, groups=["system:masters"]) == (False, [])


def test_a_share_can_queue_kueues_pods_too():
    result = check([cohort(nominal=4, kueuePods="Queue")], pod_of(JOB), cluster=[ADMITTED])
    assert result.obj["spec"]["schedulingGates"] == GATE


LARGE_JOB = with_metadata(workload("Job", pod(gpus=8)), labels=QUEUE_NAME)


@pytest.mark.parametrize(
    "manifest",
    [LARGE_JOB, workload("Deployment", pod(gpus=8, labels=QUEUE_NAME)), pod(gpus=8, schedulingGates=ITS_GATE)],
    ids=["Job", "Deployment", "Pod"],
)
def test_the_share_judges_what_is_meant_for_kueue_unless_kueue_is_there(manifest):
    assert codes(check([SHARE], manifest)) == ["share-too-small"]
    assert codes(check([SHARE], manifest, cluster=[INSTALLED])) == []


def test_the_metric_counts_only_kueues_pods():
    def counted(manifest, **request):
        decision = validate(read_review(review(manifest, **request)), context_of([SHARE], [ADMITTED]), NOW)
        return decision.left_to_kueue and decision.left_to_kueue.policy.name

    assert counted(pod_of(JOB)) == counted(pod(gpus=1, schedulingGates=GATE + ITS_GATE)) == "research"
    assert counted(pod(gpus=1, **EVERY_MARK)) is counted(pod_of(JOB), dryRun=True) is None


def test_a_tenant_cannot_remove_the_queues_gate_from_a_pod_at_kueues():
    old, new = (pod(gpus=1, schedulingGates=gates) for gates in (GATE + ITS_GATE, ITS_GATE))
    decision = validate(read_review(review(new, "UPDATE", old)), context_of([SHARE], [INSTALLED]), NOW)
    assert [finding.code for finding in decision.violations] == ["queue-gate-removed"]


def test_running_pods_count_in_their_share_for_as_long_as_kueue_has_not_charged_them():
    simulation = Simulation([cohort("research", 8)], [node(gpus=8)])

    def usage(*changes):
        for obj in changes:
            simulation.context.cluster.apply(obj)
        index = simulation.index
        return index.usage.of(index.trees.shares[0], "gpu")

    first, second = (pod_of(JOB, name, nodeName="node") for name in ("first", "second"))
    assert usage(first, second, kueue_workload(JOB_SET)) == 2
    assert usage(controlled_by(JOB, JOB_SET)) == 1
    assert usage(first | {"status": {"phase": "Succeeded"}}) == 0
    assert usage(kueue_workload(JOB_SET, conditions=())) == 1


def test_a_snapshot_keeps_the_proof(tmp_path):
    running = pod_of(JOB, gpus=4, nodeName="node")
    proof = kueue_workload(JOB_SET, gpus=4)
    proof["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": "secret"}]
    objects = [redacted(obj) for obj in (namespace(), node(gpus=8), controlled_by(JOB, JOB_SET), running, proof)]
    assert "secret" not in str(objects)
    for kept, status in ((objects, 0), (objects[:-1], 1)):
        assert gpuwarden("audit", "-c", write(tmp_path / "cluster.yaml", SHARE, *kept)).exit_code == status


def job(suspend=True, age=None, labels=QUEUE_NAME, annotations=(), suspended_by="helm"):
    """Without an age, it is being created."""
    label_field = {"f:metadata": {"f:labels": {f"f:{key}": {} for key in labels}}}
    managers = [
        {"manager": "helm", "fieldsV1": label_field},
        {"manager": suspended_by, "fieldsV1": {"f:spec": {"f:suspend": {}}}},
    ]
    stored = {} if age is None else {"uid": "job-uid", "creationTimestamp": timestamp(NOW - timedelta(seconds=age))}
    made = workload("Job", pod(gpus=1), suspend=suspend)
    return with_metadata(made, labels=labels, annotations=dict(annotations), managedFields=managers, **stored)


WAITING, RUNNING = job(age=1, annotations={QUEUED: "1"}), job(False, age=1, annotations={GRANT: "granted"})
MUTATIONS = {
    "written for Kueue, without it": (None, job(), [], (True, {QUEUED})),
    "suspended without the label": (None, job(labels={}), [], (True, set())),
    "labelled and not suspended": (None, job(False), [], (True, {QUEUED})),
    "with Kueue": (None, job(), [INSTALLED], (True, set())),
    "labelled by Kueue's webhook": (None, job(annotations={QUEUED: "1"}), [INSTALLED], (True, set())),
    "applied again while it waits": (WAITING, job(age=1), [], (True, {QUEUED})),
    "applied again while it runs": (RUNNING, job(age=1), [], (False, {GRANT})),
    "suspended by hand while it runs": (RUNNING, job(age=1, suspended_by="kubectl-patch"), [], (True, set())),
    "applied again once suspended by hand": (job(age=1), job(age=1), [], (True, set())),
    "resumed by Kueue": (job(age=900), job(False, age=900), [ADMITTED], (False, set())),
    "suspended by Kueue": (job(False, age=900), job(age=900), [ADMITTED], (True, set())),
    "taken by Kueue without a label": (WAITING, job(False, age=1, labels={}), [ADMITTED], (False, set())),
}


@pytest.mark.parametrize(("old", "new", "cluster", "expected"), MUTATIONS.values(), ids=list(MUTATIONS))
def test_whether_a_job_is_suspended_and_marked(old, new, cluster, expected):
    request = read_review(review(new, "UPDATE" if old else "CREATE", old))
    stored = mutate(request, context_of([SHARE], cluster), NOW).mutated or new
    assert (stored["spec"]["suspend"], set(stored["metadata"]["annotations"])) == expected


HANDOVERS = {
    "no Kueue": ([job(age=1)], True),
    "no label": ([job(age=1, labels={})], False),
    "suspended by hand": ([job(age=1, suspended_by="kubectl-patch")], False),
    "in no share": ([with_metadata(job(age=1), namespace="other")], False),
    "queued already": ([WAITING], False),
    "Kueue may yet take it": ([job(age=5), INSTALLED], False),
    "only Kueue's CRDs": ([job(age=20), INSTALLED], True),
    "Kueue may have a backlog": ([job(age=20), ELSEWHERE], False),
    "Kueue passes over its namespace": ([job(age=400), ELSEWHERE], True),
    "it waits in Kueue": ([job(age=400), kueue_workload(JOB, conditions=())], False),
    "it waits in both queues": ([WAITING, kueue_workload(JOB, conditions=())], True),
}


@pytest.mark.parametrize(("cluster", "changes_hands"), HANDOVERS.values(), ids=list(HANDOVERS))
def test_which_stored_jobs_change_hands(cluster, changes_hands):
    context = context_of([cohort("research", 1, match={"namespaces": ["team-a"]})], cluster)
    assert bool(wrongly_marked(context, NOW)) == changes_hands
