"""Admission that is not gpuwarden's, and gets in its way. Each is in force for exactly as long as its block."""

import json
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.builders import pod
from tests.support.control_plane import RequestFailed, eventually

_NAME = "in-the-way"
_PROBE = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _NAME}}


def rule(resource, operation):
    return {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": [operation]}


_PROBE_RULE = rule("configmaps", "CREATE")


@contextmanager
def refusing(plane, a_rule, when):
    """A ValidatingAdmissionPolicy that refuses the requests of this rule for which the CEL `when` is true."""
    refused = f"request.resource.resource == 'configmaps' ? request.name == '{_NAME}' : ({when})"
    spec = {
        "matchConstraints": {"resourceRules": [a_rule, _PROBE_RULE]},
        "validations": [{"expression": f"!({refused})", "message": "another policy refuses this"}],
    }
    binding = {"policyName": _NAME, "validationActions": ["Deny"]}
    objects = _object("ValidatingAdmissionPolicy", spec=spec), _object("ValidatingAdmissionPolicyBinding", spec=binding)
    with _in_force(plane, *objects):
        yield


@contextmanager
def hanging(plane, a_rule, when):
    """A webhook that takes connections and never answers. Requests that are still waiting at the end fail."""
    with socket.create_server(("127.0.0.1", 0), backlog=512) as silent:

        def entry(name, a_rule, when):
            return {
                "name": f"{name}.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}/"},
                "rules": [a_rule],
                "matchConditions": [{"name": "applies", "expression": when}],
            }

        # A condition that cannot be evaluated refuses the probe at once, with no call.
        probe = entry("probe", _PROBE_RULE, f"request.name == '{_NAME}' && object.absent == 1")
        with _in_force(plane, _object("ValidatingWebhookConfiguration", webhooks=[entry("slow", a_rule, when), probe])):
            yield


@contextmanager
def patching(plane, certs, name, labels, patch):
    """A mutating webhook that applies `patch` to new pods with these labels. Its `name` decides when it is called."""
    seen = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.set()
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
            response["patch"] = b64encode(json.dumps(patch).encode()).decode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review | {"response": response}).encode())

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certs / "tls.crt", certs / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bundle = b64encode((certs / "ca.crt").read_bytes()).decode()
        entry = {
            "name": "patching.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": bundle},
            "rules": [rule("pods", "CREATE")],
            "objectSelector": {"matchLabels": labels},
        }
        plane.create(_object("MutatingWebhookConfiguration", webhooks=[entry]) | {"metadata": {"name": name}})
        try:
            eventually(lambda: plane.create(pod(labels=labels), dry_run=True) and seen.is_set())
            yield
        finally:
            plane.delete("MutatingWebhookConfiguration", name)
            server.shutdown()


def _object(kind, **body):
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": _NAME}, **body}


@contextmanager
def _in_force(plane, *objects):
    def is_refused():
        try:
            plane.create(_PROBE, dry_run=True)
        except RequestFailed:
            return True
        return False

    for obj in objects:
        plane.create(obj)
    try:
        eventually(is_refused)
        yield
    finally:
        for obj in objects:
            plane.delete(obj["kind"], _NAME)
        eventually(lambda: not is_refused())
