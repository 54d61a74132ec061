"""The compact record of a pod."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from webhook.model.budget import Pause, paced
from webhook.model.decoding import Json, Metadata, Owner, Partial, decode, read_time
from webhook.model.errors import FieldError
from webhook.model.memo import MOST_BYTES, Memo, shared_text
from webhook.model.nodes.constraints import GpuModel
from webhook.model.pods.compression import compressed, unpacked
from webhook.model.pods.podspec import ClaimRef, PodSpec, RawPodSpec, stored_spec
from webhook.model.storage.volumes import NO_VOLUMES, PodVolumes, read_pod_volumes

MIRROR_ANNOTATION = "kubernetes.io/config.mirror"
QUEUE_GATE = "gpuwarden.dev/queue"
WAIT_REASON = "gpuwarden.dev/wait-reason"
WITHDRAWN = "gpuwarden.dev/Withdrawn"
"""The type of a pod condition."""
GUARD_KEY = "gpuwarden.dev/guard"
"""The label, and the annotation, of a pod that holds its node for a Reservation."""
STAND_IN_LABEL = "gpuwarden.dev/stand-in"
"""Of a pod that asks an autoscaler for a node on behalf of a waiting workload."""
REPLICA_SIZE_ANNOTATION = "leaderworkerset.sigs.k8s.io/size"
_KEPT_ANNOTATIONS = ("gpuwarden.dev/", "kueue.x-k8s.io/", MIRROR_ANNOTATION, REPLICA_SIZE_ANNOTATION)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_BOOKKEEPING = ("managedFields", "resourceVersion")
_SMALL_BYTES = 2048
_FINISHED = ("Succeeded", "Failed")
_STARTING = ("", "ContainerCreating", "PodInitializing")
_SERVICE_CONTROLLERS = ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController")
_HASH_LABELS = {"Deployment": "pod-template-hash", "Rollout": "rollouts-pod-template-hash"}
"""These kinds name each ReplicaSet after themselves and the label's value."""
_MOST_SHARED_LABELS = 64
_BYTES_PER_LABEL = 150
_NONE: Mapping[str, str] = {}
_labels: Memo[bytes, Mapping[str, str]] = Memo(8192, 2 * MOST_BYTES)


class PodDetails(msgspec.Struct, frozen=True, gc=False):
    """What few pods have. The others share one record, which makes each of them a third smaller."""

    pod_group: str = ""
    extended_claim: str = ""
    """The claim that the scheduler made for extended resources served by DRA."""
    is_daemon: bool = False
    """Its controller is named as Kubernetes' own DaemonSet. If that is a lie, the garbage collector acts on it."""
    nominated: str = ""
    """The node that its status names, on which the scheduler keeps room for it."""
    withdrawn: datetime | None = None
    """When the queue took back its release. It has no gate, and waits all the same."""
    unschedulable: bool = False
    """The scheduler has tried, and found no node."""
    is_repelled: bool = False
    """Another pod's anti-affinity was in its way, and no lack of room, for which it would be retried anyway."""
    gone_at: float | None = None
    """For a deleted pod, the Unix time at which its grace period ends."""
    overdue_at: float | None = None
    """For a deleted pod, the Unix time after which a ResourceQuota no longer counts it."""
    succeeded: bool = False
    unschedulable_since: datetime | None = None
    container_error: str = ""
    """For a bound device pod, why a container waits, such as `ImagePullBackOff`."""
    is_being_created: bool = False
    """For a bound device pod, whether its kubelet reports that none of its containers has started yet."""
    ended: datetime | None = None
    """For a finished pod with a node, when its last container stopped."""


