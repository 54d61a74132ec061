"""What the queue does while hardware is away or a pool is bad, and where Kubernetes versions differ."""

import pytest

from tests.queue.simulation import Simulation, cohort, team
from tests.support.builders import (
    I915,
    NVIDIA,
    container,
    device,
    device_class,
    gpus,
    node,
    request,
    resource_slice,
    template,
)

SLICE = resource_slice("node", gpus(2, numa=0))
OTHER = [node("small", gpus=1), resource_slice("small", gpus(1))]
TAINTED = [gpu | {"taints": [{"key": "xid", "effect": "NoSchedule"}]} for gpu in gpus(2)]
BY_CLAIM, BY_PLUGIN = {"gpus": 0, "templates": ["template"]}, {"gpus": 2}


def simulate(*objects, **devices):
    hardware = [node(gpus=2), device_class(), SLICE, template(request(count=2), namespace="a", **devices), *objects]
    return Simulation([cohort(nominal=100), team("a")], hardware)


FAULTS = {
    "a plugin at 0": (node() | {"status": {"allocatable": {I915: "0"}}}, BY_PLUGIN),
    "withdrawn devices": (resource_slice("node", []), BY_CLAIM),
    "a health taint": (resource_slice("node", TAINTED), BY_CLAIM),
    "an invalid pool": (resource_slice("node", [device("twin"), device("twin")]), BY_CLAIM),
}


@pytest.mark.parametrize("others", [[], OTHER], ids=["alone", "beside a healthy node"])
@pytest.mark.parametrize(("fault", "asks"), FAULTS.values(), ids=list(FAULTS))
def test_a_pod_waits_out_a_fault(fault, asks, others):
    simulation = simulate(*others, fault)
    key = simulation.submit("a", **asks)
    assert not simulation.step()
    assert simulation.reason(key).code == "room"
    simulation.cluster.apply(node(gpus=2))
    simulation.cluster.apply(SLICE)
    simulation.step()
    assert simulation.released == [key]


def test_a_bad_pool_elsewhere_does_not_open_the_gate():
    simulation = simulate(node("bad"), resource_slice("bad", [device("twin"), device("twin")]))
    simulation.submit("a", times=3, **BY_CLAIM)
    simulation.step(bind=False)
    assert len(simulation.released) == 1


def test_a_pod_that_only_1_34_places_is_released():
    simulation = simulate(constraints=[{"distinctAttribute": f"{NVIDIA}/numa"}])
    key = simulation.submit("a", **BY_CLAIM)
    simulation.step()
    assert simulation.released == [key]


def test_devices_are_booked_on_a_node_that_moved_to_dra():
    moved = node() | {"status": {"allocatable": {"nvidia.com/gpu": "0"}}}
    simulation = simulate(moved, device_class(extendedResourceName="nvidia.com/gpu"))
    simulation.submit("a", 0, containers=[container(gpus=1, resource="nvidia.com/gpu")], times=3)
    simulation.step(bind=False)
    assert len(simulation.released) == 2
