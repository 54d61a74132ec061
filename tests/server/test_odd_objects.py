"""No object that the API server accepts harms anyone else. SEEDS=2000 runs more."""

import asyncio
import gc
import io
import json
import os
from base64 import b64decode
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from time import thread_time

import jsonpatch
import msgspec
import pytest

from tests.support import builders as build
from tests.support.builders import I915, NVIDIA, policy
from tests.support.control_plane import running
from tests.support.odd_objects import LARGEST, ODDITIES, SPELLINGS, Case
from tests.support.offline import review
from webhook.cache.storing import store_sent
from webhook.cli.status.as_json import as_json
from webhook.cli.status.overview import overview_of
from webhook.cli.status.page import as_html
from webhook.cli.status.tables import print_tables
from webhook.model.pods.pod import QUEUE_GATE
from webhook.queue.cycle import run_cycle
from webhook.queue.history import History
from webhook.rules.device_limit.usage import LimitUsageIndex
from webhook.workloads.index import WorkloadIndex

SEEDS = range(int(os.environ.get("SEEDS", len(ODDITIES))))
LONGEST_PAUSE = 0.5
"""Seconds of the thread's CPU time, which other processes do not add to. docs/reference/limits.md states it."""
CAP, DEVICES_ON_A_NODE = 8, 4

CLUSTER = [
    *map(build.namespace, ("team-a", "team-b", "owner")),
    build.device_class(NVIDIA),
    build.device_class("spare", f'device.driver == "{NVIDIA}"'),
    *(build.node(f"n{rank}", gpus=8, labels={"rank": str(rank)}) for rank in range(4)),
    *(build.resource_slice(f"n{rank}", build.gpus(DEVICES_ON_A_NODE)) for rank in range(4)),
    *(
        build.node(
            f"t{rank}",
            labels={"rank": str(rank)},
            taints=[{"key": "team", "value": f"t{rank}", "effect": "NoSchedule"}],
        )
        for rank in range(500)
    ),
]


def policies():
    start, team_a = datetime.now(UTC) - timedelta(minutes=5), {"namespaces": ["team-a"]}
    owner = {"for": {"namespaces": ["owner"]}, "holdAgainst": "AllPods", "atStart": "Evict"}
    quotas = [{"name": "gpu", "nominal": 8}]
    return [
        policy("DeviceLimit", "cap", maxPerPod=CAP, maxPerContainer=2, adminAccess="Deny"),
        policy("DeviceLimit", "counted", mode="Audit", maxPerNamespace=4, adminAccess="Count", match=team_a),
        policy("DeviceLimit", "total", maxPerNamespace=100, match={"condition": "has(object.spec.containers)"}),
        policy("CapacityCheck"),
        policy("ClaimDefaults", fallback=[{"name": "spare", "deviceClassName": "spare"}]),
        policy("Reservation", start=start.isoformat(), duration="1h", pods=1, perPod={"devices": 8}, **owner),
        policy("FairShare", "root", reclaim="Evict"),
        policy("FairShare", "team-a", parent="root", match=team_a, quotas=quotas),
        policy("FairShare", "team-b", parent="root", match={"namespaces": ["team-b"]}, quotas=quotas),
    ]


def devices_asked(case):
    """The truth, worked out apart from the product. No claim can get more than 32 devices."""

    def gpus(container):
        limits = container["resources"].get("limits", {})
        names = (name for name in limits if name.startswith(("gpu.intel.com/", "nvidia.com/")))
        return Counter({name: SPELLINGS.get(limits[name]) or int(limits[name]) for name in names})

    running, peak = Counter(), Counter()
    for container in case.spec.get("initContainers", ()):
        if "restartPolicy" in container:
            running.update(gpus(container))
        else:
            peak |= running + gpus(container)
    for container in case.spec["containers"]:
        running.update(gpus(container))
    sizes = {}
    for obj in (obj for obj in case.others if obj["kind"].startswith("ResourceClaim")):
        choices = (
            request.get("firstAvailable") or [request["exactly"]]
            for request in obj["spec"].get("spec", obj["spec"])["devices"]["requests"]
        )
        counts = (
            [DEVICES_ON_A_NODE if "allocationMode" in one else one.get("count", 1) for one in some] for some in choices
        )
        sizes[obj["metadata"]["name"]] = min(sum(map(max, counts)), 32)
    refs = case.spec.get("resourceClaims", ())
    names = [*{ref["resourceClaimName"] for ref in refs if "resourceClaimName" in ref}]
    names += [ref["resourceClaimTemplateName"] for ref in refs if "resourceClaimTemplateName" in ref]
    return min((running | peak).total() + sum(sizes[name] for name in names), LARGEST)


