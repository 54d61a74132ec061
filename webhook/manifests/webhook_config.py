"""The webhook configurations. Their conditions keep everything but GPU objects away from the server."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence

from webhook.adapters.adapter import WorkloadKind
from webhook.adapters.marks import GRANT, QUEUED
from webhook.adapters.table import SUSPENDABLE_KINDS, WORKLOAD_KINDS, makers_of
from webhook.admission.attributes import MIRROR_POD_CREATORS
from webhook.kinds.table import POLICY_KINDS
from webhook.kube.client import FIELD_MANAGER
from webhook.kube.resources import RESOURCES
from webhook.manifests import bypass
from webhook.model.decoding import Json
from webhook.model.dra.claims import POD_CLAIM_ANNOTATION
from webhook.model.errors import InputError
from webhook.model.pods.pod import MIRROR_ANNOTATION, QUEUE_GATE
from webhook.model.resources import CLASS_RESOURCE_PREFIX
from webhook.queue.admission.reapply import ORIGINAL_NODES
from webhook.rules.claim_defaults import ORIGINAL_REQUESTS
from webhook.rules.device_limit.visible_devices import CONTAINER_LISTS, HARMLESS, VARIABLE
from webhook.rules.exemptions import SYSTEM_NAMESPACES, Exemptions, ExemptLabel

CONFIGURATION_NAME = "gpuwarden"
LAST_CONFIGURATION_NAME = "zzzzzzzz-gpuwarden"
"""The API server calls mutating webhooks in the order of these names, so this one sees what the others have added."""
CONFIGURATIONS = (
    ("MutatingWebhookConfiguration", CONFIGURATION_NAME),
    ("MutatingWebhookConfiguration", LAST_CONFIGURATION_NAME),
    ("ValidatingWebhookConfiguration", CONFIGURATION_NAME),
)
RESOURCE_PREFIXES = ("gpu.intel.com/", "intel.com/gpu", "nvidia.com/", "amd.com/", CLASS_RESOURCE_PREFIX)
BINDING_ENTRIES = {"binding.pods.gpuwarden.dev": "pods/binding", "bindings.gpuwarden.dev": "bindings"}
"""These entries are installed without rules. The leader adds rules for just the held nodes and the withdrawn pods."""
TIMEOUT_SECONDS = 10
SHORT_TIMEOUT_SECONDS = 3
AKS_OPT_OUT = "admissions.enforcer/disabled"
"""Without this, AKS adds exemptions of its own to every selector, and Helm may not change that field again."""

_PREFIX = re.compile(r"[A-Za-z0-9][-A-Za-z0-9._/]*")
_MAY_MIRROR = f"request.userInfo.?groups.orValue([]).exists(g, g in {list(MIRROR_POD_CREATORS)})"
_NOT_A_MIRROR_POD = f"!(object.metadata.?annotations[?'{MIRROR_ANNOTATION}'].hasValue() && {_MAY_MIRROR})"
_IS_GATED = f"spec.?schedulingGates.orValue([]).exists(g, g.name == '{QUEUE_GATE}')"
_REMOVES_GATE = f"[oldObject, object].map(p, p.{_IS_GATED}) == [true, false]"
MAY_RELEASE = "authorizer.group('gpuwarden.dev').resource('fairshares').check('release').allowed()"
_NOT_A_RELEASE = f"request.?options.?fieldManager.orValue('') != '{FIELD_MANAGER}' || !{MAY_RELEASE}"
_DEFAULTED = f"metadata.?annotations[?'{ORIGINAL_REQUESTS}'].hasValue()"
_REAPPLIED = f"oldObject.{_DEFAULTED} && (object.spec != oldObject.spec || !object.{_DEFAULTED})"
_UNPINNED = (
    f"oldObject.metadata.?annotations[?'{ORIGINAL_NODES}'].hasValue() && "
    "(object.spec.?nodeSelector != oldObject.spec.?nodeSelector || object.spec.?affinity != oldObject.spec.?affinity)"
)
_UNTOLERATED = (
    "oldObject.spec.?tolerations.orValue([]).exists(t, !has(t.tolerationSeconds) && "
    "!(t in object.spec.?tolerations.orValue([])))"
)
_NEW_OR_EDITED = "oldObject == null || object.?spec != oldObject.?spec"
_NEW_OR_REAPPLIED = f"oldObject == null || ({_REAPPLIED})"
_POD_CLAIM_NAME = f"metadata.?annotations[?'{POD_CLAIM_ANNOTATION}'].orValue('')"
_MAY_ADOPT = "o.kind in ['Pod', 'PodGroup'] && o.?controller.orValue(false)"
_POD_OWNERS = f"metadata.?ownerReferences.orValue([]).filter(o, {_MAY_ADOPT}).map(o, o.uid)"
_REOFFERED = (
    f"object.{_POD_CLAIM_NAME} != oldObject.{_POD_CLAIM_NAME} || object.{_POD_OWNERS} != oldObject.{_POD_OWNERS}"
)
_NEW_OR_OFFERED = (
    f"oldObject == null || (object.{_POD_CLAIM_NAME} != '' && size(object.{_POD_OWNERS}) > 0 && ({_REOFFERED}))"
)
_WARNED_EDITS = {
    "Deployment": "",
    "StatefulSet": "",
    "DaemonSet": "",
    "CronJob": ".spec.?activeDeadlineSeconds.orValue(0)",
}
"""For each kind, the path below its pod template whose edits are looked at."""
_RELABELLED = " || ".join(
    f"object.metadata.?{field}.orValue({{}}) != oldObject.metadata.?{field}.orValue({{}})"
    for field in ("labels", "annotations")
)


def webhook_configurations(
    client: Callable[[str], Json], exempt: Exemptions, extra_prefixes: Sequence[str] = (), classes: Sequence[str] = ()
) -> list[Json]:
    """Return the webhook configurations. Mutation fails open, since validation checks its work.

    `client` gives the `clientConfig` for a path. `classes` are the DeviceClasses that an outage is to spare.
    """
    for prefix in extra_prefixes:
        if not _PREFIX.fullmatch(prefix):
            raise InputError(f'"{prefix}" is not the start of a resource name, such as example.com/')
    is_gpu = " || ".join(f"k.startsWith('{prefix}')" for prefix in dict.fromkeys((*RESOURCE_PREFIXES, *extra_prefixes)))
    skipped = sorted({*SYSTEM_NAMESPACES, *exempt.names})
    outside = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": skipped}]
    outside += map(_without, sorted(set(exempt.labels), key=str))

    def entry(name: str, path: str, rules: list[Json], fail: bool, **conditions: str) -> Json:
        match = [{"name": label, "expression": expression} for label, expression in conditions.items()]
        return {
            "name": name,
            "clientConfig": client(path),
            **({"rules": rules} if rules else {}),
            **({"matchConditions": match} if match else {}),
            "namespaceSelector": {"matchExpressions": outside},
            "matchPolicy": "Equivalent",
            "failurePolicy": "Fail" if fail else "Ignore",
            "sideEffects": "NoneOnDryRun" if path == "/validate" else "None",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "admissionReviewVersions": ["v1"],
        }

    gpu_pod = {"gpu": _wants_devices("object.spec", is_gpu), "unmirrored": _NOT_A_MIRROR_POD}
    gate_removed = {"ungated": _REMOVES_GATE, "unreleased": _NOT_A_RELEASE}
    claim_writes = _rule("ResourceClaim", "CREATE", "UPDATE")
    mutating = [
        entry("pods.gpuwarden.dev", "/mutate", [_rule("Pod", "CREATE")], False, **gpu_pod),
        entry(_name("ResourceClaim"), "/mutate", [claim_writes], False, changed=_NEW_OR_REAPPLIED),
        entry(
            "pins.pods.gpuwarden.dev",
            "/mutate",
            [_rule("Pod", "UPDATE")],
            False,
            reapplied=f"({_UNPINNED}) || {_UNTOLERATED}",
        ),
        *(
            # Kueue's webhook, which comes later, may give an object its queue label.
            entry(name, "/mutate", rules, False, **conditions)
            | {"timeoutSeconds": SHORT_TIMEOUT_SECONDS, "reinvocationPolicy": "IfNeeded"}
            for name, rules, conditions in _suspending(is_gpu)
        ),
        # These only warn, of a rolling update without room and of a deadline over its cap.
        *(
            entry(_name(kind), "/mutate", [_rule(kind, "UPDATE")], False, **_edit_of(kind, field, is_gpu))
            | {"timeoutSeconds": SHORT_TIMEOUT_SECONDS}
            for kind, field in _WARNED_EDITS.items()
        ),
    ]
    # The API server calls an entry again after another webhook's edit, but only if its conditions held the first time.
    gpu_added = gpu_pod | {"gpu": f"({gpu_pod['gpu']}) && !({_sent_with_devices(is_gpu)})"}
    last = entry("added.pods.gpuwarden.dev", "/mutate", [_rule("Pod", "CREATE")], False, **gpu_added)
    mutating[0]["reinvocationPolicy"] = last["reinvocationPolicy"] = "IfNeeded"
    relabelled = {
        "relabelled": f"({_RELABELLED} || object.spec != oldObject.spec) && !({_REMOVES_GATE})",
        "unreleased": _NOT_A_RELEASE,
    }
    labels_differ = "object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})"
    relabelled_in_status = {"relabelled": f"{labels_differ} && ({gpu_pod['gpu']})"}
    resized = f"{_device_fields('oldObject.spec', is_gpu)} != {_device_fields('object.spec', is_gpu)}"
    resized += f" || (({gpu_pod['gpu']}) && {_requests_grow()})"
    claim, template = "ResourceClaim", "ResourceClaimTemplate"

    def spared_pod(spec: str) -> str:
        return f"{bypass.names_only_reserved(spec)} && !({_wants_resources(spec, is_gpu)})"

    def unless(spared: str) -> dict[str, str]:
        return {bypass.CONDITION: f"!({spared})"} if classes else {}

    spared = {
        "Pod": f"{spared_pod('object.spec')} && {_NOT_A_MIRROR_POD}",
        claim: f"{bypass.asks_only_for(classes, 'object.spec')} && ({_NEW_OR_OFFERED})",
        template: bypass.asks_only_for(classes, "object.spec.spec"),
    }
    is_spared = " || ".join(f"(request.kind.kind == '{kind}' && {test})" for kind, test in spared.items())
    pods, claims, templates = _rule("Pod", "CREATE"), _rule(claim, "CREATE", "UPDATE"), _rule(template, "CREATE")
    bypassing = [
        entry(bypass.OPEN_ENTRY, "/validate", [pods, claims, templates], False, spared=is_spared)
        | {"timeoutSeconds": SHORT_TIMEOUT_SECONDS},
        entry(bypass.CLOSED_ENTRY, "/validate", [], True, spared=is_spared),
    ]
    validating = [
        entry("pods.gpuwarden.dev", "/validate", [pods], True, **gpu_pod, **unless(spared["Pod"])),
        entry("gates.pods.gpuwarden.dev", "/validate", [_rule("Pod", "UPDATE")], True, **gate_removed),
        # Fails open so that pods can be edited during an outage. Removing the gate belongs to the entry above.
        entry("labels.pods.gpuwarden.dev", "/validate", [_rule("Pod", "UPDATE")], False, **relabelled, **gpu_pod),
        entry("status.pods.gpuwarden.dev", "/validate", [_pod_rule("status")], False, **relabelled_in_status)
        | {"timeoutSeconds": SHORT_TIMEOUT_SECONDS},
        entry("resize.pods.gpuwarden.dev", "/validate", [_pod_rule("resize")], True, resized=resized),
        # Fails open, since these ask for no device, and an outage must not stop them.
        entry("variables.gpuwarden.dev", "/validate", _exposing_rules(), False, **_exposing(is_gpu))
        | {"timeoutSeconds": SHORT_TIMEOUT_SECONDS},
        entry(_name(claim), "/validate", [claims], True, changed=_NEW_OR_OFFERED, **unless(spared[claim])),
        entry(_name(template), "/validate", [templates], True, **unless(spared[template])),
        *(bypassing if classes else ()),
        *(
            entry(_name(kind), "/validate", [_rule(kind, "CREATE", "UPDATE")], not row.fails_open, **conditions)
            for kind, row in WORKLOAD_KINDS.items()
            if not row.is_custom
            for unspared in [unless(spared_pod(f"object.{row.templates[0]}.spec"))]
            for conditions in [_workload(row.templates[0], is_gpu) | {"unmanaged": _unmanaged(kind)} | unspared]
        ),
        # It gets every object of these kinds, with devices or not, so it must fail open, and soon.
        entry(
            "workloads.gpuwarden.dev",
            "/validate",
            _custom_workload_rules(WORKLOAD_KINDS.values()),
            False,
            changed=_NEW_OR_EDITED,
            unreleased=_NOT_A_RELEASE,
        )
        | {"timeoutSeconds": SHORT_TIMEOUT_SECONDS},
        *(entry(name, "/validate", [], False) for name in BINDING_ENTRIES),
        # Fails open so that policies can be mended during an outage. An invalid one says so in its status.
        entry("policies.gpuwarden.dev", "/validate", [_rule(kind, "CREATE", "UPDATE") for kind in POLICY_KINDS], False),
        # Only warns, of a parent that is deleted before its children.
        entry("deletions.policies.gpuwarden.dev", "/validate", [_rule("FairShare", "DELETE")], False)
        | {"timeoutSeconds": SHORT_TIMEOUT_SECONDS},
    ]
    entries = mutating, [last], validating
    return [_configuration(*named, webhooks) for named, webhooks in zip(CONFIGURATIONS, entries, strict=True)]


def matched_prefixes(configuration: Json) -> set[str]:
    """Return the resource prefixes for which an installed configuration sends pods to the server."""
    pods = (entry for entry in configuration.get("webhooks", ()) if entry["name"] == "pods.gpuwarden.dev")
    conditions = [condition["expression"] for pod in pods for condition in pod.get("matchConditions", ())]
    return set(re.findall(r"k\.startsWith\('([^']*)'\)", " ".join(conditions))) if conditions else {""}


def _configuration(kind: str, name: str, webhooks: list[Json]) -> Json:
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
    metadata = {"name": name, "labels": {AKS_OPT_OUT: "true"}, "annotations": {AKS_OPT_OUT: "true"}}
    return {**header, "metadata": metadata, "webhooks": webhooks}


def _without(label: ExemptLabel) -> Json:
    if label.value is None:
        return {"key": label.key, "operator": "DoesNotExist"}
    return {"key": label.key, "operator": "NotIn", "values": [label.value]}


def _name(kind: str) -> str:
    return f"{RESOURCES[kind].plural}.gpuwarden.dev"


def _rule(kind: str, *operations: str) -> Json:
    resource = RESOURCES[kind]
    group, _, version = resource.api_version.rpartition("/")
    target = {"apiGroups": [group], "apiVersions": [version], "resources": [resource.plural]}
    return {**target, "operations": list(operations), "scope": "Namespaced" if resource.namespaced else "Cluster"}


def _pod_rule(subresource: str) -> Json:
    return _rule("Pod", "UPDATE") | {"resources": [f"pods/{subresource}"]}


def _exposing_rules() -> list[Json]:
    kinds = ("Pod", *(kind for kind, row in WORKLOAD_KINDS.items() if not row.is_custom))
    return [*(_rule(kind, "CREATE", "UPDATE") for kind in kinds), _pod_rule("ephemeralcontainers")]


def _exposing(is_gpu: str) -> dict[str, str]:
    """Return the conditions for pods and workloads that set NVIDIA's variable, and that no other entry gets."""

    def spec_of(obj: str) -> str:
        return f"{obj}.spec.?jobTemplate.?spec.orValue({obj}.spec).?template.?spec.orValue({obj}.spec)"

    def exposing(obj: str) -> str:
        containers = " + ".join(f"s.?{name}.orValue([])" for name in CONTAINER_LISTS)
        is_set = f"e.name == '{VARIABLE}' && (has(e.valueFrom) || !(e.?value.orValue('') in {list(HARMLESS)}))"
        return f"[{spec_of(obj)}].map(s, size(({containers}).filter(c, c.?env.orValue([]).exists(e, {is_set}))))[0]"

    is_unseen = f"![{spec_of('object')}].exists(s, {_wants_devices('s', is_gpu)})"
    is_unseen += " || request.?subResource.orValue('') != ''"
    is_new = f"oldObject == null || {exposing('object')} > {exposing('oldObject')}"
    is_new += f" || (request.kind.kind == 'Pod' && ({_RELABELLED}))"
    return {"exposing": f"{exposing('object')} > 0 && ({is_unseen}) && ({is_new})"}


