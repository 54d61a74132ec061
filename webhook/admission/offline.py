"""Admission without an API server: defaults, then mutation, then validation, in the order that it would apply them."""

from collections.abc import Container
from datetime import datetime
from typing import NamedTuple

from webhook.adapters.table import WORKLOAD_KINDS, devices_elsewhere, pod_templates
from webhook.admission.decide import mutate, validate
from webhook.admission.decision import Decision
from webhook.admission.review import review_of
from webhook.cluster.api_defaults import with_defaults
from webhook.cluster.dra_conversion import as_v1
from webhook.cluster.known_kinds import kind_of, may_create_pods
from webhook.cluster.state import KINDS, NAMESPACED_KINDS, ClusterState
from webhook.kinds.table import Validator
from webhook.model.decoding import Json, decode, object_key
from webhook.model.dra.claims import SPEC_PATHS, read_claim
from webhook.model.namespaces.settings import Named
from webhook.rules.context import PolicyContext


class Checked(NamedTuple):
    kind: str
    namespace: str
    name: str
    decision: Decision
    obj: Json
    """The object as it would be stored."""


def turn_of(obj: Json) -> int:
    """Return an object's place in the order of admission.

    With this order, a pod sees its namespace and claims wherever they stand in a file.
    """
    kind = kind_of(obj)
    return KINDS.index(kind) if kind in KINDS else len(KINDS)


def prepare(obj: Json, cluster: ClusterState, namespace: str) -> tuple[str, str, Json]:
    """Return the namespace, the name, and the object as a webhook would first see it."""
    kind, meta = kind_of(obj), decode(obj, Named).metadata
    if kind in WORKLOAD_KINDS:
        namespace = meta.namespace or namespace if WORKLOAD_KINDS[kind].namespaced else ""
    else:
        holds_pods = may_create_pods(obj) and pod_templates(kind, obj)
        namespace = meta.namespace or (namespace if holds_pods or kind in (*NAMESPACED_KINDS, "Binding") else "")
    obj = as_v1(obj)
    if kind == "Pod" or kind in SPEC_PATHS:
        obj = with_defaults(kind, obj, namespace, cluster)
    return namespace, meta.name or meta.generate_name, obj


def admit(
    obj: Json,
    context: PolicyContext,
    now: datetime,
    namespace: str = "default",
    mutates: bool = True,
    skipped: Container[Validator] = (),
) -> Checked:
    """Judge the creation of an object, and add it to the context's cluster for those that follow."""
    cluster = context.cluster
    namespace, name, obj = prepare(obj, cluster, namespace)
    kind, is_named = kind_of(obj), bool((obj.get("metadata") or {}).get("name"))
    if kind == "Pod" and is_named:
        cluster.remove("Pod", f"{namespace}/{name}")
    checked = judge(obj, namespace, name, context, now, mutates, skipped)
    # A refused claim is stored all the same, so that its pods show what is wrong with them too.
    if kind in KINDS and name and (checked.decision.allowed or kind != "Pod"):
        store(checked.obj, namespace, name if is_named else f"{name}{cluster.changes:05x}", cluster)
    return checked


def judge(
    obj: Json,
    namespace: str,
    name: str,
    context: PolicyContext,
    now: datetime,
    mutates: bool = True,
    skipped: Container[Validator] = (),
) -> Checked:
    """Judge the creation of an object that has its defaults already. It stores nothing."""
    kind, (group, _, version) = kind_of(obj), obj["apiVersion"].rpartition("/")
    gvk = {"group": group, "version": version, "kind": obj["kind"]}
    request = {"uid": "", "kind": gvk, "operation": "CREATE", "namespace": namespace, "name": name, "dryRun": False}
    mutation = mutate(review_of(request | {"object": obj}), context, now, offline=True) if mutates else Decision()
    obj = mutation.mutated or obj
    decision = validate(review_of(request | {"object": obj}), context, now, offline=True, skipped=skipped)
    decision.notices[:0], decision.audited[:0] = mutation.notices, mutation.audited
    decision.unread += devices_elsewhere(kind, obj)
    if not mutates:
        decision.violations = [finding for finding in decision.violations if finding.code != "queue-gate-missing"]
    return Checked(obj["kind"], namespace, name, decision, obj)


def store(obj: Json, namespace: str, name: str, cluster: ClusterState) -> None:
    # Applying a PersistentVolume or its claim again leaves their binding alone.
    is_volume = obj["kind"] in ("PersistentVolume", "PersistentVolumeClaim")
    if is_volume and cluster.version(obj["kind"], object_key(namespace, name)) is not None:
        return
    existing = cluster.claims.get(f"{namespace}/{name}") if obj["kind"] == "ResourceClaim" else None
    # Applying a claim again leaves its allocation alone.
    if existing is None or existing.spec != read_claim("ResourceClaim", obj).spec:
        cluster.apply(obj | {"metadata": obj["metadata"] | {"name": name, "namespace": namespace}})
