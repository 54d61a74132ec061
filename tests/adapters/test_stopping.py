"""What each adapter says about suspending, finishing and losing a pod."""

import pytest

from tests.support.builders import container
from tests.support.workloads import KUBEFLOW_FIELDS, RUNNABLE_KINDS, examples, runnable
from webhook.adapters.stored import read_workload
from webhook.adapters.table import adapter_of
from webhook.manifests.redaction import redacted
from webhook.model.decoding import section

EXAMPLES = {kind: manifest for kind, (manifest, _) in examples(container(gpus=1)).items()}
ELSEWHERE = "kueue.x-k8s.io/multikueue"


def adapter(kind, status=None, **spec):
    """A snapshot must say the same."""
    manifest = runnable(kind, "app", **spec) | {"status": status or {}}
    assert adapter_of(kind, redacted(manifest)) == adapter_of(kind, manifest)
    return adapter_of(kind, manifest)


@pytest.mark.parametrize("kind", RUNNABLE_KINDS)
def test_the_field_that_the_queue_sets_is_the_one_that_the_operator_reads(kind):
    manifest, field = runnable(kind, "app"), ("spec", *["runPolicy"] * (kind in KUBEFLOW_FIELDS), "suspend")
    before = read_workload(kind, manifest)
    assert (before.adapter.suspend_field, before.can_be_suspended, before.adapter.is_suspended) == (field, True, False)
    section(manifest, *field[:-1])["suspend"] = True
    assert adapter_of(kind, manifest).is_suspended


@pytest.mark.parametrize("kind", [kind for kind in EXAMPLES if kind not in RUNNABLE_KINDS])
def test_no_other_kind_is_suspended(kind):
    assert not adapter_of(kind, EXAMPLES[kind]).can_be_suspended


SUSPENDING = {
    "a RayJob that keeps its cluster": ("RayJob", {"shutdownAfterJobFinishes": False}, False),
    "a RayJob on another's cluster": ("RayJob", {"clusterSelector": {"ray.io/cluster": "shared"}}, False),
    "a RayJob that waits for a submission": ("RayJob", {"submissionMode": "InteractiveMode"}, False),
    "a RayJob with a sidecar": ("RayJob", {"submissionMode": "SidecarMode"}, True),
    "a RayCluster of KubeRay's": ("RayCluster", {"managedBy": "ray.io/kuberay-operator"}, True),
    "a RayCluster that runs elsewhere": ("RayCluster", {"managedBy": ELSEWHERE}, False),
    "a TrainJob that runs elsewhere": ("TrainJob", {"managedBy": ELSEWHERE}, False),
    "a JobSet of its own controller's": ("JobSet", {"managedBy": "jobset.sigs.k8s.io/jobset-controller"}, True),
    "a JobSet that runs elsewhere": ("JobSet", {"managedBy": ELSEWHERE}, False),
    "an MPIJob of its operator's": ("MPIJob", {"runPolicy": {"managedBy": "kubeflow.org/mpi-operator"}}, True),
    "a TFJob that runs elsewhere": ("TFJob", {"runPolicy": {"managedBy": ELSEWHERE}}, False),
}


@pytest.mark.parametrize(("kind", "spec", "expected"), SUSPENDING.values(), ids=SUSPENDING)
def test_what_can_be_suspended(kind, spec, expected):
    assert adapter(kind, **spec).can_be_suspended == expected


def condition(name, status="True"):
    return {"conditions": [{"type": name, "status": status}]}


ENDINGS = [
    *(("JobSet", {"terminalState": state}, bool(state)) for state in ("Completed", "Failed", "")),
    *(("TrainJob", condition(name), name != "Suspended") for name in ("Complete", "Failed", "Suspended")),
    *(("PyTorchJob", condition(name), name != "Restarting") for name in ("Succeeded", "Failed", "Restarting")),
    ("MPIJob", condition("Failed", "False"), False),
    ("RayCluster", condition("RayClusterSuspended"), False),
    *(("RayJob", {"jobDeploymentStatus": state}, True) for state in ("Complete", "Failed", "ValidationFailed")),
    *(("RayJob", {"jobDeploymentStatus": state}, False) for state in ("Retrying", "Suspended")),
    *(("SparkApplication", {"applicationState": {"state": state}}, True) for state in ("COMPLETED", "FAILED")),
    *(("SparkApplication", {"applicationState": {"state": state}}, False) for state in ("FAILING", "SUSPENDED")),
]


@pytest.mark.parametrize(("kind", "status", "expected"), ENDINGS)
def test_what_has_finished(kind, status, expected):
    assert adapter(kind, status).is_finished == expected


[JOB] = runnable("JobSet", "app")["spec"]["replicatedJobs"]
DEADLINE = {"activeDeadlineSeconds": 60}
DEADLINES = [
    ("JobSet", {"replicatedJobs": [JOB, {"name": "b", "template": {"spec": JOB["template"]["spec"] | DEADLINE}}]}),
    ("TrainJob", DEADLINE),
    *((kind, {"runPolicy": DEADLINE}) for kind in KUBEFLOW_FIELDS),
    ("RayJob", DEADLINE),
    ("RayJob", {"preRunningDeadlineSeconds": 60}),
]


@pytest.mark.parametrize(("kind", "spec"), DEADLINES)
def test_what_has_a_deadline(kind, spec):
    assert (adapter(kind).has_deadline, adapter(kind, **spec).has_deadline) == (False, True)


def elastic(restart_policy, **spec):
    workers = runnable("PyTorchJob", "app")["spec"]["pytorchReplicaSpecs"]["Worker"] | {"restartPolicy": restart_policy}
    return {"pytorchReplicaSpecs": {"Worker": workers}, "elasticPolicy": {"minReplicas": 1}, **spec}


AUTOSCALED = runnable("RayCluster", "app", enableInTreeAutoscaling=True)["spec"]
EVICTIONS = {
    **{f"a {kind}": (kind, {}, False) for kind in (*KUBEFLOW_FIELDS, "RayJob", "SparkApplication")},
    **{f"a {kind}": (kind, {}, True) for kind in ("JobSet", "TrainJob", "RayCluster", "VolcanoJob")},
    "an elastic PyTorchJob": ("PyTorchJob", elastic("OnFailure"), True),
    "one that restarts nothing": ("PyTorchJob", elastic("Never"), False),
    "one without retries": ("PyTorchJob", elastic("OnFailure", runPolicy={"backoffLimit": 0}), False),
    "a TFJob with dynamic workers": ("TFJob", {"enableDynamicWorker": True}, True),
    "a RayJob with its autoscaler": ("RayJob", {"rayClusterSpec": AUTOSCALED}, True),
    **{
        f"a Volcano policy for {trigger}": ("VolcanoJob", {"policies": [trigger | {"action": "RestartJob"}]}, survives)
        for trigger, survives in (
            ({"event": "PodEvicted"}, False),
            ({"events": ["TaskCompleted", "PodFailed"]}, False),
            ({"event": "*"}, False),
            ({"event": "PodPending", "timeout": "10m"}, False),
            ({"exitCode": 143}, False),
            ({"event": "TaskCompleted"}, True),
        )
    },
}


@pytest.mark.parametrize(("kind", "spec", "expected"), EVICTIONS.values(), ids=EVICTIONS)
def test_what_survives_an_eviction(kind, spec, expected):
    assert adapter(kind, **spec).survives_eviction == expected
