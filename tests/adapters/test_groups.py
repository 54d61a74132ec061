"""Groups, from pods with the labels that the operators' controllers write."""

from collections import Counter

import pytest

from tests.support.builders import NAMESPACE, pod, workload
from tests.support.workloads import (
    asking,
    controlled_by,
    custom,
    job_set,
    kubeflow_job,
    leader_worker_set,
    ray_spec,
    replicated_job,
)
from webhook.adapters.stored import groups_in
from webhook.adapters.table import concurrent_pods
from webhook.cluster.groups import finished_members, group_of
from webhook.cluster.known_kinds import kind_of
from webhook.cluster.state import ClusterState, DirtyPods
from webhook.manifests.redaction import redacted
from webhook.model.errors import FieldError, dotted
from webhook.model.pods.pod import read_pod, read_stored_pod

GPU, CPU = asking(1), asking(0)
A_JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "child", "uid": "child"}}
A_STATEFUL_SET = A_JOB | {"apiVersion": "apps/v1", "kind": "StatefulSet"}


def job(parallelism=4, completions=4, mode="Indexed", **status):
    made = workload("Job", pod(gpus=1), parallelism=parallelism, completions=completions, completionMode=mode)
    return made | {"status": status}


def with_uid(owner, uid="uid"):
    return owner | {"metadata": owner["metadata"] | {"uid": uid}}


def member(owner, prefix="", **labels):
    return controlled_by(pod(gpus=1), owner, {prefix + key.replace("_", "-"): value for key, value in labels.items()})