class Pod(msgspec.Struct, eq=False, gc=False):
    key: str
    """`namespace/name`. Every index has this same string, and the name is not kept beside it."""
    namespace: str
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: PodSpec
    node: str
    controller_kind: str
    controller_uid: str
    controller_group: str
    """The API group of its controller."""
    service: str
    """For a device pod, the Deployment, StatefulSet or the like that keeps it running, as `Kind/name`."""
    created: datetime | None
    started: datetime | None
    """When the kubelet took it, which is when `activeDeadlineSeconds` starts to run."""
    scheduled: datetime | None
    finished: bool
    deleting: bool
    generated_claims: Mapping[str, str]
    volumes: PodVolumes
    details: PodDetails
    packed: bytes = b""
    """For a device pod, its metadata and spec as JSON; compressed unless it is small and about to change again."""
    costly_verdicts: dict[str, bool | None] | None = None
    """What costly conditions have said of this record, so that none runs twice. None is a failure."""
    model: GpuModel | None = None
    """In the queue's copy of a gated pod: it counts as if it were pinned to these nodes."""

    @property
    def name(self) -> str:
        return self.key[len(self.namespace) + 1 :]

    @property
    def pod_group(self) -> str:
        return self.details.pod_group

    @property
    def extended_claim(self) -> str:
        return self.details.extended_claim

    @property
    def is_daemon(self) -> bool:
        return self.details.is_daemon

    @property
    def nominated(self) -> str:
        return self.details.nominated

    @property
    def withdrawn(self) -> datetime | None:
        return self.details.withdrawn

    @property
    def unschedulable(self) -> bool:
        return self.details.unschedulable

    @property
    def is_repelled(self) -> bool:
        return self.details.is_repelled

    @property
    def container_error(self) -> str:
        return self.details.container_error

    @property
    def is_being_created(self) -> bool:
        return self.details.is_being_created

    @property
    def gone_at(self) -> float | None:
        return self.details.gone_at

    @property
    def overdue_at(self) -> float | None:
        return self.details.overdue_at

    @property
    def succeeded(self) -> bool:
        return self.details.succeeded

    @property
    def ended(self) -> datetime | None:
        return self.details.ended

    @property
    def is_crashing(self) -> bool:
        return self.container_error == "CrashLoopBackOff"

    @property
    def is_queued(self) -> bool:
        """Return whether the pod cannot be bound until the queue lets it."""
        return QUEUE_GATE in self.spec.gates or self.details.withdrawn is not None

    def edited(self, **fields: Any) -> "Pod":
        """Return a copy with other values for these attributes, which may be its name or among its details."""
        if "name" in fields:
            fields["key"] = f"{self.namespace}/{fields.pop('name')}"
        if details := {name: fields.pop(name) for name in PodDetails.__struct_fields__ if name in fields}:
            fields["details"] = replace(self.details, **details)
        return replace(self, **fields)

    def says_the_same(self, newer: "Pod") -> bool:
        """Return whether a newer record is the same. Most of what kubelets report of a pod is not in its record."""
        return astuple(replace(self, costly_verdicts=None)) == astuple(newer)

    def claim_name(self, ref: ClaimRef) -> str:
        """Return the name of the ResourceClaim behind a reference, or "" if it has yet to be generated."""
        return ref.resource_claim_name or self.generated_claims.get(ref.name, "")

    def mentions(self, text: str) -> bool:
        """Return whether `as_object` may contain this text. Asking is several times quicker than decoding."""
        return bool(self.packed) and text.encode() in unpacked(self.packed)

    def as_object(self) -> Json:
        """Return the pod's metadata and spec, for CEL conditions. A stored pod without devices has metadata only."""
        if self.packed:
            return msgspec.json.decode(unpacked(self.packed), type=Json)
        metadata = {"name": self.name, "namespace": self.namespace, "labels": dict(self.labels)}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"priority": self.spec.priority}}


class _GeneratedClaim(Partial):
    name: str = ""
    resource_claim_name: str = ""


class _Condition(Partial):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None

    @property
    def since(self) -> datetime | None:
        return read_time(self.last_transition_time, ("status", "conditions"))


class _Terminated(Partial):
    finished_at: str | None = None


class _Waiting(Partial):
    reason: str = ""


class _ContainerState(Partial):
    waiting: _Waiting | None = None
    terminated: _Terminated | None = None
    running: Partial | None = None


class _ContainerStatus(Partial):
    state: _ContainerState | None = None


class _Containers(Partial):
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Status(Partial):
    phase: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    conditions: tuple[_Condition, ...] = ()
    resource_claim_statuses: tuple[_GeneratedClaim, ...] = ()
    extended_resource_claim_status: _GeneratedClaim | None = None