def _sent_with_devices(is_gpu: str) -> str:
    """Return CEL for whether a new pod had devices before any webhook ran. `managedFields` lists what was sent."""
    limits = "containers[c][?'f:resources'][?'f:limits'].orValue({})"
    has_gpu = f"containers.exists(c, {limits}.exists(f, f.size() > 2 && [string(f).substring(2)].exists(k, {is_gpu})))"
    return (
        "object.metadata.?managedFields.orValue([]).map(m, m.?fieldsV1[?'f:spec'].orValue({})).exists(sent, "
        f"'f:resourceClaims' in sent || [sent[?'f:containers'].orValue({{}})].exists(containers, {has_gpu}))"
    )


def _custom_workload_rules(rows: Collection[WorkloadKind]) -> list[Json]:
    """Return the rules for operators' kinds. A rule for a kind that is not installed matches nothing until it is."""
    return [
        {
            "apiGroups": [group],
            "apiVersions": ["*"],
            "resources": list(dict.fromkeys(row.plural for row in rows if row.group == group)),
            "operations": ["CREATE", "UPDATE"],
            "scope": "*",
        }
        for group in sorted({row.group for row in rows if row.is_custom})
    ]


def _suspending(is_gpu: str) -> Iterator[tuple[str, list[Json], dict[str, str]]]:
    """Yield the name, rules and conditions of each entry by which workloads enter the queue suspended, and stay so."""
    custom = [WORKLOAD_KINDS[kind] for kind in SUSPENDABLE_KINDS if WORKLOAD_KINDS[kind].is_custom]

    def conditions(*kinds: str) -> dict[str, str]:
        fields = dict.fromkeys(".?".join(WORKLOAD_KINDS[kind].adapter.suspend_field) for kind in kinds)
        states = [f"?{field}.orValue(false)" for field in fields]
        states += [f"metadata.?annotations[?'{key}'].orValue('')" for key in (QUEUED, GRANT)]
        changed = " || ".join(f"object.{state} != oldObject.{state}" for state in states)
        return {"changed": f"oldObject == null || {changed}", "unreleased": _NOT_A_RELEASE}

    job = {"gpu": _wants_devices("object.spec.template.spec", is_gpu), "unmanaged": _unmanaged("Job")}
    any_kind = {"unmanaged": _unmanaged("")} | conditions(*SUSPENDABLE_KINDS)
    yield _name("Job"), [_rule("Job", "CREATE", "UPDATE")], job | conditions("Job")
    yield "workloads.gpuwarden.dev", _custom_workload_rules(custom), any_kind