@asynccontextmanager
async def pauses_measured(pauses, step):
    """The server freezes what a collection has walked once, so a collection of the tests' own heap is left out."""

    async def measure():
        while True:
            before = thread_time()
            await asyncio.sleep(0)
            pauses[step] = max(pauses.get(step, 0), thread_time() - before)

    gc.freeze()
    try:
        async with running(measure()):
            await asyncio.sleep(0)
            yield
            await asyncio.sleep(0)
    finally:
        gc.unfreeze()


class Server:
    def __init__(self, client):
        self.client, self.cache, self.pauses = client, client.cache, {}

    async def ask(self, route, obj, **fields):
        body = io.BytesIO(msgspec.json.encode(review(obj, **fields)))
        async with pauses_measured(self.pauses, f"{route} {obj['kind']}"):
            answer = await self.client.post(f"{route}?timeout=600s", data=body)
            content = await answer.read()
        assert answer.status == 200
        response = json.loads(content)["response"]
        assert response["allowed"] or response["status"]["code"] == 403 or "too large to be" in str(response), response
        return response

    async def admit(self, obj):
        """Whether it is allowed, and the object as mutated."""
        for change in json.loads(b64decode((await self.ask("/mutate", obj)).get("patch", "W10="))):
            obj = jsonpatch.apply_patch(obj, [change], in_place=True)
        return (await self.ask("/validate", obj))["allowed"], obj

    async def store(self, obj):
        content = msgspec.json.encode(obj)
        async with pauses_measured(self.pauses, f"store {obj['kind']}"):
            await store_sent(self.cache.cluster, msgspec.Raw(content), {"kind": obj["kind"]})

    async def run(self, work):
        async with pauses_measured(self.pauses, work.__name__):
            return await self.cache.evaluate(work)


def usage(context, now, pause):
    index = context.index(LimitUsageIndex, now)
    index.refresh(pause)
    return index.accounts["counted"].by_namespace.get("team-a", 0)


def booked_at_release(context, now, pause):
    index = WorkloadIndex.current(context, now, pause)
    waiting = index.members.get("team-a/pod")
    return sum(charge.cards for charge in index.limit_charges(waiting)) if waiting else 0


def cycle(context, now, pause):
    index = context.index(WorkloadIndex, now)
    index.refresh(pause)
    return run_cycle(index, History(), now, pause)


def place(case):
    """Where the stored pod is: in the queue, past it, or running. It may be older than the policies."""
    gates = [gate for gate in case.spec.pop("schedulingGates", ()) if gate["name"] != QUEUE_GATE]
    queued = {"schedulingGates": [*gates, {"name": QUEUE_GATE}]}
    return case.rng.sample([queued, {"schedulingGates": gates}, {"nodeName": "n0"}], 3)


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_crash_no_long_pause_and_no_count_below_the_truth(serving, seed, caplog):
    case, server = Case(seed), Server(await serving(policies(), CLUSTER))
    truth, workload = devices_asked(case), case.workload()
    for obj in case.others:
        await server.store((await server.admit(obj))[1])
    await server.ask("/validate", workload, operation="UPDATE", old=build.workload("Deployment", build.pod(gpus=1)))
    allowed, _ = await server.admit(case.pod)
    assert not allowed or truth <= CAP

    for state in place(case)[: 3 if case.rng.random() < 0.2 else 1]:
        await server.store(case.pod | {"spec": case.spec | state})
        waits = {"name": QUEUE_GATE} in state.get("schedulingGates", ())
        held = await server.run(usage)
        assert held == 0 or not waits
        assert (await server.run(booked_at_release) if waits else held) >= truth
        await server.run(cycle)
        async with pauses_measured(server.pauses, "/metrics"):
            assert (await server.client.get("/metrics")).status == 200
        overview = overview_of(server.cache.context, datetime.now(UTC))
        print_tables(overview)
        assert as_html(overview)
        assert json.dumps(msgspec.to_builtins(as_json(overview)), allow_nan=False)
        assert (await server.admit(build.pod(gpus=1, resource=I915, namespace="team-b")))[0]

    server.cache.cluster.remove("Pod", "team-a/pod")
    assert await server.run(usage) == 0
    assert not [record.message for record in caplog.records if record.levelname != "INFO"]
    step, seconds = max(server.pauses.items(), key=lambda entry: entry[1])
    print(f"longest pause: {seconds:.3f} s, in {step}, with {[oddity.__name__ for oddity in case.oddities]}")
    assert seconds < LONGEST_PAUSE, step