class _Pod(Partial):
    spec: RawPodSpec
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    status: _Status = msgspec.field(default_factory=_Status)


class _SentMetadata(Metadata):
    resource_version: str = ""


class _SentPod(_Pod):
    metadata: _SentMetadata = msgspec.field(default_factory=_SentMetadata)


_decode_pod = msgspec.json.Decoder(_SentPod, strict=False).decode
_COMMON_DETAILS = {
    details: details for details in (PodDetails(), PodDetails(is_daemon=True), PodDetails(succeeded=True))
}


def read_pod(raw: Json, namespace: str = "default", pause: Pause = None) -> Pod:
    pod = decode(raw, _Pod)
    return _record(pod, PodSpec(pod.spec, pause), namespace)


def _record(pod: _Pod, spec: PodSpec, namespace: str) -> Pod:
    meta, status = pod.metadata, pod.status
    controller_kind = controller_uid = controller_group = service = ""
    is_daemon = False
    for owner in meta.owner_references:
        if owner.controller:
            controller_kind, controller_uid = shared_text(owner.kind), shared_text(owner.uid)
            controller_group = shared_text(owner.api_version.rpartition("/")[0])
            service = shared_text(_service_of(owner, meta.labels)) if spec.wants_devices else ""
            is_daemon = owner.kind == "DaemonSet" and owner.api_version in ("apps/v1", "")
    scheduled = unschedulable_since = withdrawn = None
    unschedulable = is_repelled = False
    for condition in status.conditions:
        if condition.type == "PodScheduled" and condition.status == "True":
            scheduled = condition.since
        elif condition.type == "PodScheduled":
            unschedulable = condition.reason != "SchedulingGated"
            is_repelled = "existing pods anti-affinity" in condition.message and "Insufficient" not in condition.message
            unschedulable_since = condition.since if unschedulable else None
        elif condition.type == WITHDRAWN and condition.status == "True" and not pod.spec.node_name:
            withdrawn = condition.since
    generated, grace = status.resource_claim_statuses, meta.deletion_grace_period_seconds
    deleted = None if grace is None else read_time(meta.deletion_timestamp, ("metadata", "deletionTimestamp"))
    gone_at = deleted.timestamp() if deleted else None
    details = PodDetails(
        pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else "",
        status.extended_resource_claim_status.resource_claim_name if status.extended_resource_claim_status else "",
        is_daemon,
        status.nominated_node_name,
        withdrawn,
        unschedulable,
        is_repelled,
        gone_at,
        None if gone_at is None or grace is None else gone_at + min(max(grace, 0), 1 << 62),
        status.phase == "Succeeded",
        unschedulable_since,
    )
    namespace = shared_text(meta.namespace or namespace)
    return Pod(
        f"{namespace}/{meta.name or meta.generate_name}",
        namespace,
        meta.uid,
        meta.labels,
        meta.annotations,
        spec,
        shared_text(pod.spec.node_name),
        controller_kind,
        controller_uid,
        controller_group,
        service,
        read_time(meta.creation_timestamp, ("metadata", "creationTimestamp")),
        read_time(status.start_time, ("status", "startTime")),
        scheduled,
        status.phase in _FINISHED,
        meta.deletion_timestamp is not None,
        {shared_text(claim.name): claim.resource_claim_name for claim in generated} if generated else _NONE,
        read_pod_volumes(pod.spec.volumes) if pod.spec.volumes else NO_VOLUMES,
        _COMMON_DETAILS.get(details, details),
    )


def _service_of(controller: Owner, labels: Mapping[str, str]) -> str:
    """Return a name that the pods of all of a service's revisions share, or an empty string for any other pod."""
    if controller.kind not in _SERVICE_CONTROLLERS:
        return ""
    if configuration := labels.get("serving.knative.dev/configuration"):
        return f"Configuration/{configuration}"
    name, _, suffix = controller.name.rpartition("-")
    for kind, label in _HASH_LABELS.items() if controller.kind == "ReplicaSet" else ():
        if labels.get(label) == suffix:
            return f"{kind}/{name}"
    return f"{controller.kind}/{controller.name}"


