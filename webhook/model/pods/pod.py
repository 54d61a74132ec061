"""The compact record of a pod."""

from collections.abc import Mapping
from datetime import datetime

import msgspec
from msgspec.structs import astuple, replace

from webhook.model.budget import Pause, paced
from webhook.model.decoding import Json, Metadata, Owner, Partial, decode, read_time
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


class Pod(msgspec.Struct, eq=False, gc=False):
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: PodSpec
    node: str
    controller_kind: str
    controller_uid: str
    created: datetime | None
    started: datetime | None
    """When the kubelet took it, which is when `activeDeadlineSeconds` starts to run."""
    scheduled: datetime | None
    finished: bool
    deleting: bool
    generated_claims: Mapping[str, str]
    extended_claim: str
    """The claim that the scheduler made for extended resources served by DRA."""
    volumes: PodVolumes = NO_VOLUMES
    succeeded: bool = False
    unschedulable: bool = False
    """The scheduler has tried, and found no node."""
    unschedulable_since: datetime | None = None
    nominated: str = ""
    """The node that its status names, on which the scheduler keeps room for it."""
    withdrawn: datetime | None = None
    """When the queue took back its release. It has no gate, and waits all the same."""
    container_error: str = ""
    """For a bound device pod, why a container waits, such as `ImagePullBackOff`."""
    is_being_created: bool = False
    """For a bound device pod, whether its kubelet reports that none of its containers has started yet."""
    is_repelled: bool = False
    """Another pod's anti-affinity was in its way, and no lack of room, for which it would be retried anyway."""
    pod_group: str = ""
    controller_group: str = ""
    """The API group of its controller."""
    service: str = ""
    """For a device pod, the Deployment, StatefulSet or the like that keeps it running, as `Kind/name`."""
    is_daemon: bool = False
    """Its controller is named as Kubernetes' own DaemonSet. If that is a lie, the garbage collector acts on it."""
    gone_at: float | None = None
    """For a deleted pod, the Unix time at which its grace period ends."""
    overdue_at: float | None = None
    """For a deleted pod, the Unix time after which a ResourceQuota no longer counts it."""
    ended: datetime | None = None
    """For a finished pod with a node, when its last container stopped."""
    packed: bytes = b""
    """For a device pod, its metadata and spec as JSON; compressed unless it is small and about to change again."""
    costly_verdicts: dict[str, bool | None] | None = None
    """What costly conditions have said of this record, so that none runs twice. None is a failure."""
    model: GpuModel | None = None
    """In the queue's copy of a gated pod: it counts as if it were pinned to these nodes."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_crashing(self) -> bool:
        return self.container_error == "CrashLoopBackOff"

    @property
    def is_queued(self) -> bool:
        """Return whether the pod cannot be bound until the queue lets it."""
        return QUEUE_GATE in self.spec.gates or self.withdrawn is not None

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


def read_pod(raw: Json, namespace: str = "default", pause: Pause = None) -> Pod:
    pod = decode(raw, _Pod)
    return _record(pod, PodSpec(pod.spec, pause), namespace)


def _record(pod: _Pod, spec: PodSpec, namespace: str) -> Pod:
    meta, status = pod.metadata, pod.status
    controller_kind = controller_uid = controller_group = service = ""
    is_daemon = False
    for owner in meta.owner_references:
        if owner.controller:
            controller_kind, controller_uid = owner.kind, owner.uid
            controller_group = owner.api_version.rpartition("/")[0]
            service = _service_of(owner, meta.labels) if spec.wants_devices else ""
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
    return Pod(
        meta.namespace or namespace,
        meta.name or meta.generate_name,
        meta.uid,
        meta.labels,
        meta.annotations,
        spec,
        pod.spec.node_name,
        controller_kind,
        controller_uid,
        read_time(meta.creation_timestamp, ("metadata", "creationTimestamp")),
        read_time(status.start_time, ("status", "startTime")),
        scheduled,
        status.phase in _FINISHED,
        meta.deletion_timestamp is not None,
        {shared_text(claim.name): claim.resource_claim_name for claim in generated} if generated else _NONE,
        status.extended_resource_claim_status.resource_claim_name if status.extended_resource_claim_status else "",
        volumes=read_pod_volumes(pod.spec.volumes) if pod.spec.volumes else NO_VOLUMES,
        succeeded=status.phase == "Succeeded",
        unschedulable=unschedulable,
        unschedulable_since=unschedulable_since,
        nominated=status.nominated_node_name,
        withdrawn=withdrawn,
        is_repelled=is_repelled,
        pod_group=pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else "",
        controller_group=controller_group,
        service=service,
        is_daemon=is_daemon,
        gone_at=gone_at,
        overdue_at=None if gone_at is None or grace is None else gone_at + min(max(grace, 0), 1 << 62),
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
    read = decode(raw, _Pod)
    awaits_node = not (read.spec.node_name or read.status.phase in _FINISHED)
    pod = _record(read, stored_spec(read.spec, awaits_node, pause), "default")
    pod.namespace, pod.node = shared_text(pod.namespace), shared_text(pod.node)
    pod.controller_kind, pod.controller_uid = shared_text(pod.controller_kind), shared_text(pod.controller_uid)
    pod.controller_group, pod.service = shared_text(pod.controller_group), shared_text(pod.service)
    if len(pod.labels) <= _MOST_SHARED_LABELS:
        pod.labels = _shared_labels(pod.labels)
    annotations = pod.annotations
    our_annotations = annotations and {
        key: value for key, value in annotations.items() if key.startswith(_KEPT_ANNOTATIONS)
    }
    pod.annotations = our_annotations or _NONE
    if pod.spec.wants_devices and not pod.finished:
        metadata = {key: value for key, value in (raw.get("metadata") or {}).items() if key not in _BOOKKEEPING}
        if "annotations" in metadata:
            metadata["annotations"] = {key: value for key, value in annotations.items() if key != _LAST_APPLIED}
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": raw["spec"]}
        text = msgspec.json.encode(manifest)
        pod.packed = text if awaits_node and len(text) < _SMALL_BYTES else compressed(text)
        init, main = _states(raw.get("status") or {}, pause) if pod.node else ([], [])
        pod.container_error = _container_error(init + main)
        # Beside an error, an init container has either finished or is a sidecar, so it does no work.
        states = main if pod.container_error and main else init + main
        pod.is_being_created = bool(states) and all(state.waiting for state in states)
    elif pod.spec.wants_devices and pod.node:
        pod.ended = _ended(raw["status"], pause)
    return pod


def _shared_labels(labels: Mapping[str, str]) -> Mapping[str, str]:
    if (cached := _labels.get(key := msgspec.json.encode(labels))) is not None:
        return cached
    interned = {shared_text(name): shared_text(value) for name, value in labels.items()}
    return _labels.put_weighed(key, interned, 2 * len(key) + _BYTES_PER_LABEL * len(interned))
