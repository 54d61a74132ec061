"""What the API server enforces by itself, so that it also holds while no replica answers."""

from collections.abc import Iterable

from webhook.adapters.marks import GRANT, RELEASED_WITH
from webhook.adapters.table import SUSPENDABLE_KINDS, WORKLOAD_KINDS
from webhook.manifests.bypass import RESERVED_PREFIX, asks_only_for, cel_list
from webhook.manifests.webhook_config import MAY_RELEASE
from webhook.model.decoding import Json
from webhook.rules.exemptions import ExemptLabel


def exempt_labels_policy(labels: Iterable[ExemptLabel], namespace: str) -> list[Json]:
    """Whoever may edit gpuwarden's namespace has the off switch already, and so gains nothing by an exemption."""

    def carries(obj: str) -> str:
        found = f"{obj}.metadata.?labels[?l[0]]"
        return f"({found}.hasValue() && (size(l) == 1 || {found}.value() == l[1]))"

    pairs = f"{cel_list(map(str, labels))}.map(l, l.split('='))"
    gains = f"{pairs}.exists(l, {carries('object')} && (oldObject == null || !{carries('oldObject')}))"
    own = f"authorizer.group('').resource('namespaces').namespace('{namespace}').name('{namespace}')"
    return _policy(
        "gpuwarden-exempt-labels",
        # Both subresources can change labels too.
        _rule("", ["namespaces", "namespaces/status", "namespaces/finalize"], "CREATE", "UPDATE"),
        gains,
        f"{own}.check('patch').allowed() || {own}.check('update').allowed()",
        f"only those who may edit namespace {namespace} may set a label that exempts from GPU policies",
    )


def reserved_names_policy(classes: Iterable[str]) -> list[Json]:
    """Creates are enough, since the spec of a claim or template cannot be edited."""
    return _policy(
        "gpuwarden-bypass-names",
        _rule("resource.k8s.io", ["resourceclaims", "resourceclaimtemplates"], "CREATE"),
        f"object.metadata.name.startsWith('{RESERVED_PREFIX}')",
        asks_only_for(classes, "dyn(object.spec).?spec.orValue(object.spec)"),
        f"a name that starts with {RESERVED_PREFIX} is only for the classes {cel_list(classes)}; choose another name",
    )


def queue_marks_policy() -> list[Json]:
    """Creates need no check: a grant names its object's uid, and admission takes the other mark off a new pod."""
    rows = [WORKLOAD_KINDS[kind] for kind in SUSPENDABLE_KINDS]
    resources = ["pods", *dict.fromkeys(row.plural for row in rows)]
    rule = {
        "apiGroups": ["", *dict.fromkeys(row.group for row in rows)],
        "apiVersions": ["*"],
        "resources": resources,
        "operations": ["UPDATE"],
    }
    mark, old = (f"{obj}.metadata.?annotations[?key].orValue('')" for obj in ("object", "oldObject"))
    return _policy(
        "gpuwarden-queue-marks",
        rule,
        f"{cel_list((GRANT, RELEASED_WITH))}.exists(key, {mark} != '' && {mark} != {old})",
        MAY_RELEASE,
        f"only gpuwarden may set the annotations {GRANT} and {RELEASED_WITH}",
    )


def _rule(group: str, resources: list[str], *operations: str) -> Json:
    return {"apiGroups": [group], "apiVersions": ["v1"], "resources": resources, "operations": list(operations)}


def _policy(name: str, rule: Json, applies: str, holds: str, message: str) -> list[Json]:
    specs = {
        "ValidatingAdmissionPolicy": {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "applies", "expression": applies}],
            "validations": [{"expression": holds, "message": message, "reason": "Forbidden"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    return [
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in specs.items()
    ]