def _states(status: Json, pause: Pause) -> tuple[list[_ContainerState], list[_ContainerState]]:
    """Return the states of the pod's init containers, and those of its main containers."""
    read = decode(status, _Containers, ("status",))
    init, main = (
        [member.state for member in paced(members, pause) if member.state]
        for members in (read.init_container_statuses, read.container_statuses)
    )
    return init, main


def _container_error(states: list[_ContainerState]) -> str:
    reasons = (state.waiting.reason for state in states if state.waiting)
    return next((reason for reason in reasons if reason not in _STARTING), "")


def _ended(status: Json, pause: Pause) -> datetime | None:
    """Return when the pod's last container stopped, or None if that is not known.

    A container that its kubelet lost track of still runs, or has ended at no time or in the year 1 or 1970.
    """
    init, main = _states(status, pause)
    ran = (state.terminated or _Terminated() for state in init + main if state.terminated or state.running)
    times = [read_time(end.finished_at, ("status", "containerStatuses")) for end in ran]
    return max(filter(None, times), default=None) if all(time and time.year > 1970 for time in times) else None


def read_stored_pod(raw: Json, pause: Pause = None) -> Pod:
    """Return a pod's record like `read_pod`, but shrunk to be kept by the hundred thousand."""
    return _stored(decode(raw, _Pod), lambda: raw, pause)


def read_sent_pod(content: msgspec.Raw, pause: Pause = None) -> tuple[Pod, str]:
    """Return the record of `read_stored_pod` and the resourceVersion, from JSON that has not been decoded.

    It takes no odd JSON, such as a null for a list, and raises msgspec's errors as well as FieldError.
    """
    read = _decode_pod(content)
    if not read.metadata.name:
        raise FieldError(("metadata", "name"), "is required")
    if pause:
        pause()  # A device pod is decoded once more, which is a stretch of its own.
    return _stored(read, partial(msgspec.json.decode, content), pause), read.metadata.resource_version


def _stored(read: _Pod, whole_object: Callable[[], Json], pause: Pause) -> Pod:
    awaits_node = not (read.spec.node_name or read.status.phase in _FINISHED)
    pod = _record(read, stored_spec(read.spec, awaits_node, pause), "default")
    if len(pod.labels) <= _MOST_SHARED_LABELS:
        pod.labels = _shared_labels(pod.labels)
    annotations = pod.annotations
    our_annotations = annotations and {
        key: value for key, value in annotations.items() if key.startswith(_KEPT_ANNOTATIONS)
    }
    pod.annotations = our_annotations or _NONE
    if not pod.spec.wants_devices:
        return pod
    raw = whole_object()
    if not pod.finished:
        text = _manifest(raw, annotations)
        pod.packed = text if awaits_node and len(text) < _SMALL_BYTES else compressed(text)
        if pod.node:
            pod.details = _with_waiting_containers(pod.details, raw.get("status") or {}, pause)
    elif pod.node:
        pod.details = replace(pod.details, ended=_ended(raw["status"], pause))
    return pod


def _manifest(raw: Json, annotations: Mapping[str, str]) -> bytes:
    metadata = {key: value for key, value in (raw.get("metadata") or {}).items() if key not in _BOOKKEEPING}
    if "annotations" in metadata:
        metadata["annotations"] = {key: value for key, value in annotations.items() if key != _LAST_APPLIED}
    return msgspec.json.encode({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": raw["spec"]})


def _with_waiting_containers(details: PodDetails, status: Json, pause: Pause) -> PodDetails:
    init, main = _states(status, pause)
    if not any(state.waiting for state in init + main):
        return details
    error = _container_error(init + main)
    # Beside an error, an init container has either finished or is a sidecar, so it does no work.
    states = main if error and main else init + main
    return replace(details, container_error=error, is_being_created=all(state.waiting for state in states))


def _shared_labels(labels: Mapping[str, str]) -> Mapping[str, str]:
    if (cached := _labels.get(key := msgspec.json.encode(labels))) is not None:
        return cached
    interned = {shared_text(name): shared_text(value) for name, value in labels.items()}
    return _labels.put_weighed(key, interned, 2 * len(key) + _BYTES_PER_LABEL * len(interned))
