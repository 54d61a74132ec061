"""From the release that queued only pods: Jobs run on, and those whose pods wait at the gate keep their place."""

import json
import time

import pytest

from tests.support.control_plane import eventually
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.live_cluster import AUTO_GROUPS, A, B, LiveCluster, furnish, gang, root, share
from tests.support.pretend_kubelets import PretendKubelets
from tests.support.upgrade import LATEST_RELEASE, upgradable


@pytest.fixture
def upgrade(source_of):
    with upgradable(source_of(LATEST_RELEASE), eviction=True) as upgrade:
        furnish(upgrade.plane)
        upgrade.start_released()
        yield upgrade
        for replica in upgrade.replicas:
            assert "Traceback" not in replica.log.read_text()


def preemptions(plane):
    stored = plane.get("ConfigMap", "gpuwarden-preemptions", OWN_NAMESPACE)
    return json.loads(stored["data"]["preemptions.json"]) if stored else {}


def test_running_work_goes_on_and_waiting_work_starts_in_its_old_order(upgrade):
    with PretendKubelets(upgrade.plane) as kubelets:
        cluster = LiveCluster(upgrade.plane, None, kubelets, "plugin")
        cluster.add_nodes("n1 n2 n3", 4)
        cluster.enforce(root(8, reclaim="Evict"), share(A), share(B, 4), AUTO_GROUPS)
        running = cluster.start(gang(cluster.pod("running", 4), 2, backoffLimit=0), 2)
        cluster.start(cluster.pod("borrower", 4, priorityClassName="low"))
        owner = cluster.start(cluster.pod("owner", 4, B))
        standing = eventually(lambda: preemptions(upgrade.plane).get("pods", {}).get(owner["metadata"]["uid"]))
        waiting = []
        for name in ("z", "a"):  # Only age gives this order, and ages are in whole seconds.
            waiting.append(cluster.create(gang(cluster.pod(name, 4), 2, backoffLimit=0)))
            cluster.wait(lambda: cluster.states(waiting[-1]) == {"gated": 2})
            time.sleep(1)
        uids = cluster.uids(running, owner)
        gated = [{each["metadata"]["uid"] for each in cluster.pods_of(job)} for job in waiting]

        upgrade.upgrade()
        cluster.wait(lambda: cluster.refusal(gang(cluster.pod("probe", 4), 2)) == "")
        newest = cluster.create(gang(cluster.pod("newest", 4), 2))
        cluster.let_the_queue_decide()
        assert cluster.uids(running, owner) == uids
        assert cluster.is_suspended(newest)
        kept = eventually(lambda: (record := preemptions(upgrade.plane))["version"] == 2 and record["pods"])
        assert kept[owner["metadata"]["uid"]]["immuneTo"] == standing["immuneTo"]
        for before, job, pods in zip((running, *waiting), (*waiting, newest), (*gated, None), strict=True):
            cluster.finish(before)
            cluster.wait_until_running(job, 2)
            assert pods in (None, cluster.uids(job))
        assert not any(map(cluster.failures, (running, *waiting)))
