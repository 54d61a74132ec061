"""Packing on the benchmark's workload, with a stand-in for the scheduler."""

import pytest

from benchmarks.demand import Sample, generated
from tests.queue.simulation import Simulation
from tests.support.builders import policy


def placed_part(sample, dra, burst):
    """Of the GPUs asked for."""
    simulation = Simulation([policy("Placement")], list(sample.hardware("a", dra)))
    for name in sample.arrivals():
        simulation.submit("a", name=name, **sample.manifest(name, "a", dra)["spec"])
        if not burst:
            simulation.step(bind=not dra)
    simulation.step(bind=not dra)
    # The stand-in allocates no claims, so those pods stay on their way to the nodes that they were told.
    placed = [name for name in sample.pods if (each := simulation.cluster.pods[f"a/{name}"]).node or each.nominated]
    return sum(sample.pods[name].gpus for name in placed) / sum(size.gpus for size in sample.pods.values())


@pytest.mark.parametrize(
    ("seed", "dra", "burst"), [(0, False, False), (1, False, True), (2, False, True), (3, True, True)]
)
def test_nearly_every_gpu_that_is_asked_for_is_placed(seed, dra, burst):
    assert placed_part(Sample(generated(), 12, seed), dra, burst) >= 0.98
