"""Holds outlive their leader and their nodes. The policy comes from a file, so there is no status to lean on."""

import json
from contextlib import ExitStack

from tests.e2e.reservations import (
    OWNER,
    bound,
    furnish,
    gpu_pod,
    guards,
    held,
    is_gated,
    marks,
    owner_pod,
    reservation,
)
from tests.support.control_plane import eventually
from tests.support.offline import write
from tests.support.warden import register, replica, wait_until_called
from webhook.model.nodes.node import HOLD_KEY
from webhook.model.pods.pod import GUARD_KEY
from webhook.rules.reservation.access_labels import ACCESS_PREFIX


def state_on(plane, node):
    (metadata,) = (each["metadata"] for each in guards(plane) if each["spec"]["nodeName"] == node)
    return metadata["name"], json.loads(metadata["annotations"][GUARD_KEY])


def test_the_promise_survives_the_leader_and_a_node_and_stays_kept(control_plane, tmp_path):
    plane = control_plane
    furnish(plane)
    policies = write(tmp_path / "policy.yaml", reservation(pods=2, whenBlocked="Wait"))
    leader, follower = (replica(plane, tmp_path, "-p", policies) for _ in range(2))
    register(plane, follower.url, follower.certs)

    def leave_stale_marks():
        labels = {HOLD_KEY: "gone", f"{ACCESS_PREFIX}0": ""}
        taints = [{"key": HOLD_KEY, "value": "gone", "effect": "NoSchedule"}, {"key": "own", "effect": "NoSchedule"}]
        plane.patch("Node", "dra-a", None, {"metadata": {"labels": labels}, "spec": {"taints": taints}})

    with ExitStack() as stack:
        stack.enter_context(leader)
        eventually(lambda: held(plane) == ["plugin-a", "plugin-b"])
        stack.enter_context(follower)
        wait_until_called(plane)
        first = bound(plane, plane.create(owner_pod("first", on="plugin-a")))
        uid = plane.get("Pod", "first", OWNER)["metadata"]["uid"]
        eventually(lambda: uid[-12:] in str(plane.get("Namespace", "gpuwarden")["metadata"].get("annotations")))
        plane.delete("Pod", "first", OWNER)
        not_ready = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        plane.patch("Node", "plugin-b", None, not_ready, subresource="status")
        eventually(lambda: "unavailableSince" in state_on(plane, "plugin-b")[1])
        assert held(plane) == ["plugin-a", "plugin-b"]

        leader.kill()
        # The next leader goes by the guard, so the grace can be made to have passed.
        name, state = state_on(plane, "plugin-b")
        expired = {GUARD_KEY: json.dumps(state | {"unavailableSince": "2020-01-01T00:00:00Z"})}
        plane.patch("Pod", name, "gpuwarden", {"metadata": {"annotations": expired}})
        waiting = plane.create(gpu_pod("waiting", on=first))
        assert is_gated(plane, waiting)
        eventually(lambda: held(plane) == ["plugin-a", "plugin-c"])
        assert ["evictAfter" in state_on(plane, node)[1] for node in held(plane)] == [False, True]

        assert bound(plane, plane.create(owner_pod("second", on="plugin-c"))) == "plugin-c"
        assert bound(plane, waiting) == first
        eventually(lambda: not held(plane))
        plane.delete("Pod", "second", OWNER)

        follower.kill()
        leave_stale_marks()
        follower.start()
        eventually(lambda: not marks(plane))
        assert 'gpuwarden_reservation_phase{phase="Fulfilled",reservation="plugin"} 1.0' in follower.get("/metrics")
        assert not held(plane)
        assert [taint["key"] for taint in plane.get("Node", "dra-a")["spec"]["taints"]] == ["own"]
