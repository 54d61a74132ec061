"""Which reviews the rules see at all, and in what form."""

from datetime import datetime

from webhook.admission.api_defaults import with_defaults
from webhook.admission.review import Review
from webhook.allocator.demand import claim_behind
from webhook.model.budget import Budget
from webhook.model.claims import SPEC_PATHS, read_claim
from webhook.model.cluster import Cluster
from webhook.model.decoding import Json, Reference
from webhook.model.errors import FieldError
from webhook.model.pods import MIRROR_ANNOTATION, Pod, read_pod
from webhook.model.workloads import TEMPLATE_PATHS, pod_from_template
from webhook.policy.matching import Subject
from webhook.rules.case import Case
from webhook.rules.context import Context, Pause
from webhook.rules.limits.caps import pods_waiting_for
from webhook.rules.limits.visible_devices import exposures
from webhook.rules.reservation.admission import pod_to_bind

STEPS_PER_REVIEW = 400_000
_MOST_PODS_AWAITED = 8
MIRROR_POD_CREATORS = ("system:nodes", "system:masters")


def open_case(review: Review, context: Context, now: datetime, pause: Pause, offline: bool) -> Case | None:
    """None for what always passes: deletions, exempt objects, and updates that leave the devices alone."""
    kind, namespace, obj, request = review.kind, review.namespace, review.obj, review.request
    if namespace in context.exempt or review.operation not in ("CREATE", "UPDATE"):
        return None
    if request.get("subResource") and kind != "Binding":
        return None
    pod = claim = None
    if kind == "Pod":
        pod = read_pod(obj, namespace)
        if _is_mirror(pod, request):
            return None
    elif kind in TEMPLATE_PATHS:
        place = namespace, review.name, context.cluster
        obj, pod = template_pod(kind, obj, *place)
        if review.operation == "UPDATE" and _asks(obj, pod) == _asks(*template_pod(kind, review.old, *place)):
            return None
    elif kind in SPEC_PATHS and review.operation == "CREATE":
        claim = read_claim(kind, obj, namespace)
    elif kind != "Binding":
        return None
    if pod and pod.spec.claims:
        context.size_up(pod, pause)
    labels = pod.labels if pod else claim.labels if claim else {}
    namespace_labels = context.cluster.labels_of_namespace(namespace)
    subject = Subject(namespace, namespace_labels, labels, lambda: {"object": obj, "request": request})
    budget = Budget(STEPS_PER_REVIEW, pause)
    return Case(context, now, budget, request, kind, review.operation, namespace, obj, subject, pod, claim, offline)


def unseen_by(case: Case) -> list[Reference]:
    cluster, namespace = case.context.cluster, case.namespace
    unseen = [] if namespace in cluster.namespace_labels else [Reference("Namespace", "", namespace)]
    pods = [case.pod] if case.pod and case.operation == "CREATE" else []
    if case.kind == "Binding" and (bound := pod_to_bind(case)).name and bound.key not in cluster.pods:
        unseen.append(bound)
    if claim := case.claim:
        pods = pods_waiting_for(claim, case)[:_MOST_PODS_AWAITED]
        classes = (each.device_class for request in claim.spec.requests for each in request.alternatives)
        unseen += [Reference("DeviceClass", "", name) for name in classes if name not in cluster.classes]
        if claim.owner_pod and f"{namespace}/{claim.owner_pod}" not in cluster.pods:
            unseen.append(Reference("Pod", namespace, claim.owner_pod))
    for pod in pods:
        for ref in pod.spec.claims:
            if claim_behind(pod, ref, cluster) is None:
                kind = "ResourceClaim" if ref.resource_claim_name else "ResourceClaimTemplate"
                name = ref.resource_claim_name or ref.resource_claim_template_name
                if name and not (claim and (kind, name) == (claim.kind, claim.name)):
                    unseen.append(Reference(kind, namespace, name))
    return list(dict.fromkeys(unseen)) if unseen else unseen


def _is_mirror(pod: Pod, request: Json) -> bool:
    """Anyone can write the annotation, so it exempts a pod only from a kubelet or an administrator."""
    if MIRROR_ANNOTATION not in pod.annotations:
        return False
    user = request.get("userInfo")
    return not isinstance(user, dict) or any(group in (user.get("groups") or ()) for group in MIRROR_POD_CREATORS)


def template_pod(kind: str, workload: Json, namespace: str, name: str, cluster: Cluster) -> tuple[Json, Pod]:
    """The pod that a workload will create, as a webhook will see it."""
    template = pod_from_template(kind, workload, namespace, name)
    try:
        obj = with_defaults("Pod", template, namespace, cluster)
    except FieldError as error:
        raise FieldError((*TEMPLATE_PATHS[kind], *error.path), error.problem) from None
    return obj, read_pod(obj, namespace)


def _asks(obj: Json, pod: Pod) -> object:
    containers = [(each.extended, each.claims) for each in pod.spec.containers if each.extended or each.claims]
    return pod.spec.extended, pod.spec.claims, containers, len(list(exposures(obj)))
