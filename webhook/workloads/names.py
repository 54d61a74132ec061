"""Finds the workload object and pods behind a name that a user gives, such as `job/train`."""

from typing import NamedTuple

from webhook.adapters.stored import WorkloadObject
from webhook.adapters.table import WATCHED_KINDS, WORKLOAD_KINDS
from webhook.cluster.state import ClusterState
from webhook.model.errors import InputError
from webhook.model.pods.pod import Pod


class WorkloadName(NamedTuple):
    kind: str
    name: str
    namespace: str

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.name}"


def find_named(name: WorkloadName, cluster: ClusterState) -> tuple[WorkloadObject | None, list[Pod]]:
    """Return the topmost object that the queue follows for this name, if there is one, and the unfinished pods."""
    key, workloads = f"{name.namespace}/{name.name}", cluster.workloads
    if name.kind == "Pod" and (pod := cluster.pods.get(key)):
        return None, [] if pod.finished else [pod]
    if record := workloads.by_name.get((name.kind, key)):
        return workloads.topmost(record), [pod for pod in workloads.pods_of(record) if not pod.finished]
    if name.kind == "Pod" or name.kind in WATCHED_KINDS:
        raise InputError(f"there is no {name} in namespace {name.namespace}")
    if not (pods := [pod for pod in cluster.device_pods_in(name.namespace) if _comes_from(pod, name)]):
        raise InputError(f"no pod with devices in namespace {name.namespace} comes from {name}; name its Job or pod")
    return None, pods


def name_for(pod: Pod, cluster: ClusterState) -> WorkloadName:
    """Return what a person would call the pod's workload: its topmost object, its service, or else the pod itself."""
    if owner := cluster.workloads.owner_of(pod):
        return WorkloadName(owner.api_kind, owner.name, pod.namespace)
    if pod.controller_kind not in ("ReplicaSet", "StatefulSet"):
        return WorkloadName("Pod", pod.name, pod.namespace)
    references = pod.as_object()["metadata"].get("ownerReferences") or ()
    name = next((reference["name"] for reference in references if reference.get("controller")), pod.name)
    deployment = name.removesuffix(f"-{pod.labels.get('pod-template-hash')}")
    return WorkloadName(pod.controller_kind if deployment == name else "Deployment", deployment, pod.namespace)


def _comes_from(pod: Pod, name: WorkloadName) -> bool:
    """Return whether the named workload owns the pod.

    A Deployment is recognized by the ReplicaSet's name, which is its own name and the hash of its template.
    """
    owners = {
        (owner.get("kind"), owner.get("name")) for owner in pod.as_object()["metadata"].get("ownerReferences") or ()
    }
    if name.kind == "Deployment":
        return ("ReplicaSet", f"{name.name}-{pod.labels.get('pod-template-hash')}") in owners
    return (WORKLOAD_KINDS[name.kind].kind or name.kind, name.name) in owners
