"""What the API server enforces by itself, so that it also holds while no replica answers."""

from collections.abc import Iterable, Mapping

from webhook.adapters.marks import BUMPED, FORMS, GRANT, RELEASED_WITH
from webhook.adapters.table import WATCHED_KINDS, WORKLOAD_KINDS
from webhook.manifests.bypass import RESERVED_PREFIX, asks_only_for, cel_list
from webhook.manifests.webhook_config import MAY_RELEASE
from webhook.model.decoding import Json
from webhook.rules.exemptions import ExemptLabel

_WATCHED = [f"{WORKLOAD_KINDS[kind].group}/{WORKLOAD_KINDS[kind].kind or kind}" for kind in WATCHED_KINDS]


def exempt_labels_policy(labels: Iterable[ExemptLabel], namespace: str) -> list[Json]:
    """Return the policy that lets only those who may edit gpuwarden's namespace set an exempting label.

    They have the off switch already, and so gain nothing by an exemption.
    """

    def carries(obj: str) -> str:
        label = f"{obj}.metadata.?labels[?l[0]]"
        return f"({label}.hasValue() && (size(l) == 1 || {label}.value() == l[1]))"

    pairs = f"{cel_list(map(str, labels))}.map(l, l.split('='))"
    gains = f"{pairs}.exists(l, {carries('object')} && (oldObject == null || !{carries('oldObject')}))"
    authorizer = f"authorizer.group('').resource('namespaces').namespace('{namespace}').name('{namespace}')"
    may_edit = f"{authorizer}.check('patch').allowed() || {authorizer}.check('update').allowed()"
    return _policy(
        "gpuwarden-exempt-labels",
        # Both subresources can change labels too.
        _rule("", ["namespaces", "namespaces/status", "namespaces/finalize"], "CREATE", "UPDATE"),
        gains,
        {f"only those who may edit namespace {namespace} may set a label that exempts from GPU policies": may_edit},
    )


def reserved_names_policy(classes: Iterable[str]) -> list[Json]:
    """Return the policy that keeps the reserved names of claims to these DeviceClasses.

    It checks only creates, since the spec of a claim or template cannot be edited.
    """
    message = f"a name that starts with {RESERVED_PREFIX} is only for the classes {cel_list(classes)}"
    message += "; choose another name"
    return _policy(
        "gpuwarden-bypass-names",
        _rule("resource.k8s.io", ["resourceclaims", "resourceclaimtemplates"], "CREATE"),
        f"object.metadata.name.startsWith('{RESERVED_PREFIX}')",
        {message: asks_only_for(classes, "dyn(object.spec).?spec.orValue(object.spec)")},
    )


def queue_marks_policy() -> list[Json]:
    """Return the policy for the queue's annotations.

    Only gpuwarden and administrators may set some of them. Those that authors may set must have the right form.
    """
    rows = [WORKLOAD_KINDS[kind] for kind in WATCHED_KINDS]
    rule = {
        "apiGroups": ["", *dict.fromkeys(row.group for row in rows)],
        "apiVersions": ["*"],
        "resources": ["pods", *dict.fromkeys(row.plural for row in rows)],
        "operations": ["CREATE", "UPDATE"],
    }

    def value(obj: str, key: str) -> str:
        return f"{obj}.metadata.?annotations[?'{key}'].orValue('')"

    def edits(key: str) -> str:
        """Return CEL for whether an update sets this annotation to a new value.

        Creates pass, since a new grant names no uid yet and the webhook checks the rest of a new object.
        """
        new, old = value("object", key), value("oldObject", key)
        return f"(oldObject != null && {new} != '' && {new} != {old})"

    def bump(obj: str) -> str:
        """Return CEL for an object's bump.

        It is empty on an object that an operator made, since operators copy annotations to what they create, where a
        bump has no effect.
        """
        is_made = f"o.?controller.orValue(false) && o.apiVersion.split('/')[0] + '/' + o.kind in {cel_list(_WATCHED)}"
        is_child = f"{obj}.kind != 'Pod' && {obj}.metadata.?ownerReferences.orValue([]).exists(o, {is_made})"
        return f"({is_child} ? '' : {value(obj, BUMPED)})"

    bumps = f"({bump('object')} != '' && (oldObject == null || {bump('object')} != {bump('oldObject')}))"
    who = "those with the verb `release` on fairshares"
    checks = {
        f"only gpuwarden may set the annotations {GRANT} and {RELEASED_WITH}": (
            f"!({edits(GRANT)} || {edits(RELEASED_WITH)}) || {MAY_RELEASE}"
        ),
        f"only {who} may set the annotation {BUMPED}": f"!{bumps} || {MAY_RELEASE}",
    }
    for key, (pattern, meaning) in FORMS.items():
        checks[f"{key} must be {meaning}"] = f"!{edits(key)} || {value('object', key)}.matches('^({pattern.pattern})$')"
    keys = cel_list((GRANT, RELEASED_WITH, BUMPED, *FORMS))
    is_marked = f"{keys}.exists(key, object.metadata.?annotations[?key].hasValue())"
    # The API server converts the object again for each list of expressions, so only a refusal gets past the first.
    passes = " && ".join(f"({check})" for check in checks.values())
    return _policy("gpuwarden-queue-marks", rule, f"{is_marked} && !({passes})", checks)


def _rule(group: str, resources: list[str], *operations: str) -> Json:
    return {"apiGroups": [group], "apiVersions": ["v1"], "resources": resources, "operations": list(operations)}


def _policy(name: str, rule: Json, applies: str, checks: Mapping[str, str]) -> list[Json]:
    """Return a ValidatingAdmissionPolicy and its binding.

    `checks` has the expression that must hold for each message.
    """
    specs = {
        "ValidatingAdmissionPolicy": {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "applies", "expression": applies}],
            "validations": [
                {"expression": expression, "message": message, "reason": "Forbidden"}
                for message, expression in checks.items()
            ],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    return [
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in specs.items()
    ]
