"""Dashboards and alerts depend on these names, labels and buckets."""

from prometheus_client.parser import text_string_to_metric_families

from tests.queue.simulation import GATE, in_group
from tests.support.builders import pod, policy
from tests.support.card_hours import period
from tests.support.control_plane import running, until
from tests.support.offline import review, write
from webhook.model.card_hours.itemized_usage import ModelTotals
from webhook.model.card_hours.past_usage import PastUsage, UsagePeriod
from webhook.policy.device_limit import DeviceLimit


async def scrape(client):
    text = await (await client.get("/metrics")).text()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


async def test_names_labels_and_buckets(serving):
    client = await serving([policy("DeviceLimit", maxPerPod=1)])
    await client.post("/validate", json=review(pod(gpus=2)))
    samples = await scrape(client)
    assert {(sample.name, *sample.labels) for sample in samples} >= {
        ("gpuwarden_reviews_total", "kind", "result", "route"),
        ("gpuwarden_decisions_total", "code", "outcome", "policy", "policy_kind"),
        ("gpuwarden_review_seconds_bucket", "le", "route"),
        ("gpuwarden_review_seconds_count", "route"),
        ("gpuwarden_review_seconds_sum", "route"),
        ("gpuwarden_queue_wait_seconds_bucket", "le"),
        ("gpuwarden_queue_wait_seconds_count",),
        ("gpuwarden_queue_wait_seconds_sum",),
    }
    assert not [sample.name for sample in samples if sample.name.endswith("_created")]

    def buckets(name, **labels):
        found = [sample.labels for sample in samples if sample.name == f"{name}_bucket"]
        return " ".join(bucket["le"] for bucket in found if labels.items() <= bucket.items())

    latencies = "0.0001 0.00025 0.0005 0.001 0.0025 0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 10 +Inf"
    assert buckets("gpuwarden_review_seconds", route="mutate") == latencies
    assert buckets("gpuwarden_review_seconds", route="validate") == latencies
    assert buckets("gpuwarden_queue_wait_seconds") == "1 2 5 15 60 300 900 3600 14400 86400 +Inf"


async def test_a_deleted_policy_takes_its_series_along(serving, tmp_path):
    kept, deleted = (policy("DeviceLimit", name, maxPerPod=1) for name in ("kept", "deleted"))
    client = await serving([kept, deleted])
    await client.post("/validate", json=review(pod(gpus=2)))
    async with running(client.cache.run()):
        write(tmp_path / "policies.yaml", kept)
        await until(lambda: len(list(client.cache.source.policies)) == 1)
    decisions = [sample for sample in await scrape(client) if sample.name == "gpuwarden_decisions_total"]
    assert [(sample.labels["policy"], sample.value) for sample in decisions] == [("kept", 1)]


async def test_a_policy_that_comes_back_is_counted_anew(serving, tmp_path):
    cap = policy("DeviceLimit", "cap", maxPerPod=1)
    client = await serving([cap])
    await client.post("/validate", json=review(pod(gpus=2)))
    async with running(client.cache.run()):
        write(tmp_path / "policies.yaml", policy("Placement"))
        await until(lambda: not client.cache.source.policies.of(DeviceLimit))
        await scrape(client)
        write(tmp_path / "policies.yaml", cap)
        await until(lambda: client.cache.source.policies.of(DeviceLimit))
    await client.post("/validate", json=review(pod(gpus=2)))
    assert [sample.value for sample in await scrape(client) if sample.name == "gpuwarden_decisions_total"] == [1]


async def test_card_hours_of_many_namespaces_are_one_family(serving):
    client = await serving([policy("DeviceLimit", maxPerPod=1)])
    used = {f"team-{index}": 3600 * index for index in range(250)}
    client.cache.cluster.past_usage = PastUsage().after(UsagePeriod(0, 10, used, {"research": 1800}))
    assert (await (await client.get("/metrics")).text()).count("# TYPE gpuwarden_namespace_card_hours_total") == 1
    hours = [(*sample.labels.items(), sample.value) for sample in await scrape(client) if "card_hours" in sample.name]
    assert hours == [*((("namespace", f"team-{index}"), index) for index in range(250)), (("share", "research"), 0.5)]


async def test_card_hours_by_model(serving):
    client = await serving([policy("DeviceLimit", maxPerPod=1)])
    used = period(0, 10, {("a", "research", "H100"): 1, ("b", "research", "H100"): 2, ("b", "", "L4"): 4})
    client.cache.cluster.model_totals = ModelTotals().after(used)
    assert [(sample.labels, sample.value) for sample in await scrape(client) if "model_card_hours" in sample.name] == [
        ({"namespace": "a", "model": "H100"}, 1),
        ({"namespace": "b", "model": "H100"}, 2),
        ({"namespace": "b", "model": "L4"}, 4),
        ({"share": "research", "model": "H100"}, 3),
    ]


async def test_pods_that_wait_under_a_placement_alone_are_counted(serving):
    client = await serving([policy("Placement")])
    waiting = pod(gpus=1, schedulingGates=GATE, **in_group("waits", 2))
    waiting["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    half = [pod(name=f"half-{on}", gpus=1, nodeName=on, **in_group("half", 2)) for on in ("", "node")]
    for manifest in (waiting, *half):
        client.cache.cluster.apply(manifest)
    values = {(sample.name, *sample.labels.values()): sample.value for sample in await scrape(client)}
    assert values["gpuwarden_queue_pods", ""] == values["gpuwarden_groups_partly_bound",] == 1
    assert values["gpuwarden_queue_oldest_seconds",] > 3600


async def test_a_shares_quotas_and_settings(serving):
    quotas = [{"name": "gpu", "nominal": 8}, {"name": "ram", "resource": "memory", "nominal": "1Gi"}]
    client = await serving(
        [policy("FairShare", "lab", quotas=quotas, stopPolicy="Hold", queueingStrategy="StrictFIFO")]
    )
    client.cache.cluster.apply(pod(gpus=1, schedulingGates=GATE, annotations={"gpuwarden.dev/bumped": "true"}))
    samples = (sample for sample in await scrape(client) if sample.labels.pop("share", "") == "lab" and sample.value)
    assert {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples} == {
        ("gpuwarden_share_quota", "", "gpu", "nominal"): 8,
        ("gpuwarden_share_quota", "", "gpu", "max"): 8,
        ("gpuwarden_share_quota", "memory", "nominal", "ram"): 1 << 30,
        ("gpuwarden_share_quota", "max", "memory", "ram"): 1 << 30,
        ("gpuwarden_share_stop_policy", "Hold"): 1,
        ("gpuwarden_share_strict_fifo",): 1,
        ("gpuwarden_queue_pods",): 1,
        ("gpuwarden_queue_bumped_pods",): 1,
    }
