"""Asks a real kube-scheduler on which nodes each pod of a RuleScenario could run.

The scheduler sends the nodes that pass all its filters to an extender. This one writes them down, and then leaves the
pod either no node or one. No controller runs, so nothing changes unless the scheduler or this module changes it.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import scheduling as rules
from tests.support.control_plane import ControlPlane, eventually
from webhook.manifests.redaction import redacted

_GATE = "example.com/turn"
_KINDS = (
    *("Namespace", "DeviceClass", "Node", "ResourceSlice", "StorageClass", "CSIDriver", "CSINode"),
    *("CSIStorageCapacity", "Pod", "PersistentVolume", "PersistentVolumeClaim", "VolumeAttachment", "ResourceClaim"),
)
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


@contextmanager
def scheduler_oracle():
    # That plugin's finalizers would need a controller to remove them.
    flags = ["--disable-admission-plugins=StorageObjectInUseProtection"]
    with (
        ControlPlane(scheduler=False, controllers=False, api_server_flags=flags) as plane,
        ThreadingHTTPServer(("127.0.0.1", 0), _Extender) as extender,
    ):
        threading.Thread(target=extender.serve_forever, daemon=True).start()
        try:
            yield _Oracle(plane, extender)
        finally:
            extender.shutdown()


class _Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name, feasible = asked["Pod"]["metadata"]["name"], sorted(asked["NodeNames"])
        step = self.server.steps[name]
        chosen = [feasible[int(step["pick"] * len(feasible))]] if step["stays"] else []
        self.server.answers.setdefault(name, (feasible, chosen))
        body = json.dumps({"NodeNames": self.server.answers[name][1]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Oracle:
    def __init__(self, plane, extender):
        self._plane, self._extender = plane, extender
        self._config = plane.folder / "scheduler.json"
        url = f"http://127.0.0.1:{extender.server_port}"
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(plane.kubeconfig)},
            "percentageOfNodesToScore": 100,
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}],
        }
        self._config.write_text(json.dumps(config))

    def record(self, scenario):
        """Returns the cluster as a snapshot would have it, and for each step its outcome and what it changed."""
        tries = [step for step in scenario.steps if "pod" in step]
        self._extender.steps, self._extender.answers = {step["pod"]["metadata"]["name"]: step for step in tries}, {}
        gated = [step["pod"] | {"spec": step["pod"]["spec"] | {"schedulingGates": [{"name": _GATE}]}} for step in tries]
        self._create([*scenario.objects, *gated])
        before = self._snapshot()
        record = {"seed": scenario.seed, "objects": list(before.values()), "steps": []}
        # Started last, the scheduler has listed all of this by the time it judges its first pod.
        self._plane.start_scheduler(f"--config={self._config}")
        for step in scenario.steps:
            outcome = self._try(step) if "pod" in step else self._leave(step["leaves"])
            if outcome.get("node") or "leaves" in step:
                after = self._snapshot()
                outcome["changed"] = [obj for key, obj in after.items() if before.get(key) != obj]
                outcome["removed"], before = [list(key) for key in before if key not in after], after
            record["steps"].append(outcome)
        self._plane.stop_scheduler()
        self._clear()
        return record

    def _create(self, objects):
        plane, uids, claim_users = self._plane, {}, {}
        for obj in sorted(objects, key=lambda obj: _KINDS.index(obj["kind"])):
            meta = obj["metadata"]
            if owners := meta.get("ownerReferences"):
                obj = obj | {"metadata": meta | {"ownerReferences": [owners[0] | {"uid": uids[owners[0]["name"]]}]}}
            stored = plane.apply(obj) if obj["kind"] == "Namespace" else plane.create(obj)
            if obj["kind"] == "Pod":
                uids[meta["name"]] = stored["metadata"]["uid"]
                for ref in obj["spec"].get("resourceClaims", ()) if "nodeName" in obj["spec"] else ():
                    claim_users[ref["resourceClaimName"]] = meta["name"]
            if (status := obj.get("status")) and obj["kind"] != "Node":
                if user := obj["kind"] == "ResourceClaim" and claim_users[meta["name"]]:
                    status = status | {"reservedFor": [{"resource": "pods", "name": user, "uid": uids[user]}]}
                plane.replace(stored | {"status": stored.get("status", {}) | status}, "status")
            if meta.get("finalizers"):
                plane.delete(obj["kind"], meta["name"], meta.get("namespace"))

    def _try(self, step):
        plane, meta = self._plane, step["pod"]["metadata"]
        name, namespace = meta["name"], meta["namespace"]
        plane.patch("Pod", name, namespace, {"spec": {"schedulingGates": None}})

        def refusal():
            conditions = plane.get("Pod", name, namespace)["status"].get("conditions", ())
            return [found["message"] for found in conditions if found.get("reason") not in (None, "SchedulingGated")]

        eventually(lambda: name in self._extender.answers or refusal(), timeout=60, interval=0.01)
        feasible, chosen = self._extender.answers.get(name, ([], []))
        outcome = {"pod": step["pod"], "is_like_template": step["is_like_template"], "feasible": feasible}
        if chosen:
            eventually(
                lambda: self._provide_volumes(namespace) or plane.get("Pod", name, namespace)["spec"]["nodeName"]
            )
            return outcome | {"node": chosen[0]}
        (message,) = eventually(refusal, interval=0.01)
        plane.delete("Pod", name, namespace)
        return outcome | {"message": message}

    def _provide_volumes(self, namespace):
        """Does what the volume controller and the provisioners would do with the claims that the scheduler marked."""
        plane, volumes = self._plane, self._plane.list("PersistentVolume")
        by_claim_uid = {volume["spec"].get("claimRef", {}).get("uid"): volume for volume in volumes}
        for claim in plane.list("PersistentVolumeClaim", namespace):
            volume = by_claim_uid.get(claim["metadata"]["uid"])
            node = claim["metadata"].get("annotations", {}).get(_SELECTED_NODE)
            if claim["spec"].get("volumeName") or not (volume or (node and self._is_awaited(claim))):
                continue
            volume, claim = rules.bound(claim, volume or plane.create(self._provisioned(claim, node)))
            for obj in (volume, claim):
                plane.replace(plane.replace(obj) | {"status": obj["status"]}, "status")

    def _is_awaited(self, claim):
        """Whether the pod that is being bound uses the claim. Others stay as the scenario has them."""
        name = next(reversed(self._extender.answers))
        volumes = self._extender.steps[name]["pod"]["spec"]["volumes"]
        names = [
            volume.get("persistentVolumeClaim", {}).get("claimName", f"{name}-{volume['name']}") for volume in volumes
        ]
        return claim["metadata"]["name"] in names

    def _provisioned(self, claim, node):
        """A CSI driver places a volume by its topology keys. Another provisioner puts one for a single node on it."""
        spec, labels = claim["spec"], self._plane.get("Node", node)["metadata"]["labels"]
        storage_class = self._plane.get("StorageClass", spec["storageClassName"])
        provisioner, installed = storage_class["provisioner"], self._plane.get("CSINode", node)
        drivers = (
            [driver for driver in installed["spec"]["drivers"] if driver["name"] == provisioner] if installed else []
        )
        if drivers:
            keys = [key for key in drivers[0]["topologyKeys"] or () if key in labels]
            where = rules.on_nodes(keys[0], labels[keys[0]]) if keys else None
        elif "ReadWriteMany" in spec["accessModes"]:
            allowed = storage_class.get("allowedTopologies")
            where = allowed and rules.on_nodes(rules.ZONE, *allowed[0]["matchLabelExpressions"][0]["values"])
        else:
            where = rules.on_nodes(rules.HOST, node)
        name, size = f"made-{claim['metadata']['name']}", spec["resources"]["requests"]["storage"]
        source = {"hostPath": {"path": "/data"}}
        source = source if "/" in provisioner else {"csi": {"driver": provisioner, "volumeHandle": name}}
        return rules.persistent_volume(name, where, spec["storageClassName"], size, spec["accessModes"], source=source)

    def _leave(self, key):
        """Deletes a pod, and does what the controllers would then do with its devices and attachments."""
        plane, (namespace, name) = self._plane, key.split("/")
        plane.stop_scheduler()  # Nothing else tells when a scheduler has seen all of this.
        pod = plane.get("Pod", name, namespace)
        self._delete(pod)
        for ref in pod["spec"].get("resourceClaims", ()):
            claim = plane.get("ResourceClaim", ref["resourceClaimName"], namespace)
            users = [user for user in claim["status"]["reservedFor"] if user["name"] != name]
            plane.replace(claim | {"status": claim["status"] | {"reservedFor": users} if users else {}}, "status")
        for volume in pod["spec"].get("volumes", ()) if pod["status"]["phase"] != "Succeeded" else ():
            attachment = f"pv-{volume.get('persistentVolumeClaim', {}).get('claimName')}-{pod['spec']['nodeName']}"
            if plane.get("VolumeAttachment", attachment):
                plane.delete("VolumeAttachment", attachment)
        plane.start_scheduler(f"--config={self._config}")
        return {"leaves": key}

    def _snapshot(self):
        objects = {}
        for obj in (obj for kind in _KINDS for obj in self._plane.list(kind)):
            key = "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))
            objects[obj["kind"], key] = redacted(obj)
        return objects

    def _clear(self):
        for obj in (obj for kind in _KINDS if kind != "Namespace" for obj in self._plane.list(kind)):
            self._delete(obj)

    def _delete(self, obj):
        place = obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace")
        if obj["metadata"].get("finalizers"):
            self._plane.patch(*place, {"metadata": {"finalizers": None}})
        if "deletionTimestamp" not in obj["metadata"]:
            self._plane.delete(*place)
