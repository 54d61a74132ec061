"""The AdmissionReview wire format."""

from base64 import b64encode

import msgspec

from webhook.admission.decision import MOST_FINDINGS, Decision
from webhook.cluster.known_kinds import known_kind
from webhook.model.decoding import Json
from webhook.model.errors import InputError
from webhook.policy.common import API_VERSION
from webhook.rules.attributes import Finding

_POLICY_GROUP = API_VERSION.partition("/")[0]
_REASONS = {403: "Forbidden", 409: "AlreadyExists"}
_encode = msgspec.json.Encoder().encode


class MalformedReview(InputError):
    """The body is not something that an API server would send."""


class Review(msgspec.Struct, gc=False):
    uid: str
    kind: str
    """A Kubernetes kind that gpuwarden knows, `Policy` for its own kinds, or empty."""
    operation: str
    namespace: str
    obj: Json
    old: Json
    request: Json

    @property
    def dry_run(self) -> bool:
        return bool(self.request.get("dryRun"))

    @property
    def name(self) -> str:
        if name := self.request.get("name"):
            return str(name)
        metadata = self.obj.get("metadata")
        generated = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, dict) else ""
        return str(generated or "")


def read_review(envelope: object) -> Review:
    if type(envelope) is not dict or envelope.get("kind") != "AdmissionReview":
        raise MalformedReview("the body is not an AdmissionReview")
    if envelope.get("apiVersion") != "admission.k8s.io/v1":
        raise MalformedReview("apiVersion must be admission.k8s.io/v1")
    return review_of(envelope.get("request"))


def review_of(request: object) -> Review:
    if type(request) is not dict or type(gvk := request.get("kind")) is not dict:
        raise MalformedReview("request needs uid, kind and operation")
    uid, operation, kind, group = request.get("uid"), request.get("operation"), gvk.get("kind"), gvk.get("group") or ""
    if type(uid) is not str or type(operation) is not str or type(kind) is not str:
        raise MalformedReview("request needs uid, kind and operation")
    obj, old = request.get("object"), request.get("oldObject") or {}
    if obj is None and operation not in ("CREATE", "UPDATE"):
        obj = {}
    if type(obj) is not dict or type(old) is not dict or type(group) is not str:
        raise MalformedReview("request.object and request.oldObject must be objects")
    known = "Policy" if group == _POLICY_GROUP else known_kind(group, kind)
    return Review(uid, known, operation, str(request.get("namespace") or ""), obj, old, request)


def write_answer(uid: str, decision: Decision) -> bytes:
    response: Json = {"uid": uid, "allowed": decision.allowed}
    if not decision.allowed:
        response["status"] = {"code": decision.status, "message": decision.message}
        if reason := _REASONS.get(decision.status):
            response["status"]["reason"] = reason
    if (decision.notices or decision.unread) and (warnings := decision.warnings):
        response["warnings"] = warnings
    if decision.patch:
        response["patchType"], response["patch"] = "JSONPatch", b64encode(_encode(decision.patch)).decode()
    if outcomes := decision.outcomes:
        response["auditAnnotations"] = {outcome: _summary(findings) for outcome, findings in outcomes}
    return _encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def _summary(findings: list[Finding]) -> str:
    shown = findings[:MOST_FINDINGS]
    return ", ".join([f"{finding.policy.kind}/{finding.policy.name}: {finding.code}" for finding in shown])
