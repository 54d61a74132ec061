"""The benchmarks' figures mean something only if the cluster is what they say it is."""

from collections import Counter

from click.testing import CliRunner

from benchmarks.__main__ import RUNS, main
from benchmarks.cluster import objects
from benchmarks.demand import LOAD, TRACE_NODES, TRACE_PODS, Population, Sample, Size, generated, traced
from benchmarks.tables import PAGE, with_block
from tests.support.builders import I915
from webhook.allocator.utilization import utilization
from webhook.cluster.state import ClusterState


def test_the_seed_decides_the_cluster():
    assert list(objects(50, seed=1)) == list(objects(50, seed=1)) != list(objects(50, seed=2))


def test_50_nodes_have_400_cards_70_percent_allocated_and_1500_pods():
    generated = list(objects(50))
    cluster = ClusterState.of(generated)
    nodes = [obj for obj in generated if obj["kind"] == "Node"]
    pools = [utilization(pool, cluster.availability) for pool in cluster.inventory.pools]
    by_plugin = sum(int(node["status"]["allocatable"].get(I915, 0)) for node in nodes)
    used_by_plugin = sum(pod.spec.extended.get(I915, 0) for pod in cluster.pods.values())

    hardware = Counter(node["metadata"]["labels"]["pool"] for node in nodes)
    assert hardware == {"i915": 10, "H100": 10, "A100": 10, "L4": 15, "mig": 5}
    assert by_plugin + sum(pool.cards for pool in pools) == 400
    assert used_by_plugin + sum(pool.cards_in_use for pool in pools) == 280
    assert len(cluster.pods) == 1500
    devices = [device for obj in generated if obj["kind"] == "ResourceSlice" for device in obj["spec"]["devices"]]
    assert len({device["attributes"]["uuid"]["string"] for device in devices}) == len(devices)


def test_pods_keep_asking_for_nine_tenths_and_the_seed_decides_which():
    samples = [Sample(generated(), 8, seed) for seed in (1, 1, 2)]
    for sample in samples:
        for _ in range(3):
            sample.departures(0.2)
            sample.arrivals()
            asked, offered = (sum(size.gpus for size in sizes.values()) for sizes in (sample.pods, sample.nodes))
            assert 0 <= asked - LOAD * offered < 8
    assert samples[0].pods == samples[1].pods != samples[2].pods


def test_a_pod_could_be_placed_only_where_gpus_cpu_and_memory_are_all_free():
    sample = Sample(Population([Size(4, 4000, 100)], []), 1, 0)
    sample.pods = {"bound": Size(1, 3000, 50), "too hungry": Size(1, 2000, 10)}
    assert not sample.could_be_placed({"bound": "node-0000"})
    sample.pods["small"] = Size(3, 1000, 50)
    assert sample.could_be_placed({"bound": "node-0000"})


def test_a_trace_gives_its_gpu_pods_with_whole_gpus(tmp_path):
    (tmp_path / TRACE_NODES).write_text("sn,cpu_milli,memory_mib,gpu,model\nn,32000,1024,4,X\n")
    (tmp_path / TRACE_PODS).write_text("name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,500,64,1,250\nb,100,1,0,0\n")
    assert traced(tmp_path) == Population([Size(4, 32000, 1024)], [Size(1, 500, 64)])


def test_each_table_but_placement_has_one_place_in_the_manual():
    page = PAGE.read_text()
    for name in {topics[0] for _, topics in RUNS} - {"placement"}:
        updated = with_block(page, name, "| new \\1 |")
        assert updated.count("| new \\1 |") == 1, name
        assert updated.count("<!--") == page.count("<!--")


def test_without_a_kueue_the_run_says_so(monkeypatch):
    monkeypatch.delenv("KUEUE", raising=False)
    monkeypatch.setattr("gc.disable", lambda: None)
    result = CliRunner().invoke(main, ["backlog"])
    assert result.exit_code == 1
    assert "Not measured: backlog, since there is no Kueue to compare with: set KUEUE" in result.output
