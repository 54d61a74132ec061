"""Which reviews the rules see at all, and in what form."""

from datetime import datetime

from webhook.admission.api_defaults import with_defaults
from webhook.admission.review import Review
from webhook.model.budget import Budget
from webhook.model.claims import SPEC_PATHS, read_claim
from webhook.model.decoding import Json
from webhook.model.errors import FieldError
from webhook.model.pods import MIRROR_ANNOTATION, Pod, read_pod
from webhook.model.workloads import TEMPLATE_PATHS, pod_from_template
from webhook.policy.matching import Subject
from webhook.rules.case import Case
from webhook.rules.context import Context, Pause
from webhook.rules.limits.visible_devices import exposures

STEPS_PER_REVIEW = 400_000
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
        obj, pod = _template_pod(review, obj, context)
        if review.operation == "UPDATE" and _asks(obj, pod) == _asks(*_template_pod(review, review.old, context)):
            return None
    elif kind in SPEC_PATHS and review.operation == "CREATE":
        claim = read_claim(kind, obj, namespace)
    elif kind != "Binding":
        return None
    labels = pod.labels if pod else claim.labels if claim else {}
    namespace_labels = context.cluster.labels_of_namespace(namespace)
    subject = Subject(namespace, namespace_labels, labels, lambda: {"object": obj, "request": request})
    budget = Budget(STEPS_PER_REVIEW, pause)
    return Case(context, now, budget, request, kind, review.operation, namespace, obj, subject, pod, claim, offline)


def _is_mirror(pod: Pod, request: Json) -> bool:
    """Anyone can write the annotation, so it exempts a pod only from a kubelet or an administrator."""
    if MIRROR_ANNOTATION not in pod.annotations:
        return False
    user = request.get("userInfo")
    return not isinstance(user, dict) or any(group in (user.get("groups") or ()) for group in MIRROR_POD_CREATORS)


def _template_pod(review: Review, workload: Json, context: Context) -> tuple[Json, Pod]:
    template = pod_from_template(review.kind, workload, review.namespace, review.name)
    try:
        obj = with_defaults("Pod", template, review.namespace, context.cluster)
    except FieldError as error:
        raise FieldError((*TEMPLATE_PATHS[review.kind], *error.path), error.problem) from None
    return obj, read_pod(obj, review.namespace)


def _asks(obj: Json, pod: Pod) -> object:
    containers = [(each.extended, each.claims) for each in pod.spec.containers if each.extended or each.claims]
    return pod.spec.extended, pod.spec.claims, containers, len(list(exposures(obj)))
