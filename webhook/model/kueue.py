"""Kueue's names, and the compact record of one of its Workloads."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from webhook.model.budget import Pause
from webhook.model.decoding import Json, Metadata, Owner, Partial, decode
from webhook.model.pods.podspec import ClaimRef, PodSpec, RawPodSpec
from webhook.model.resources import Resources

KUEUE_GROUP = "kueue.x-k8s.io"
KUEUE_VERSIONS = (f"{KUEUE_GROUP}/v1beta2", f"{KUEUE_GROUP}/v1beta1")
KUEUE_WORKLOAD = "KueueWorkload"
"""gpuwarden's name for Kueue's kind Workload."""
KUEUE_GATE = f"{KUEUE_GROUP}/admission"
KUEUE_QUEUE_LABEL = f"{KUEUE_GROUP}/queue-name"
KUEUE_POD_SET_LABEL = f"{KUEUE_GROUP}/podset"
KUEUE_WORKLOAD_ANNOTATION = f"{KUEUE_GROUP}/workload"


class AdmittedPodSet(NamedTuple):
    """How many pods Kueue has charged to its quota, and the devices of each pod."""

    pods: int
    extended: Resources
    claims: frozenset[ClaimRef]

    def covers(self, spec: PodSpec) -> bool:
        """Return whether a pod asks for no device beyond those that were charged."""
        within = all(amount <= self.extended.get(name, 0) for name, amount in spec.extended.items())
        return within and self.claims.issuperset(spec.claims)


class KueueWorkload(NamedTuple):
    namespace: str
    name: str
    owners: tuple[Owner, ...]
    admitted: Mapping[str, AdmittedPodSet]
    """By the name of the pod set. It is empty until the Workload is admitted, and once it has finished."""


class _Template(Partial):
    spec: RawPodSpec = msgspec.field(default_factory=RawPodSpec)


class _PodSet(Partial):
    name: str = "main"
    count: int = 1
    template: _Template = msgspec.field(default_factory=_Template)


class _Spec(Partial):
    pod_sets: tuple[_PodSet, ...] = ()


class _Assignment(Partial):
    name: str = "main"
    count: int | None = None


class _Admission(Partial):
    pod_set_assignments: tuple[_Assignment, ...] = ()


class _Condition(Partial):
    type: str = ""
    status: str = ""


class _Status(Partial):
    admission: _Admission | None = None
    reclaimable_pods: tuple[_Assignment, ...] = ()
    """Those that have finished for good, and whose quota Kueue has taken back."""
    conditions: tuple[_Condition, ...] = ()


class _Workload(Partial):
    metadata: Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def read_kueue_workload(raw: Json, pause: Pause = None) -> KueueWorkload:
    workload = decode(raw, _Workload)
    meta, status = workload.metadata, workload.status
    conditions = {condition.type for condition in status.conditions if condition.status == "True"}
    admitted = {}
    if status.admission and "Admitted" in conditions and "Finished" not in conditions:
        counts = {assignment.name: assignment.count for assignment in status.admission.pod_set_assignments}
        reclaimed = {finished.name: finished.count or 0 for finished in status.reclaimable_pods}
        for pod_set in workload.spec.pod_sets:
            spec, count = PodSpec(pod_set.template.spec, pause), counts.get(pod_set.name, 0)
            needed = pod_set.count - reclaimed.get(pod_set.name, 0)
            pods = max(needed if count is None else min(count, needed), 0)
            admitted[pod_set.name] = AdmittedPodSet(pods, spec.extended, frozenset(spec.claims))
    return KueueWorkload(meta.namespace or "default", meta.name, meta.owner_references, admitted)