def of_job_set(role, jobs=1, pods=1, attempt="0", uid="uid"):
    shared = {"jobset_name": "app", "jobset_uid": uid, "replicatedjob_name": role, "restart_attempt": attempt}
    found = []
    for index in range(jobs * pods):
        found.append(member(A_JOB, "jobset.sigs.k8s.io/", job_index=str(index // pods), **shared))
        found[-1]["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"] = str(index % pods)
    return found


def of_replica(replica, indexes, size=None):
    prefix = "leaderworkerset.sigs.k8s.io/"
    found = [member(A_STATEFUL_SET, prefix, name="app", group_index=replica, worker_index=str(i)) for i in indexes]
    for made in found if size else ():
        made["metadata"]["annotations"] = {f"{prefix}size": str(size)}
    return found


def of_kubeflow(owner, **roles):
    return [member(owner, "training.kubeflow.org/", replica_type=role) for role in roles for _ in range(roles[role])]


def of_mpi(owner, workers):
    launcher = member(A_JOB, "training.kubeflow.org/", job_name="app", job_role="launcher")
    return [launcher, *[member(owner, "training.kubeflow.org/", job_name="app", job_role="worker")] * workers]


def implied(stored, cluster):
    """Its group under `groups: Auto`, with the size that it still waits for."""
    found = group_of(stored, cluster, auto=True)
    return found._replace(size=found.size - finished_members(found, stored, cluster)) if found and found.size else found


def groups(owner, pods):
    """For each group, its name, its size and how many of the pods are in it. A snapshot must give the same."""
    answers = []
    for form in (lambda obj: obj, redacted):
        cluster = ClusterState.of([form(with_uid(owner))])
        found = Counter(filter(None, (implied(read_stored_pod(form(made)), cluster) for made in pods)))
        assert len({group.key for group in found}) == len(found)
        answers.append([(group.name, group.size, count) for group, count in found.items()])
    assert answers[0] == answers[1]
    return answers[0]


TWO_JOBS = replicated_job("a", GPU, 2, 2), replicated_job("b", GPU, 1, 3)
THEIR_PODS = [*of_job_set("a", 2, 2), *of_job_set("b", 1, 3)]
AFTER_A = [{"name": "a", "status": "Ready"}]
EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
TORCH = kubeflow_job("PyTorchJob", {"Master": (1, GPU), "Worker": (3, GPU)})
MPI = kubeflow_job("MPIJob", {"Launcher": (1, GPU), "Worker": (2, GPU)})
RAY = custom(
    "RayCluster",
    ray_spec(
        GPU,
        {"groupName": "big", "replicas": 3, "minReplicas": 2, "numOfHosts": 2, "template": GPU},
        {"groupName": "spare", "replicas": 1, "template": GPU},
        {"groupName": "off", "minReplicas": 5, "suspend": True, "template": GPU},
        {"groupName": "cpu", "minReplicas": 5, "template": CPU},
    )
    | {"enableInTreeAutoscaling": True},
)
RAY_PODS = [
    member(RAY, "ray.io/", node_type="head"),
    *(member(RAY, "ray.io/", group=g) for g in [*["big"] * 6, "spare"]),
]


JAX = kubeflow_job("JAXJob", {"Worker": (3, GPU)})
XGBOOST = kubeflow_job("XGBoostJob", {"Master": (1, GPU), "Worker": (2, GPU)})
VOLCANO = custom("VolcanoJob", {"tasks": [{"name": "w", "replicas": 4, "template": GPU}]})
VOLCANO_PODS = [member(VOLCANO, "volcano.sh/", task_spec="w")] * 4


def edited(obj, **spec):
    return obj | {"spec": obj["spec"] | spec}


CASES = {
    "an Indexed Job": (job(), [member(job())] * 4, [("app", 4, 4)]),
    "a Job of more pods than one sync creates": (job(600, 600), [member(job())], [("app", 600, 1)]),
    "a Job with finished indexes": (job(9, 9, succeeded=2, failedIndexes="0,3-5"), [member(job())], [("app", 3, 1)]),
    "a Job in waves": (job(2, 4), [member(job())], []),
    "a Job without indexes": (job(mode="NonIndexed"), [member(job())], []),
    "a Job of one pod": (job(1, 1), [member(job())], []),
    "a Job that cannot be read": (job(-1, "many"), [member(job())], []),
    "a JobSet": (job_set(*TWO_JOBS, replicated_job("cpu", CPU)), THEIR_PODS, [("app", 7, 7)]),
    "a JobSet whose pods lack its uid": (job_set(TWO_JOBS[1]), of_job_set("b", 1, 3, uid=""), [("app", 3, 3)]),
    "a JobSet's restart": (
        job_set(TWO_JOBS[1]),
        [*of_job_set("b"), *of_job_set("b", 1, 3, attempt="1")],
        [("app", 3, 1), ("app", 3, 3)],
    ),
    "a JobSet with a finished Job": (
        job_set(*TWO_JOBS) | {"status": {"replicatedJobsStatus": [{"name": "a", "succeeded": 1}]}},
        THEIR_PODS[2:],
        [("app", 5, 5)],
    ),
    "a JobSet in order": (
        job_set(*TWO_JOBS, startupPolicy={"startupPolicyOrder": "InOrder"}),
        THEIR_PODS,
        [("app-a", 4, 4), ("app-b", 3, 3)],
    ),
    "a JobSet with dependencies": (
        job_set(TWO_JOBS[0], TWO_JOBS[1] | {"dependsOn": AFTER_A}, replicated_job("c", GPU, dependsOn=AFTER_A)),
        [*THEIR_PODS, *of_job_set("c")],
        [("app", 4, 4), ("app-b", 4, 4)],
    ),
    "a JobSet with exclusive placement": (
        job_set(replicated_job("a", GPU, 2, 3), annotations=EXCLUSIVE),
        of_job_set("a", 2, 3),
        [("app-a-0", 2, 2), ("app-a-1", 2, 2)],
    ),
    "exclusive placement by node selector": (
        job_set(*TWO_JOBS, annotations=EXCLUSIVE | {"alpha.jobset.sigs.k8s.io/node-selector": "true"}),
        THEIR_PODS,
        [("app", 7, 7)],
    ),
    "a LeaderWorkerSet": (
        leader_worker_set(3, GPU, replicas=2),
        [*of_replica("0", range(3)), *of_replica("1", range(3))],
        [("app-0", 3, 3), ("app-1", 3, 3)],
    ),
    "a leader without devices": (leader_worker_set(3, GPU, CPU), of_replica("0", (1, 2)), [("app-0", 2, 2)]),
    "LeaderReady": (
        leader_worker_set(3, GPU, startupPolicy="LeaderReady"),
        of_replica("0", range(3)),
        [("app-0", 2, 2)],
    ),
    "a LeaderWorkerSet with exclusive placement": (
        leader_worker_set(3, GPU, annotations={"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}),
        of_replica("0", range(3)),
        [("app-0", 2, 2)],
    ),
    "a replica from before a resize": (leader_worker_set(8, GPU), of_replica("0", range(2), size=2), [("app-0", 2, 2)]),
    "a PyTorchJob": (TORCH, of_kubeflow(TORCH, master=1, worker=3), [("app", 4, 4)]),
    "an elastic one": (edited(TORCH, elasticPolicy={"minReplicas": 1}), of_kubeflow(TORCH, worker=3), [("app", 2, 3)]),
    "an MPIJob": (MPI, of_mpi(MPI, 2), [("app", 3, 3)]),
    "an MPIJob of v1": (
        MPI | {"apiVersion": "kubeflow.org/v1"},
        of_kubeflow(MPI, launcher=1, worker=2),
        [("app", 3, 3)],
    ),
    "a launcher that waits": (
        edited(MPI, launcherCreationPolicy="WaitForWorkersReady"),
        of_mpi(MPI, 2),
        [("app", 2, 2)],
    ),
    "a RayCluster": (RAY, RAY_PODS, [("app", 5, 8)]),
    "one without its autoscaler": (edited(RAY, enableInTreeAutoscaling=False), RAY_PODS, [("app", 8, 8)]),
    "a JAXJob": (JAX, of_kubeflow(JAX, worker=3), [("app", 3, 3)]),
    "an XGBoostJob": (XGBOOST, of_kubeflow(XGBOOST, master=1, worker=2), [("app", 3, 3)]),
    "a Volcano Job": (VOLCANO, VOLCANO_PODS, [("app", 4, 4)]),
    "one with minAvailable": (edited(VOLCANO, minAvailable=3), VOLCANO_PODS, [("app", 3, 4)]),
}


@pytest.mark.parametrize(("owner", "pods", "expected"), CASES.values(), ids=CASES)
def test_groups(owner, pods, expected):
    assert groups(owner, pods) == expected
    if sizes := {
        size for _, size, _ in expected if "annotations" not in pods[0]["metadata"] and not owner.get("status")
    }:
        assert {sum(found.values()) for found in groups_in(kind_of(owner), owner)} == sizes


@pytest.mark.parametrize("case", ["an Indexed Job", "a JobSet", "a LeaderWorkerSet", "an MPIJob", "a RayCluster"])
def test_pods_wait_for_their_owner_and_hear_of_it(case):
    owner, (made, *_), [(_, size, _), *_] = CASES[case]
    cluster = ClusterState.of([made])
    stored, dirty = cluster.pods[f"{NAMESPACE}/pod"], DirtyPods(cluster)

    def size_after(change):
        dirty.keys.clear()
        change()
        assert list(dirty.keys) == [stored.key]
        return (found := implied(stored, cluster)) and (found.size or "unknown")

    assert size_after(lambda: cluster.apply(with_uid(owner))) == size
    changes = cluster.changes
    cluster.apply(with_uid(owner) | {"status": {"active": 1}})
    assert cluster.changes == changes
    assert size_after(lambda: cluster.remove(owner["kind"], f"{NAMESPACE}/app")) == "unknown"
    assert size_after(lambda: cluster.set_unavailable({owner["kind"]})) is None


def test_a_second_run_and_another_namespace_are_other_groups():
    first, second = with_uid(job(), "first"), with_uid(job(), "second")
    cluster = ClusterState.of([first])
    before = implied(read_pod(member(first)), cluster)
    cluster.apply(second)
    stranger = member(second)
    stranger["metadata"]["namespace"] = "other"
    found = [before, *(implied(read_pod(made), cluster) for made in (member(second), stranger))]
    assert [group.size for group in found] == [4, 4, None]
    assert len({group.key for group in found}) == 3


def test_a_pod_group_waits_only_for_its_device_pods():
    def group(**policy):
        metadata = {"name": "group", "namespace": NAMESPACE, "uid": "uid"}
        spec = {"schedulingPolicy": policy}
        return {"apiVersion": "scheduling.k8s.io/v1alpha2", "kind": "PodGroup", "metadata": metadata, "spec": spec}

    named = {"schedulingGroup": {"podGroupName": "group"}}
    cluster = ClusterState.of([pod(gpus=1, **named)])
    stored = cluster.pods[f"{NAMESPACE}/pod"]
    assert implied(stored, cluster).size is None
    cluster.apply(redacted(group(gang={"minCount": 4})))
    assert implied(stored, cluster).size == 4
    dirty = DirtyPods(cluster)
    cluster.apply(pod(name="launcher", **named))
    assert (implied(stored, cluster).size, list(dirty.keys)) == (3, [stored.key])
    cluster.remove("Pod", f"{NAMESPACE}/launcher")
    assert implied(stored, cluster).size == 4
    cluster.apply(group(basic={}))
    assert implied(stored, cluster) is None


def by_name(counts):
    return {dotted(path).removeprefix("spec."): count for path, count in counts.items()}


NIGHTLY = workload("CronJob", pod(gpus=1))
NIGHTLY["spec"]["jobTemplate"] = {"spec": job()["spec"]}
TRAINER = {"numNodes": 3, "resourcesPerNode": GPU["spec"]["containers"][0]["resources"]}
RAY_JOB = custom("RayJob", {"rayClusterSpec": ray_spec(CPU, RAY["spec"]["workerGroupSpecs"][0])})
HEAD, WORKERS = "rayClusterSpec.headGroupSpec.template", "rayClusterSpec.workerGroupSpecs[0].template"
MANIFESTS = {
    "Deployment": (workload("Deployment", pod(gpus=1), replicas=3), [], {"template": 3}),
    "DaemonSet": (workload("DaemonSet", pod(gpus=1)), [], {"template": 1}),
    "Job": (job(8, 3), [], {"template": 3}),
    "CronJob": (NIGHTLY, [{"jobTemplate.spec.template": 4}], {"jobTemplate.spec.template": 4}),
    "LeaderWorkerSet": (
        leader_worker_set(3, GPU, replicas=2),
        [{"leaderWorkerTemplate.workerTemplate": 3}],
        {"leaderWorkerTemplate.workerTemplate": 6},
    ),
    "TFJob": (
        kubeflow_job("TFJob", {"PS": (2, GPU)}),
        [{"tfReplicaSpecs.PS.template": 2}],
        {"tfReplicaSpecs.PS.template": 2},
    ),
    "TrainJob": (custom("TrainJob", {"trainer": TRAINER}), [{"trainer": 3}], {"trainer": 3}),
    "RayJob": (RAY_JOB, [{WORKERS: 6}], {HEAD: 1, WORKERS: 6}),
    "VolcanoJob": (
        custom("VolcanoJob", {"tasks": [{"replicas": 2, "template": GPU}]}),
        [{"tasks[0].template": 2}],
        {"tasks[0].template": 2},
    ),
    "": ({"spec": {"template": GPU}}, [], {"template": 1}),
}


@pytest.mark.parametrize("kind", MANIFESTS)
def test_a_manifest_says_its_groups_and_pods(kind):
    manifest, expected_groups, expected_pods = MANIFESTS[kind]
    assert [by_name(found) for found in groups_in(kind, manifest)] == expected_groups
    assert by_name(concurrent_pods(kind, manifest)) == expected_pods


@pytest.mark.parametrize("read", [groups_in, concurrent_pods])
def test_a_bad_number_is_named(read):
    with pytest.raises(FieldError, match=r"^spec\.replicatedJobs\[0\]\.replicas: "):
        read("JobSet", job_set(replicated_job("a", GPU, replicas=-1)))
    with pytest.raises(FieldError, match=r"^spec\.pytorchReplicaSpecs\.Worker\.replicas: "):
        read("PyTorchJob", kubeflow_job("PyTorchJob", {"Worker": ("many", GPU)}))


def test_a_job_set_does_not_wait_for_indexes_that_its_jobs_have_finished():
    parent = with_uid(job_set(replicated_job("w", GPU, 2, 4)))
    child = controlled_by(with_uid(job(succeeded=3), "child"), parent)
    child["metadata"]["name"] = "app-w-1"
    assert implied(read_pod(of_job_set("w")[0]), ClusterState.of([parent, child])).size == 5


@pytest.mark.parametrize(("case", "is_group"), [("an Indexed Job", False), ("a JobSet", False), ("a JAXJob", True)])
def test_without_auto_only_kinds_that_cannot_run_in_part_are_groups(case, is_group):
    owner, (made, *_), _ = CASES[case]
    assert bool(group_of(read_pod(made), ClusterState.of([with_uid(owner)]), auto=False)) == is_group
