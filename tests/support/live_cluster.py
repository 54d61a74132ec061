"""One test's nodes, policies and workloads on a control plane that it shares with others."""

from collections import Counter

import pytest

from tests.support import builders
from tests.support.control_plane import RequestFailed, eventually
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.kubelet import GPU
from tests.support.scheduling import bound, on_nodes, persistent_volume, volume_claim
from tests.support.warden import wait_until_observed
from webhook.cluster.groups import GROUP_LABEL, GROUP_SIZE
from webhook.kinds.table import POLICY_KINDS
from webhook.model.pods.pod import QUEUE_GATE

A, B, OUTSIDE = NAMESPACES = "team-a", "team-b", "outside"
"""Each team has a share of its name in most tests. No share takes the last."""
SIZES = (1, 2, 4, 8)
PRIORITIES = {"low": -1000, "urgent": 1000}
TENANT = "--as=tenant"
"""For kubectl: a user who has the role `edit` in the teams' namespaces."""
AUTO_GROUPS = builders.policy("Placement", groups="Auto")

on_both_routes = pytest.mark.parametrize("route", ["plugin", "dra"])
"""Runs a test with a device plugin's GPUs, and again with DRA claims."""


def root(nominal=0, name="root", **spec):
    return builders.policy("FairShare", name, quotas=[{"name": "gpu", "nominal": nominal}], **spec)


def share(name, nominal=0, parent="root", **spec):
    """For the namespace of that name. Without a `parent`, it is a tree by itself."""
    return root(nominal, name, match={"namespaces": [name]}, **({"parent": parent} if parent else {}), **spec)


def group(name, size):
    return {GROUP_LABEL: name, GROUP_SIZE: str(size)}


def job(template, pods=1, name=None, **spec):
    """It has the template's name."""
    spec = {"parallelism": pods, "completions": pods, **spec}
    return builders.workload("Job", template, name or template["metadata"]["name"], **spec)


def gang(template, pods, **spec):
    """A Job that is a group under AUTO_GROUPS."""
    return job(template, pods, completionMode="Indexed", **spec)


def furnish(plane):
    """What outlasts each test."""
    plane.create(builders.device_class())
    for name, value in PRIORITIES.items():
        plane.create({"kind": "PriorityClass", "metadata": {"name": name}, "value": value})
    for where in NAMESPACES:
        plane.create(builders.namespace(where))
        for size in SIZES:
            plane.create(builders.template(builders.request(count=size), name=f"gpus-{size}", namespace=where))
    for team in (A, B):
        rights = {"roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": [{"kind": "User", "name": "tenant"}]}
        plane.create({"kind": "RoleBinding", "metadata": {"name": "tenant", "namespace": team}, **rights})