def _unmanaged(kind: str) -> str:
    """Return CEL for the opposite of `is_managed`."""
    operator = "" if kind == "ReplicaSet" else f" && o.apiVersion.split('/')[0] in {makers_of(kind)}"
    return f"!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false){operator})"


def _edit_of(kind: str, field: str, is_gpu: str) -> dict[str, str]:
    """Return the conditions for an edit of a GPU workload's `field`, which is a path below the pod template."""
    template = WORKLOAD_KINDS[kind].templates[0]
    edited = f"object.{template}{field} != oldObject.{template}{field}"
    return {"gpu": _wants_devices(f"object.{template}.spec", is_gpu), "edited": edited, "unmanaged": _unmanaged(kind)}


def _wants_devices(spec: str, is_gpu: str) -> str:
    return f"has({spec}.resourceClaims) || {_wants_resources(spec, is_gpu)}"


def _wants_resources(spec: str, is_gpu: str) -> str:
    return (
        f"{spec}.?overhead.orValue({{}}).exists(k, {is_gpu}) || "
        f"({spec}.?containers.orValue([]) + {spec}.?initContainers.orValue([])).exists(c, "
        f"[c.?resources.?limits.orValue({{}}), c.?resources.?requests.orValue({{}})].exists(m, m.exists(k, {is_gpu})))"
    )


