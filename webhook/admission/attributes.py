"""Which reviews the rules see at all, and in what form."""

from collections.abc import Iterator
from datetime import datetime

from webhook.adapters.table import WORKLOAD_KINDS, is_managed, may_gain_tolerations
from webhook.admission.review import Review
from webhook.admission.workloads import changed_pods, unchanged_pods
from webhook.allocator.requirements import resolve_claim
from webhook.cluster.state import ClusterState
from webhook.kinds.table import KIND_HOOKS
from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json, Reference, decode
from webhook.model.dra.claims import SPEC_PATHS, Claim, read_claim
from webhook.model.errors import FieldError
from webhook.model.kueue import KUEUE_GATE, KUEUE_POD_SET_LABEL, KUEUE_QUEUE_LABEL
from webhook.model.namespaces.labels import has_node_selector
from webhook.model.namespaces.settings import Named
from webhook.model.pods.pod import MIRROR_ANNOTATION, Pod, read_pod
from webhook.policy.matching import MatchInput
from webhook.rules.attributes import POD_SUBRESOURCES, Attributes, Trigger
from webhook.rules.claim_users import pods_waiting_for
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.admission import pod_to_bind

STEPS_PER_REVIEW = 400_000
_MOST_PODS_AWAITED = 8
MIRROR_POD_CREATORS = ("system:nodes", "system:masters")
_CONTROL_PLANE = ("system:masters", "system:serviceaccounts:kube-system", "system:kube-controller-manager")
"""The control plane's groups and user.

Where controllers have other names, Kueue's pods merely pass through the gate.
"""


def build_attributes(
    review: Review,
    context: PolicyContext,
    now: datetime,
    pause: Pause,
    offline: bool,
    unread: list[FieldError],
    same_devices: bool = False,
) -> Iterator[Attributes]:
    """Yield what the rules are given for a review: one `Attributes`, or one for each pod template of a workload.

    Nothing is yielded for deletions, exempt objects and edits that ask for no other devices. With `same_devices`, it is
    the other way round for an edited workload: the templates that ask for what they did before are yielded.
    """
    kind, namespace, operation, request = review.kind, review.namespace, review.operation, review.request
    if context.exempts(namespace) or (trigger := _trigger_of(review)) is None:
        return
    budget = Budget(STEPS_PER_REVIEW, pause)
    context.cluster.advance(now)

    def attributes_of(obj: Json, pod: Pod | None = None, claim: Claim | None = None) -> Attributes:
        if pod and pod.spec.claims:
            context.warm_selector_cache(pod, pause)
        labels = pod.labels if pod else claim.labels if claim else {}
        namespace_labels = context.cluster.labels_of_namespace(namespace)
        variables, pace = {"object": obj, "request": request}, Budget.unlimited(pause)
        match_input = MatchInput(namespace, namespace_labels, labels, lambda: variables, None, pace)
        request_fields = request, trigger, kind, operation, namespace, obj, match_input, pod, claim
        return Attributes(context, now, budget, KIND_HOOKS, *request_fields, offline=offline)

    if kind == "Pod" and not _is_mirror(pod := read_pod(review.obj, namespace, pause), request):
        if operation == "CREATE" and context.cluster.kueue.manages_pod(pod, only_admitted=True):
            _leave_to_leader(pod, request)
        yield attributes_of(review.obj, pod)
    elif kind in WORKLOAD_KINDS or (offline and not kind):
        tolerant, managed = may_gain_tolerations(kind, review.obj), is_managed(kind, review.obj)
        for template, obj, pod in (unchanged_pods if same_devices else changed_pods)(
            review, context.cluster, pause, unread
        ):
            is_for_kueue = _has_queue_label(review, pod)
            if is_for_kueue and context.cluster.kueue.is_installed:  # Each pod is judged again when it comes.
                pod.spec.gates += (KUEUE_GATE,)
            attrs = attributes_of(obj, pod)
            attrs.path, attrs.template = template.path, template
            attrs.may_gain_tolerations, attrs.is_managed = tolerant, managed
            annotations = context.cluster.namespace_annotations.get(namespace)
            attrs.may_gain_selector = tolerant or is_for_kueue or has_node_selector(annotations)
            attrs.may_gain_labels = kind in WORKLOAD_KINDS and WORKLOAD_KINDS[kind].is_partial
            yield attrs
    elif kind in SPEC_PATHS:
        claim = read_claim(kind, review.obj, namespace, pause)
        if operation == "CREATE" or (
            claim.offer and claim.offer != read_claim(kind, review.old, namespace, pause).offer
        ):
            yield attributes_of(review.obj, claim=claim)
    elif kind == "Binding":
        yield attributes_of(review.obj)


