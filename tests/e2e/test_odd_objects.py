"""What a real API server makes of the odd objects. SEEDS=200 tries more."""

import os

import msgspec
import pytest

from tests.support.builders import I915, container, namespace, pod, policy
from tests.support.control_plane import ControlPlane, RequestFailed, running, until
from tests.support.odd_objects import LARGEST, ODDITIES, SPELLINGS, Case, managed_fields, raw_json
from tests.support.offline import write
from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyFiles
from webhook.kube.client import connect
from webhook.model.pods.pod import read_pod

SEEDS = range(int(os.environ.get("SEEDS", len(ODDITIES))))


@pytest.fixture(scope="module")
def plane(kube_bin):
    with ControlPlane(scheduler=False, controllers=False) as plane:
        plane.create(namespace())
        yield plane


def create(plane, obj, dry_run=True):
    """As bytes, which is how the API server passes some fields on."""
    return plane.request("POST", plane._path_of(obj), msgspec.json.encode(obj), dryRun=dry_run and "All")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_api_server_accepts_them(plane, seed):
    case = Case(seed, largest=1 if "SEEDS" in os.environ else 0.02)
    for obj in (*case.others, case.pod, case.workload()):
        assert b'"uid"' in create(plane, obj)


@pytest.mark.parametrize("text", SPELLINGS, ids=lambda text: text[:16])
def test_an_amount_is_worth_to_us_what_it_is_to_kubernetes(plane, text):
    """The API server requires a device's request to equal its limit."""

    def asking(request):
        return pod(container(resources={"limits": {I915: text}, "requests": {I915: request}}))

    worth = SPELLINGS[text]
    stored = plane.create(asking(text if worth == LARGEST else str(worth)), dry_run=True)
    assert read_pod(stored).spec.extended == read_pod(asking(text)).spec.extended == {I915: worth}
    with pytest.raises(RequestFailed, match="must be equal"):
        plane.create(asking("7"), dry_run=True)


async def test_json_that_only_go_reads_stops_neither_a_list_nor_a_watch(plane, tmp_path):
    def store_odd(name):
        for oddity in (raw_json, managed_fields):
            case = Case(ODDITIES.index(oddity), largest=0.001)
            for obj in (case.pod, *(obj for obj in case.others if obj["metadata"]["name"] == "configured")):
                obj["metadata"]["name"] = f"{name}-{oddity.__name__.replace('_', '-')}"
                create(plane, obj, dry_run=False)

    store_odd("listed")
    async with connect(str(plane.kubeconfig)) as api:
        cache = ClusterCache(PolicyFiles([write(tmp_path / "cap.yaml", policy("DeviceLimit", maxPerPod=1))]), api=api)
        async with running(cache.run()):
            await until(cache.synced.is_set)
            store_odd("watched")
            await until(lambda: len(cache.cluster.pods) == 4)
            await until(
                lambda: (
                    {"team-a/listed-raw-json", "team-a/watched-raw-json"}
                    <= {*cache.cluster.claims, *cache.cluster.templates}
                )
            )