class LiveCluster:
    """Methods that take an `obj` take a manifest or a stored object, and go by its kind, namespace and name."""

    def __init__(self, plane, warden, kubelets, route):
        self.plane, self.warden, self.kubelets, self.route = plane, warden, kubelets, route
        self._created = []

    def add_nodes(self, names, gpus, **labels):
        for name in names.split():
            self.kubelets.nodes.add(name)
            self.create(builders.node(name, gpus * (self.route == "plugin"), GPU, labels=labels))
            if self.route == "dra":
                self.create(builders.resource_slice(name, builders.gpus(gpus)))

    def add_volume(self, key, value):
        """The claim "data" of team A, on a volume that only nodes with this label can mount."""
        modes = ("ReadWriteMany",)
        claim = self.create(volume_claim("data", storage_class="", modes=modes))
        # Bound from both sides by hand, since the volume controller may leave that to its next resync.
        volume, claim = bound(claim, persistent_volume("data", on_nodes(key, value), "", modes=modes))
        self.create(volume)
        self.patch(claim, {"metadata": {"annotations": claim["metadata"]["annotations"]}, "spec": claim["spec"]})
        self.patch(claim, {"status": claim["status"]}, subresource="status")

    def pod(self, name, gpus=1, namespace=A, on=None, limits=None, env=(), **fields):
        """A manifest that asks for its GPUs by this cluster's route."""
        claims = [f"gpus-{gpus}"] if gpus and self.route == "dra" else []
        main = builders.container("main", 0 if claims else gpus, GPU, limits, claims, **({"env": env} if env else {}))
        fields |= {"nodeSelector": {"kubernetes.io/hostname": on}} if on else {}
        return builders.pod(main, name=name, namespace=namespace, templates=claims, **fields)

    def enforce(self, *policies):
        for stored in list(map(self.plane.apply, policies)):
            wait_until_observed(self.plane, stored)

    def create(self, obj):
        self._created.append(stored := self.plane.create(obj))
        return stored

    def start(self, obj, pods=1):
        """Create it, and wait until that many of its pods run."""
        stored = self.create(obj)
        self.wait_until_running(stored, pods)
        return stored

    def queue(self, obj, reason="waiting"):
        """Create it, and wait until it is told that it waits for this reason."""
        stored = self.create(obj)
        self.wait_until_told(stored, reason)
        return stored

    def get(self, obj):
        return self.plane.get(*_address(obj))

    def patch(self, obj, body, **options):
        return self.plane.patch(*_address(obj), body, **options)

    def delete(self, obj):
        self.plane.delete(*_address(obj))

    def pods_of(self, obj):
        """A pod stands for itself."""
        kind, name, namespace = _address(obj)
        selector = {"fieldSelector": f"metadata.name={name}"} if kind == "Pod" else {"labelSelector": f"app={name}"}
        return self.plane.list("Pod", namespace, **selector)

    def running(self, *objects):
        """Their pods that run, and have not been told to stop."""
        pods = (pod for obj in objects for pod in self.pods_of(obj))
        return [pod for pod in pods if _state(pod) == "running"]

    def states(self, *objects):
        """How many of their pods are gated, pending, bound, running, stopping, succeeded and failed.

        A stopped pod gives up its room just before its kubelet removes it, so this waits until such pods are gone.
        """

        def counted():
            pods = [pod for obj in objects for pod in self.pods_of(obj)]
            return not any(map(_is_about_to_go, pods)) and [Counter(map(_state, pods))]

        return eventually(counted)[0]

    def nodes_of(self, *objects):
        return sorted(pod["spec"]["nodeName"] for pod in self.running(*objects))

    def uids(self, *objects):
        """Of their running pods."""
        return {pod["metadata"]["uid"] for pod in self.running(*objects)}

    def is_suspended(self, obj):
        """And has no pods."""
        return self.get(obj)["spec"].get("suspend", False) and not self.pods_of(obj)

    def annotations(self, obj):
        return self.get(obj)["metadata"].get("annotations", {})

    def failures(self, a_job):
        """What a Job has been charged: the retries that it has used, and why it has failed."""
        status = self.get(a_job)["status"]
        uncounted = status.get("uncountedTerminatedPods", {}).get("failed", ())
        reasons = [each["reason"] for each in status.get("conditions", ()) if each["type"].startswith("Fail")]
        return ["retry"] * (status.get("failed", 0) + len(uncounted)) + reasons

    def events(self, stored, reason=None):
        selector = f"involvedObject.uid={stored['metadata']['uid']}" + (f",reason={reason}" if reason else "")
        return [each["message"] for each in self.plane.list("Event", fieldSelector=selector)]

    def wait_until_running(self, obj, pods=1, timeout=30):
        self.wait(lambda: len(self.running(obj)) == pods, timeout)

    def wait_until_told(self, stored, text, reason=None):
        self.wait(lambda: any(text in message for message in self.events(stored, reason)))

    def wait(self, condition, timeout=30):
        """As `eventually`, and a failure shows the state of the cluster."""
        try:
            return eventually(condition, timeout, interval=0.1)
        except AssertionError as error:
            error.add_note(self._describe())
            raise

    def let_the_queue_decide(self):
        """Returns after a cycle that has seen all earlier changes to pods. Some policy must queue the pods of A."""
        probe = self.pod("probe", labels=group("never-whole", 2))
        self.delete(self.queue(probe, "has 1 of its 2 pods"))

    def finish(self, obj, pods=None):
        """Have its running pods succeed, or the first few of them."""
        for pod in self.running(obj)[:pods]:
            self.kubelets.exit(pod, 0)

    def refusal(self, obj):
        """Why it could not be created, or nothing."""
        try:
            self.plane.create(obj, dry_run=True)
        except RequestFailed as error:
            return error.message
        return ""

    def clear(self):
        plane = self.plane
        owners = [each for kind in ("CronJob", "Job", "Deployment", "ReplicaSet") for each in plane.list(kind)]
        others = [each for each in reversed(self._created) if each["kind"] not in ("Pod", "Node", "ResourceSlice")]
        self._delete_all([*owners, *others])
        self.wait(lambda: not self._remove_pods(NAMESPACES))
        self._delete_all(each for kind in POLICY_KINDS for each in plane.list(kind))
        self.wait(lambda: not (self._remove_pods([*NAMESPACES, OWN_NAMESPACE]) or plane.list("ResourceClaim")))
        self._delete_all(each for each in self._created if each["kind"] in ("Node", "ResourceSlice"))
        self.kubelets.nodes.clear()
        self.wait(lambda: not any(map(self.get, self._created)))

    def _delete_all(self, objects):
        for obj in objects:
            try:
                self.delete(obj)
            except RequestFailed as error:
                if error.status != 404:
                    raise

    def _remove_pods(self, namespaces):
        paths = (f"/api/v1/namespaces/{name}/pods" for name in namespaces)
        return [pod for path in paths for pod in self.plane.request("DELETE", path, {"gracePeriodSeconds": 0})["items"]]

    def _describe(self):
        events = self.plane.kubectl("get", "events", "-A", "--sort-by=.metadata.resourceVersion").stdout.splitlines()
        listing = self.plane.kubectl("get", "jobs,pods", "-A", "-o", "wide").stdout.splitlines()
        log = self.warden.log.read_text().splitlines() if self.warden else []
        return "\n".join(" ".join(line.split()) for line in (*listing[:40], *events[-25:], *log[-8:]))


def _address(obj):
    return obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace")


def _is_about_to_go(pod):
    return "deletionTimestamp" in pod["metadata"] and pod["status"]["phase"] in ("Succeeded", "Failed")


def _state(pod):
    if "deletionTimestamp" in pod["metadata"]:
        return "stopping"
    if {"name": QUEUE_GATE} in pod["spec"].get("schedulingGates", ()):
        return "gated"
    if "nodeName" not in pod["spec"]:
        return "pending"
    return "bound" if pod["status"]["phase"] == "Pending" else pod["status"]["phase"].lower()