def _requests_grow() -> str:
    """Return CEL for whether the pod or one of its containers requests more of anything than before."""

    def requests(spec: str) -> str:
        members = f"[dyn({spec})] + {spec}.?containers.orValue([]) + {spec}.?initContainers.orValue([])"
        return f"({members}).map(c, c.?resources.?requests.orValue({{}}))"

    is_more = "quantity(now[name]).isGreaterThan(quantity(before[i][?name].orValue('0')))"
    grows = f"{requests('object.spec')}.exists(i, now, now.exists(name, {is_more}))"
    return f"[{requests('oldObject.spec')}].exists(before, {grows})"


def _device_fields(spec: str, is_gpu: str) -> str:
    """Return CEL for the fields by which each container gets devices."""
    return (
        f"({spec}.?containers.orValue([]) + {spec}.?initContainers.orValue([])).map(c, ["
        f"dyn(c.?resources.?limits.orValue({{}}).transformMap(k, v, {is_gpu}, v)), "
        f"dyn(c.?resources.?requests.orValue({{}}).transformMap(k, v, {is_gpu}, v)), "
        f"dyn(c.?resources.?claims.orValue([])), dyn(c.?env.orValue([]).filter(e, e.name == '{VARIABLE}'))"
        "])"
    )


def _workload(template: str, is_gpu: str) -> dict[str, str]:
    """Return the conditions for a GPU workload that is new, or that asks for other devices than before.

    Scaling, new images and other edits that leave the devices alone must pass while the server is down.
    """
    old, new = f"oldObject.{template}.spec", f"object.{template}.spec"

    def asks(spec: str) -> str:
        return f"{_device_fields(spec, is_gpu)}.filter(parts, parts.exists(part, size(part) > 0))"

    def sidecars(spec: str) -> str:
        asking = f"{spec}.?initContainers.orValue([]).filter(c, c.?resources.?limits.orValue({{}}).exists(k, {is_gpu}))"
        return f"{asking}.map(c, c.?restartPolicy.orValue(''))"

    claims_differ = f"{old}.?resourceClaims.orValue([]) != {new}.?resourceClaims.orValue([])"
    containers_differ = f"{asks(old)} != {asks(new)} || {sidecars(old)} != {sidecars(new)}"
    return {
        "gpu": _wants_devices(new, is_gpu),
        "changed": f"oldObject == null || {claims_differ} || {containers_differ}",
    }
