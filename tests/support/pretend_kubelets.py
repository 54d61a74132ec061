"""Reports on pods as kubelets would, for nodes that have none. The control plane around it is real."""

import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from tests.support.control_plane import RequestFailed

POLL_SECONDS = 0.15
TERMINATED = 143
"""The exit code of a container that was told to stop."""


class PretendKubelets:
    """Starts the pods that are bound to `nodes`, and ends deleted ones after the `stop_after` of their `behaviour`."""

    def __init__(self, plane):
        self.plane = plane
        self.nodes = set()
        self._turn, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    @contextmanager
    def stalled(self):
        """No pod starts or stops meanwhile."""
        with self._turn:
            yield

    def exit(self, pod, code):
        state = {"terminated": {"exitCode": code, "finishedAt": _now()}}
        self.report(pod, "Failed" if code else "Succeeded", state)

    def report(self, pod, phase, state):
        """`state` is that of each container."""
        meta, is_ready = pod["metadata"], "running" in state
        containers = [
            {"name": each["name"], "image": each["image"], "imageID": "", "restartCount": 0}
            | {"ready": is_ready, "state": state}
            for each in pod["spec"]["containers"]
        ]
        status = {
            "phase": phase,
            "startTime": pod["status"].get("startTime") or _now(),
            "conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": _now()}],
        }
        where = "Pod", meta["name"], meta["namespace"]
        patch = {"metadata": {"uid": meta["uid"]}, "status": status | {"containerStatuses": containers}}
        self.plane.patch(*where, patch, "strategic", subresource="status")

    def _run(self):
        while not self._stopping.wait(POLL_SECONDS):
            with self._turn:
                for pod in self.plane.list("Pod", fieldSelector="spec.nodeName!=") if self.nodes else ():
                    with suppress(RequestFailed):  # The pod has gone, or a webhook is down.
                        if pod["spec"]["nodeName"] in self.nodes:
                            self._sync(pod)

    def _sync(self, pod):
        meta, phase = pod["metadata"], pod["status"]["phase"]
        if "deletionTimestamp" not in meta:
            if phase == "Pending" and "containerStatuses" not in pod["status"]:
                self.report(pod, "Running", {"running": {"startedAt": _now()}})
        elif phase in ("Failed", "Succeeded"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
            self.plane.request("DELETE", f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}", options)
        elif _has_stopped(pod):
            self.exit(pod, TERMINATED)


def _has_stopped(pod):
    env = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0].get("env", ())}
    spare = max(pod["metadata"]["deletionGracePeriodSeconds"] - float(env.get("STOP_AFTER", 0)), 0)
    return datetime.now(UTC) >= datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) - timedelta(seconds=spare)


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
