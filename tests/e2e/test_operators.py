"""Every kind that the queue suspends waits, starts, is preempted, resumes and completes.

The API server, the scheduler and the Job controller are real. The operators and the kubelet are stand-ins.
"""

import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import NAMESPACE, namespace, node, pod, policy
from tests.support.control_plane import RequestFailed, eventually
from tests.support.warden import enforce, installed
from tests.support.workloads import KUBEFLOW_FIELDS, RUNNABLE_KINDS, asking, custom, definition, runnable

LENDER, GPUS = "team-b", 64
CUSTOM_KINDS = [kind for kind in RUNNABLE_KINDS if kind != "Job"]
CASE = "example.com/case"
"""A label that the stand-ins pass on, so that each pod says which manifest it comes from."""


def name_of(obj):
    return obj["metadata"]["name"]


def is_suspended(obj):
    return bool(obj["spec"].get("suspend") or obj["spec"].get("runPolicy", {}).get("suspend"))


def is_stopping(obj):
    return "deletionTimestamp" in obj["metadata"]


def phase_of(a_pod):
    if is_stopping(a_pod):
        return "Stopping"
    return "Gated" if a_pod["spec"].get("schedulingGates") else a_pod["status"]["phase"]


def outcome_of(obj):
    """`Succeeded`, `Failed` or None, in whichever words its kind has for that."""
    status = obj.get("status", {})
    said = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
    said |= {status.get("terminalState"), status.get("jobDeploymentStatus")}
    said.add(status.get("applicationState", {}).get("state", "").title())
    if said & {"Failed", "ValidationFailed"} or status.get("failed"):
        return "Failed"
    return "Succeeded" if said & {"Succeeded", "Complete", "Completed"} else None


def with_labels(template, labels):
    return template | {"metadata": {"labels": template.get("metadata", {}).get("labels", {}) | labels}}


def prefixed(prefix, **labels):
    return {f"{prefix}/{name.replace('_', '-')}": value for name, value in labels.items()}


