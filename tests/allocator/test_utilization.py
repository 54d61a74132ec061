from fractions import Fraction

import pytest

from tests.allocator.judging import holding, machine, mig_machine
from tests.support.builders import NVIDIA, device, gpus, resource_slice
from webhook.allocator.utilization import utilization
from webhook.cluster.state import ClusterState

CARDS = {card: {"memory": "80Gi", "compute": 7} for card in ("a", "b")}
PARTITIONS = [
    device(f"{card}{half}", consumes={card: {"memory": "40Gi", "compute": 3}}) for card in CARDS for half in (0, 1)
]
SHAREABLE = machine(devices=[device(name, {"memory": "8"}, fields={"allowMultipleAllocations": True}) for name in "ab"])
SHARE = holding("a", shareID="1", consumedCapacity={"memory": "1"})

CASES = {
    "whole devices": ([*machine(devices=gpus(4)), holding("gpu-0")], "1/4", "1/4"),
    "an empty pool": (machine(devices=[]), "0", "0"),
    "admin access uses nothing": ([*machine(), holding("gpu-0", adminAccess=True)], "0", "0"),
    "a device that is gone uses nothing": ([*machine(), holding("gpu-9")], "0", "0"),
    "a shared device counts once": ([*SHAREABLE, SHARE, SHARE | {"metadata": {"name": "second"}}], "1/2", "1/2"),
    "a partition counts by its fullest counter": (
        [*machine(devices=PARTITIONS, counters=CARDS), holding("a0")],
        "1/4",
        "1/4",
    ),
    "partitions of one card add up": (
        [*machine(devices=PARTITIONS, counters=CARDS), holding("a0", "a1")],
        "1/2",
        "1/2",
    ),
    "the autoscaler overlooks whole devices in a mixed pool": (
        [*machine(devices=PARTITIONS + gpus(2), counters=CARDS), holding("a0", "gpu-0", "gpu-1")],
        "5/8",
        "1/4",
    ),
    "the autoscaler takes a placement counter for a full card": (
        [*mig_machine(), holding("card-0-mig-1g5gb-0")],
        "1/7",
        "1",
    ),
    "a card with only placement counters": (
        [*machine(devices=[device("d", consumes={"a": {"s0": 1}})], counters={"a": {"s0": 1, "s1": 1}}), holding("d")],
        "1/2",
        "1",
    ),
    "a counter set that no device uses": (
        [*machine(devices=PARTITIONS[:2], counters=CARDS), holding("a0")],
        "1/2",
        "1/2",
    ),
    "only the newest generation": (
        [*machine(), resource_slice("node", gpus(4), name="new", generation=2), holding("gpu-0")],
        "1/4",
        "1/4",
    ),
    "the autoscaler has no figure for a half-published pool": ([*machine(slices=2), holding("gpu-0")], "1/2", None),
}


@pytest.mark.parametrize(("objects", "ours", "autoscaler"), CASES.values(), ids=list(CASES))
def test_utilization(objects, ours, autoscaler):
    found = utilization((NVIDIA, "node"), ClusterState.of(objects).availability)
    assert (found.ratio, found.autoscaler) == (Fraction(ours), autoscaler and Fraction(autoscaler))
