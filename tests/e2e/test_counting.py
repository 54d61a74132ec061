"""Counts that must come right in a running server, with no event to prompt them."""

import json

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import device_class, gpus, namespace, node, pod, policy, request, resource_slice, template
from tests.support.control_plane import eventually
from tests.support.warden import enforce, installed

TEAMS = ("lost", "slow", "other")


@pytest.fixture(scope="module")
def warden(control_plane):
    for obj in (*map(namespace, TEAMS), node(gpus=8), device_class(), resource_slice("node", gpus(8))):
        control_plane.create(obj)
    with installed(control_plane) as warden:
        total = policy("DeviceLimit", "total", maxPerNamespace=4)
        enforce(control_plane, total, cohort(), *(team(name, 4) for name in TEAMS))
        yield warden
        assert "Traceback" not in warden.log.read_text()


@pytest.fixture(scope="module")
def plane(control_plane, warden):
    return control_plane


def is_released(plane, name, team):
    return not plane.get("Pod", name, team)["spec"].get("schedulingGates")


def test_a_pod_that_no_kubelet_stops_gives_back_its_total_and_its_share(plane):
    def usage():
        return plane.get("FairShare", "lost")["status"].get("usage")

    plane.create(pod(name="stuck", namespace="lost", gpus=4, terminationGracePeriodSeconds=2))
    eventually(lambda: plane.get("Pod", "stuck", "lost")["spec"].get("nodeName") and usage() == {"gpu": "4"})
    plane.create(pod(name="next", namespace="lost", gpus=4))
    eventually(lambda: plane.get("FairShare", "lost")["status"]["waiting"] == 1)
    assert not is_released(plane, "next", "lost")
    plane.request("DELETE", "/api/v1/namespaces/lost/pods/stuck")
    eventually(lambda: plane.get("Pod", "next", "lost")["spec"].get("nodeName"))
    eventually(lambda: usage() == {"gpu": "4"})
    assert plane.get("Pod", "stuck", "lost")
    plane.delete("Pod", "next", "lost")


def test_pods_with_costly_selectors_are_released_in_the_end(plane):
    numbers = list(range(40))
    for index in range(3):
        costly = f"{numbers}.all(a, {numbers}.all(b, {numbers}.all(c, a + b + c + size(device.driver) > -{index})))"
        plane.create(template(request(where=costly), name=f"t{index}", namespace="slow"))
        plane.create(pod(name=f"p{index}", namespace="slow", templates=[f"t{index}"], schedulerName="none"))
    plane.create(pod(name="plain", namespace="other", gpus=1))
    eventually(lambda: is_released(plane, "plain", "other"))
    eventually(lambda: all(is_released(plane, f"p{index}", "slow") for index in range(3)))


def test_matched_turns_false_with_a_class_whose_resource_is_not_sent(plane):
    def matched():
        conditions = plane.get("DeviceLimit", "total")["status"]["conditions"]
        return next(condition for condition in conditions if condition["type"] == "Matched")

    eventually(lambda: matched()["status"] == "True")
    plane.create(device_class("fast", 'device.driver == "gpu.nvidia.com"', extendedResourceName="example.com/fast"))
    eventually(lambda: matched()["status"] == "False")
    assert "example.com/fast" in matched()["message"]
    plane.kubectl("delete", "deviceclass", "fast")


def status_of(plane, name):
    return plane.get("DeviceLimit", name).get("status", {})


def reason_of(plane, name):
    return next((one["reason"] for one in status_of(plane, name).get("conditions", ()) if one["type"] == "Matched"), "")


def test_a_misspelled_policy_is_warned_of_and_unmatched_until_the_name_exists(plane):
    typo = policy("DeviceLimit", "typo", maxPerPod=1, match={"namespaces": ["ohter"]})
    warned = plane.kubectl("apply", "-f", "-", input=typo).stderr
    assert (
        '[unknown-namespace] spec.match.namespaces[0]: no namespace is named "ohter"; did you mean "other"?' in warned
    )
    eventually(lambda: reason_of(plane, "typo") == "UnknownNamespace")
    plane.create(namespace("ohter"))
    eventually(lambda: reason_of(plane, "typo") == "AllResourcesMatched")


def test_matched_outlasts_hardware_that_has_just_gone_but_not_an_edit(plane):
    def on_spare(**spec):
        return policy("DeviceLimit", "spare", devices={"resources": ["nvidia.com/gpu"]}, **spec)

    plane.create(node("spare", 1, "nvidia.com/gpu"))
    enforce(plane, on_spare(maxPerPod=1))
    eventually(lambda: reason_of(plane, "spare") == "AllResourcesMatched")
    plane.request("DELETE", "/api/v1/nodes/spare")
    enforce(plane, policy("DeviceLimit", "witness", maxPerPod=1, match={"namespaces": ["later"]}))
    plane.create(namespace("later"))
    eventually(lambda: reason_of(plane, "witness") == "AllResourcesMatched")  # So all have been looked at again.
    assert reason_of(plane, "spare") == "AllResourcesMatched"
    enforce(plane, on_spare(maxPerPod=2))
    assert reason_of(plane, "spare") == "UnknownResource"


def test_the_status_counts_what_breaks_a_policy_and_a_new_leader_does_not_write_it_again(plane, warden):
    plane.create(namespace("late"))
    for name in ("secret-a", "secret-b"):
        plane.create(pod(name=name, namespace="late", gpus=2, schedulerName="none"))
    enforce(plane, policy("DeviceLimit", "trial", mode="Audit", maxPerPod=1, match={"namespaces": ["late"]}))
    eventually(lambda: status_of(plane, "trial").get("totalViolations") == 2)
    assert status_of(plane, "trial")["violations"] == [
        {"namespace": "late", "kind": "Pod", "code": "pod-cap", "count": 2}
    ]
    assert "secret" not in json.dumps(before := plane.get("DeviceLimit", "trial"))
    warden.stop()
    warden.start()
    enforce(plane, policy("DeviceLimit", "witness", maxPerPod=2))
    eventually(lambda: "totalViolations" in status_of(plane, "witness"))
    assert plane.get("DeviceLimit", "trial") == before
    plane.request("DELETE", "/api/v1/namespaces/late/pods/secret-a")
    eventually(lambda: status_of(plane, "trial")["totalViolations"] == 1)