class StandIns:
    """Each `step` is one pass of the kubelet and of every operator. They share no code with the adapters."""

    def __init__(self, plane):
        self.plane, self.objects = plane, []
        self.is_work_done = False
        self._ray_clusters_made = 0

    def step(self):
        self.objects = [obj for kind in (*RUNNABLE_KINDS, "Pod") for obj in self.plane.list(kind, NAMESPACE)]
        operators = dict.fromkeys(KUBEFLOW_FIELDS, self._training_job) | {
            "JobSet": self._job_set,
            "TrainJob": self._train_job,
            "MPIJob": self._mpi_job,
            "RayCluster": self._ray_cluster,
            "RayJob": self._ray_job,
            "SparkApplication": self._spark_application,
            "Pod": self._kubelet,
        }
        for obj in (obj for obj in self.objects if obj["kind"] != "Job" and not outcome_of(obj)):
            try:
                operators[obj["kind"]](obj)
            except RequestFailed as error:
                if error.status not in (404, 409):
                    raise

    def state_of(self, manifest):
        """How it has ended, or else whether it is suspended and what its pods do."""
        own = [obj for obj in self.objects if obj["metadata"].get("labels", {}).get(CASE) == name_of(manifest)]
        top = next(obj for obj in own if obj["kind"] == manifest["kind"])
        if any(outcome_of(obj) == "Failed" for obj in own):
            return "Failed"
        phases = Counter(phase_of(obj) for obj in own if obj["kind"] == "Pod")
        parts = ["Suspended"] * is_suspended(top) + [f"{count} {phase}" for phase, count in sorted(phases.items())]
        return outcome_of(top) or ", ".join(parts)

    def run_until(self, manifests, expected, seconds=40):
        """Each manifest's state, once all are as expected or have failed, or else when the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            self.step()
            states = {name: self.state_of(manifests[name]) for name in expected}
            if all(states[name] in (expected[name], "Failed") for name in states) or time.monotonic() > deadline:
                return states
            time.sleep(0.2)

    def _kubelet(self, a_pod):
        phase = a_pod["status"]["phase"]
        if "nodeName" not in a_pod["spec"]:
            return
        if is_stopping(a_pod) and phase in ("Succeeded", "Failed"):
            self._delete(a_pod, gracePeriodSeconds=0)
        elif is_stopping(a_pod):
            self._set_status(a_pod, phase="Failed")
        elif phase == "Pending":
            self._set_status(a_pod, phase="Running")
        elif self.is_work_done and phase == "Running" and "ray.io/cluster" not in a_pod["metadata"]["labels"]:
            self._set_status(a_pod, phase="Succeeded")

    def _job_set(self, job_set):
        """It fails with any of its Jobs, and resumes one that somebody else has suspended."""
        name, jobs = name_of(job_set), self._children(job_set, "Job")
        outcomes = set(map(outcome_of, jobs))
        if "Failed" in outcomes or outcomes == {"Succeeded"}:
            self._set_status(job_set, terminalState="Failed" if "Failed" in outcomes else "Completed")
            return
        for job in job_set["spec"]["replicatedJobs"]:
            labels = prefixed(
                "jobset.sigs.k8s.io",
                jobset_name=name,
                jobset_uid=job_set["metadata"]["uid"],
                replicatedjob_name=job["name"],
                job_index="0",
                restart_attempt="0",
            )
            self._keep_job(job_set, f"{name}-{job['name']}-0", job["template"]["spec"], labels)

    def _train_job(self, train_job):
        job_set = runnable("JobSet", name_of(train_job), suspend=is_suspended(train_job))
        for made in self._children(train_job, "JobSet"):
            if outcome := outcome_of(made):
                self._set_condition(train_job, "Complete" if outcome == "Succeeded" else "Failed")
        self._keep(train_job, job_set)

    def _training_job(self, job):
        """A pod that is being deleted counts as failed, unless the job is suspended by then."""
        pods = self._children(job, "Pod")
        if is_suspended(job):
            self._delete(*pods)
            return
        if any(map(is_stopping, pods)):
            self._set_condition(job, "Failed")
            return
        if pods and all(phase_of(each) == "Succeeded" for each in pods):
            self._set_condition(job, "Succeeded")
            return
        for role, given in job["spec"][f"{KUBEFLOW_FIELDS[job['kind']]}ReplicaSpecs"].items():
            labels = prefixed("training.kubeflow.org", job_name=name_of(job), replica_type=role.lower())
            self._keep_pods(job, role.lower(), given["replicas"], given["template"], labels)

    def _mpi_job(self, job):
        """A worker is made anew, but losing it ends mpirun, and so the launcher's Job."""
        workers, roles = self._children(job, "Pod"), job["spec"]["mpiReplicaSpecs"]
        outcome = next(map(outcome_of, self._children(job, "Job")), None)
        if outcome or (any(map(is_stopping, workers)) and not is_suspended(job)):
            self._set_condition(job, outcome or "Failed")
            return
        labels = {
            role: prefixed("training.kubeflow.org", job_name=name_of(job), job_role=role.lower()) for role in roles
        }
        launcher = {"backoffLimit": 0, "template": roles["Launcher"]["template"]}
        self._keep_job(job, f"{name_of(job)}-launcher", launcher, labels["Launcher"])
        if is_suspended(job):
            self._delete(*workers)
            return
        self._keep_pods(job, "worker", roles["Worker"]["replicas"], roles["Worker"]["template"], labels["Worker"])

    def _ray_cluster(self, cluster):
        if is_suspended(cluster):
            self._delete(*self._children(cluster, "Pod"))
            return
        head = cluster["spec"]["headGroupSpec"] | {"groupName": "headgroup", "replicas": 1}
        for group in (head, *cluster["spec"]["workerGroupSpecs"]):
            node_type = "head" if group is head else "worker"
            labels = prefixed("ray.io", cluster=name_of(cluster), group=group["groupName"], node_type=node_type)
            self._keep_pods(cluster, group["groupName"], group["replicas"], group["template"], labels)

    def _ray_job(self, job):
        """Each run has a new cluster, which gets the job's annotations. The job is lost with that cluster's head."""
        clusters = self._children(job, "RayCluster")
        pods = [each for cluster in clusters for each in self._children(cluster, "Pod")]
        if is_suspended(job) and not job["spec"]["shutdownAfterJobFinishes"]:
            self._set_status(job, jobDeploymentStatus="ValidationFailed")
        elif is_suspended(job):
            self._delete(*clusters, *pods)
        elif any(is_stopping(each) and "headgroup" in name_of(each) for each in pods):
            self._set_status(job, jobDeploymentStatus="Failed")
        elif self.is_work_done and pods and all(phase_of(each) == "Running" for each in pods):
            self._set_status(job, jobDeploymentStatus="Complete")
        elif not clusters:
            self._ray_clusters_made += 1
            name, annotations = f"{name_of(job)}-{self._ray_clusters_made}", job["metadata"].get("annotations", {})
            self._keep(job, custom("RayCluster", job["spec"]["rayClusterSpec"], name, annotations=annotations))

    def _spark_application(self, app):
        """The driver makes and controls the executors. Without it, the application fails."""
        drivers, spec = self._children(app, "Pod"), app["spec"]
        if is_suspended(app):
            self._delete(*drivers)
            return
        labels = prefixed("sparkoperator.k8s.io", app_name=name_of(app))
        self._keep_pods(app, "driver", 1, spec["driver"]["template"], labels | {"spark-role": "driver"})
        for driver in drivers:
            if state := {"Stopping": "FAILED", "Succeeded": "COMPLETED"}.get(phase_of(driver)):
                self._set_status(app, applicationState={"state": state})
            elif phase_of(driver) == "Running":
                count, template = spec["executor"]["instances"], spec["executor"]["template"]
                self._keep_pods(driver, "exec", count, template, labels | {"spark-role": "executor"})

    def _children(self, owner, kind):
        def controller_of(obj):
            return next((each["uid"] for each in obj["metadata"].get("ownerReferences", ())), None)

        return [obj for obj in self.objects if obj["kind"] == kind and controller_of(obj) == owner["metadata"]["uid"]]

    def _keep_pods(self, owner, role, count, template, labels):
        for index in range(count):
            made = pod(name=f"{name_of(owner)}-{role}-{index}", labels=labels)
            self._keep(owner, made | {"spec": template["spec"]})

    def _keep_job(self, owner, name, spec, labels):
        template = with_labels(spec["template"], labels | {CASE: owner["metadata"]["labels"][CASE]})
        self._keep(owner, custom("Job", spec | {"suspend": is_suspended(owner), "template": template}, name))

    def _keep(self, owner, child):
        """Create it, or else pass on whether it is to be suspended."""
        kind, name, suspend = child["kind"], name_of(child), child["spec"].get("suspend")
        if stored := next((obj for obj in self.objects if (obj["kind"], name_of(obj)) == (kind, name)), None):
            if suspend is not None and suspend != is_suspended(stored):
                self.plane.patch(kind, name, NAMESPACE, {"spec": {"suspend": suspend}})
            return
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        reference |= {"name": name_of(owner), "uid": owner["metadata"]["uid"]}
        labels = child["metadata"].get("labels", {}) | {CASE: owner["metadata"]["labels"][CASE]}
        self.plane.create(child | {"metadata": child["metadata"] | {"labels": labels, "ownerReferences": [reference]}})

    def _delete(self, *objects, **options):
        for obj in (obj for obj in objects if options or not is_stopping(obj)):
            root = "/api/v1" if obj["kind"] == "Pod" else f"/apis/{obj['apiVersion']}"
            path = f"{root}/namespaces/{NAMESPACE}/{obj['kind'].lower()}s/{name_of(obj)}"
            with suppress(RequestFailed):
                self.plane.request("DELETE", path, options | {"preconditions": {"uid": obj["metadata"]["uid"]}})

    def _set_condition(self, obj, condition):
        self._set_status(obj, conditions=[{"type": condition, "status": "True"}])

    def _set_status(self, obj, **status):
        patch = {"metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]}, "status": status}
        self.plane.patch(obj["kind"], name_of(obj), NAMESPACE, patch, subresource="status")


def case(kind, name, **spec):
    manifest, labels = runnable(kind, name, **spec), {CASE: name}
    manifest["metadata"]["labels"] = labels
    if kind == "Job":
        manifest["spec"]["template"] = with_labels(manifest["spec"]["template"], labels)
    return manifest


def with_coordinator():
    """Its workers are no group, so they are evicted singly, while a pod without GPUs runs on against a deadline."""
    [workers] = runnable("JobSet", "")["spec"]["replicatedJobs"]
    idle = {"spec": asking(0)["spec"] | {"restartPolicy": "Never"}}
    coordinator = {"name": "coordinator", "template": {"spec": {"activeDeadlineSeconds": 3600, "template": idle}}}
    workers["template"]["spec"]["template"]["metadata"] = {"labels": {CASE: "coordinated"}}
    return case("JobSet", "coordinated", replicatedJobs=[coordinator, workers])


MANIFESTS = {kind.lower(): case(kind, kind.lower()) for kind in RUNNABLE_KINDS} | {"coordinated": with_coordinator()}
# Spark's driver waits at the gate, and a RayCluster has no end.
WAITING = dict.fromkeys(MANIFESTS, "Suspended") | {"sparkapplication": "1 Gated"}
RUNNING = dict.fromkeys(MANIFESTS, "2 Running") | {"mpijob": "3 Running", "coordinated": "3 Running"}
ENDED = dict.fromkeys(MANIFESTS, "Succeeded") | {"raycluster": "2 Running"}


@pytest.fixture(scope="module")
def plane(control_plane):
    for obj in (namespace(), namespace(LENDER), node(gpus=GPUS)):
        control_plane.create(obj)
    for kind in CUSTOM_KINDS:
        control_plane.create(definition(kind, has_status=True))
    with installed(control_plane) as warden:
        ungrouped = {"selector": {"matchLabels": {CASE: "coordinated"}}}
        groups = policy("Placement", groups="Auto", exclude=[ungrouped])
        enforce(control_plane, cohort(reclaim="Evict"), team(NAMESPACE), team(LENDER, GPUS), groups)
        yield control_plane
        assert "Traceback" not in warden.log.read_text()


@pytest.fixture(scope="module")
def histories(plane):
    """What each manifest went through, all at the same time, while the lender twice wanted all of its GPUs."""
    stand_ins, stages = StandIns(plane), []

    def apply_and_expect(expected):
        plane.kubectl("apply", "-f", "-", input=MANIFESTS.values())
        stages.append(stand_ins.run_until(MANIFESTS, expected))

    def expect_twice(expected):
        """A second apply changes nothing."""
        stages.append(stand_ins.run_until(MANIFESTS, expected))
        apply_and_expect(expected)

    def lender_is_bound():
        return plane.get("Pod", "lender", LENDER)["spec"].get("nodeName")

    lender = pod(name="lender", namespace=LENDER, gpus=GPUS)
    plane.create(lender)
    eventually(lender_is_bound)
    apply_and_expect(WAITING)
    plane.delete("Pod", "lender", LENDER)
    expect_twice(RUNNING)
    plane.create(lender)
    expect_twice(WAITING)
    eventually(lender_is_bound)
    plane.delete("Pod", "lender", LENDER)
    stages.append(stand_ins.run_until(MANIFESTS, RUNNING))
    stand_ins.is_work_done = True
    stages.append(stand_ins.run_until(MANIFESTS, ENDED))
    return {name: [stage[name] for stage in stages] for name in MANIFESTS}


@pytest.mark.parametrize("name", MANIFESTS)
def test_it_waits_starts_is_preempted_resumes_and_completes(histories, name):
    stages = WAITING, RUNNING, RUNNING, WAITING, WAITING, RUNNING, ENDED
    assert histories[name] == [stage[name] for stage in stages]


def test_a_plain_eviction_would_have_failed_them(plane, histories):
    manifests = {kind: case(kind, f"evicted-{kind.lower()}") for kind in RUNNABLE_KINDS if kind != "RayCluster"}
    stand_ins, running = StandIns(plane), {kind: RUNNING[kind.lower()] for kind in manifests}
    plane.kubectl("apply", "-f", "-", input=manifests.values())
    assert stand_ins.run_until(manifests, running) == running
    plane.request("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods")
    failed = dict.fromkeys(manifests, "Failed")
    assert stand_ins.run_until(manifests, failed) == failed


def test_a_ray_job_that_cannot_be_suspended_is_warned_and_left_running(plane):
    manifest = case("RayJob", "kept", shutdownAfterJobFinishes=False)
    assert "[eviction-fails-job]" in plane.kubectl("apply", "-f", "-", input=manifest).stderr
    assert StandIns(plane).run_until({"kept": manifest}, {"kept": "2 Running"}) == {"kept": "2 Running"}