def _trigger_of(review: Review) -> Trigger | None:
    """Return which rules a review is for, or None if it is for none."""
    if review.operation not in ("CREATE", "UPDATE"):
        return None
    if review.kind == "Binding":
        return "binding"
    subresource = review.request.get("subResource")
    if review.kind == "Pod" and review.operation == "UPDATE":
        return POD_SUBRESOURCES.get(str(subresource)) if subresource else "pod-update"
    return None if subresource else "devices"


def missing_from_cache(attrs: Attributes) -> list[Reference]:
    """Return the objects that the verdict depends on and that the cache lacks."""
    cluster, namespace = attrs.context.cluster, attrs.namespace
    if not namespace:
        return []
    missing = [] if namespace in cluster.namespace_labels else [Reference("Namespace", "", namespace)]
    pods = [attrs.pod] if attrs.pod and attrs.operation == "CREATE" else []
    if attrs.kind == "Binding" and (bound := pod_to_bind(attrs)).name and bound.key not in cluster.pods:
        missing.append(bound)
    if claim := attrs.claim:
        pods = pods_waiting_for(claim, attrs)[:_MOST_PODS_AWAITED]
        classes = (subrequest.device_class for subrequest in claim.spec.subrequests)
        missing += [Reference("DeviceClass", "", name) for name in classes if name not in cluster.classes]
        if claim.owner_pod and f"{namespace}/{claim.owner_pod}" not in cluster.pods:
            missing.append(Reference("Pod", namespace, claim.owner_pod))
    for pod in pods:
        for ref in pod.spec.claims:
            if resolve_claim(pod, ref, cluster) is None:
                kind = "ResourceClaim" if ref.resource_claim_name else "ResourceClaimTemplate"
                name = ref.resource_claim_name or ref.resource_claim_template_name
                if name and not (claim and (kind, name) == (claim.kind, claim.name)):
                    missing.append(Reference(kind, namespace, name))
    if attrs.pod and attrs.pod.volumes.claims and attrs.operation == "CREATE":
        missing += _missing_volume_claims(attrs.pod, cluster)
    return list(dict.fromkeys(missing)) if missing else missing


def unproven_pod(attrs: Attributes) -> Pod | None:
    """Return a controller's new pod if it has the label of Kueue's admission, and the cache has no proof of that."""
    pod, kueue = attrs.pod, attrs.context.cluster.kueue
    if pod and KUEUE_POD_SET_LABEL in pod.labels and pod.controller_kind and attrs.is_new_pod:
        return pod if kueue.is_installed and not kueue.manages_pod(pod) else None
    return None


def _leave_to_leader(pod: Pod, request: Json) -> None:
    """Have a new pod that claims a place in Kueue's quota get the gate, unless the control plane creates it.

    Pods that are created together would all find the same place free. The leader sees them in order, and releases
    those that have one. A pod with `nodeName` cannot wait for that, so it is judged as if it were not Kueue's.
    """
    if not isinstance(user := request.get("userInfo"), dict):
        return
    if any(name in _CONTROL_PLANE for name in (user.get("username"), *(user.get("groups") or ()))):
        return
    if pod.node:
        pod.labels = {key: value for key, value in pod.labels.items() if key != KUEUE_POD_SET_LABEL}
    else:
        pod.spec.gates += (KUEUE_GATE,)


def _has_queue_label(review: Review, pod: Pod) -> bool:
    """Return whether the workload, or the pod of one of its templates, names a queue of Kueue's."""
    return KUEUE_QUEUE_LABEL in pod.labels or KUEUE_QUEUE_LABEL in decode(review.obj, Named).metadata.labels


def _missing_volume_claims(pod: Pod, cluster: ClusterState) -> list[Reference]:
    """Return the pod's PersistentVolumeClaims that the cache lacks.

    One that is applied together with its pod may not have reached the cache yet.
    """
    if not (pod.spec.wants_devices and cluster.lists("PersistentVolumeClaim")):
        return []
    names = (volume.name for volume in pod.volumes.claims if volume.name and not volume.template)
    references = (Reference("PersistentVolumeClaim", pod.namespace, name) for name in names)
    return [reference for reference in references if reference.key not in cluster.storage.claims]


def _is_mirror(pod: Pod, request: Json) -> bool:
    """Return whether this is a mirror pod, which is exempt.

    Anyone can write the annotation, so it counts only on a pod from a kubelet or an administrator.
    """
    if MIRROR_ANNOTATION not in pod.annotations:
        return False
    user = request.get("userInfo")
    return not isinstance(user, dict) or any(group in (user.get("groups") or ()) for group in MIRROR_POD_CREATORS)
