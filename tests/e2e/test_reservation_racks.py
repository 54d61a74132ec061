"""A Reservation holds one rack for its owner's group, with guard pods that tenants cannot preempt."""

import pytest

from tests.e2e.reservations import (
    OWNER,
    WHOLE,
    clear,
    condition,
    gpu_pod,
    guards,
    held,
    in_seconds,
    owner_pod,
    reservation,
    stored,
)
from tests.rules.reservation.racks import ONE_RACK, placement, racked
from tests.support.builders import NAMESPACE, namespace, workload
from tests.support.control_plane import eventually
from tests.support.warden import enforce, installed
from webhook.manifests.guard_pod import guard_priority_class


@pytest.fixture(scope="module")
def warden(control_plane):
    for obj in (namespace(), namespace(OWNER), *racked("a0 a1 b0 b1", WHOLE)):
        control_plane.create(obj)
    with installed(control_plane) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def plane(control_plane, warden):
    yield control_plane
    for job in control_plane.list("Job", OWNER):
        control_plane.delete("Job", job["metadata"]["name"], OWNER)
    clear(control_plane)


def weekly(**spec):
    return reservation(name="weekly", nodeSelector=None, **spec)


def reason(plane):
    return condition(plane, "weekly", "AtRisk").get("reason")


def test_the_owners_group_starts_in_one_rack_though_the_free_nodes_are_in_two(plane):
    in_the_way, bystander = (plane.create(gpu_pod(f"on-{name}", size=WHOLE, nodeName=name)) for name in ("a1", "b1"))
    enforce(plane, placement(ONE_RACK, groups="Auto"), weekly(pods=3, leadTime="1s"))
    eventually(lambda: reason(plane) == "NotEnoughNodes")

    enforce(plane, weekly(pods=2, start=in_seconds(3), atStart="Evict"))
    eventually(lambda: held(plane) == ["a0", "a1"])
    plane.create(workload("Job", owner_pod("run"), parallelism=2, completions=2, completionMode="Indexed"))
    eventually(lambda: "deletionTimestamp" in stored(plane, in_the_way)["metadata"])
    plane.request("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods/on-a1", {"gracePeriodSeconds": 0})
    eventually(lambda: {pod["spec"].get("nodeName") for pod in plane.list("Pod", OWNER)} == {"a0", "a1"}, timeout=45)
    assert "deletionTimestamp" not in stored(plane, bystander)["metadata"]


def test_a_missing_priority_class_is_a_risk_until_the_guard_has_it(plane, warden):
    def priorities():
        return [guard["spec"]["priority"] for guard in guards(plane)]

    plane.delete("PriorityClass", "gpuwarden-guard")
    try:
        enforce(plane, weekly(leadTime="1s"))
        eventually(lambda: reason(plane) == "GuardPreemptible")
        assert 'at_risk{reason="GuardPreemptible",reservation="weekly"} 1.0' in warden.get("/metrics")
        enforce(plane, weekly())
        eventually(lambda: priorities() == [0])
    finally:
        plane.create(guard_priority_class())
    eventually(lambda: priorities() == [10**9] and reason(plane) == "OnTrack")
