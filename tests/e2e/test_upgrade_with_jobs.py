"""From the second release, which queued only pods, and back to it. The tests share one cluster, so they run in order.

Stored names are spelled out rather than imported, so that renaming one in the source fails here.
"""

import json
import time
from types import SimpleNamespace

import pytest

from tests.e2e.reservations import OWNER, guards, in_seconds, status_of
from tests.support.builders import namespace, policy
from tests.support.control_plane import eventually
from tests.support.gpu_models import PRODUCT, quotas_by_model, requiring
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.history import SECOND_RELEASE
from tests.support.live_cluster import OUTSIDE, A, B, LiveCluster, furnish, gang, root, share
from tests.support.pretend_kubelets import PretendKubelets
from tests.support.upgrade import documented, upgradable

PINNED, ORPHAN, LIMITED = "pinned", "orphan", "limited"
"""Namespaces. Each has a node of its name."""
GROUPS = policy("Placement", groups="Auto", match={"namespaces": [A, B, LIMITED]})


def in_pool(cluster, name, namespace=A, **fields):
    """Returns a pod that takes a whole node of the teams' three."""
    return cluster.pod(name, 4, namespace, nodeSelector={"pool": "teams"}, **fields)


def pair(cluster, name):
    return gang(in_pool(cluster, name), 2, backoffLimit=0)


def over_the_total(cluster):
    return cluster.pod("over", 1, OUTSIDE, on=LIMITED)


def preemptions(plane):
    stored = plane.get("ConfigMap", "gpuwarden-preemptions", OWN_NAMESPACE)
    return json.loads(stored["data"]["preemptions.json"]) if stored else {}


def usage_totals(plane):
    stored = plane.get("ConfigMap", "gpuwarden-usage", OWN_NAMESPACE)
    return stored and json.loads(stored["data"]["v1.totals"])


def apply_pinned(cluster):
    manifest = cluster.pod("pinned", 1, PINNED, nodeSelector={"pool": PINNED}, **requiring([("disk", "DoesNotExist")]))
    cluster.plane.kubectl("apply", "-f", "-", input=manifest)
    return cluster.get(manifest)


def make_pinned_pod(cluster):
    cluster.enforce(policy("FairShare", PINNED, match={"namespaces": [PINNED]}, quotas=quotas_by_model(L4=1, T4=0)))
    cluster.wait_until_running(pinned := apply_pinned(cluster))
    return cluster.get(pinned)


def make_orphan(cluster):
    """Its quota is its deleted parent's, which only `status.lastValid` still has."""
    cluster.enforce(root(2, "deleted"), share(ORPHAN, parent="deleted"))
    cluster.wait(lambda: "deleted" in cluster.plane.get("FairShare", ORPHAN)["status"]["lastValid"]["specs"])
    cluster.plane.delete("FairShare", "deleted")
    cluster.wait(lambda: "MissingParent" in str(cluster.plane.get("FairShare", ORPHAN)["status"]["conditions"]))


def make_hold(cluster):
    """Once the blocker has left held-a, a leader that chose afresh would take that node."""
    blocker = cluster.start(cluster.pod("blocker", 1, OWNER, on="held-a"))
    window = {"start": in_seconds(3600).isoformat(), "leadTime": "2h", "duration": "1h"}
    claim = {"nodeSelector": {"matchLabels": {"pool": "held"}}, "perPod": {"devices": 4}, "for": {"namespaces": ["x"]}}
    cluster.enforce(policy("Reservation", "held", **window, **claim))
    (guard,) = cluster.wait(lambda: guards(cluster.plane))
    assert guard["spec"]["nodeName"] == "held-b"
    cluster.delete(blocker)
    return guard


def make_full_total(cluster):
    """Returns the pod that fills it, and one that waits for it."""
    cluster.enforce(policy("DeviceLimit", "total", match={"namespaces": [OUTSIDE, LIMITED]}, maxTotal=2))
    filler = cluster.start(cluster.pod("filler", 2, OUTSIDE, on=LIMITED))
    return filler, cluster.queue(cluster.pod("waits", 2, LIMITED, on=LIMITED), "maxTotal")


def make_queue(cluster):
    """Returns a running Job, the pod that has reclaimed the third node, and two waiting Jobs in their order."""
    running = cluster.start(pair(cluster, "running"), 2)
    cluster.start(in_pool(cluster, "borrower", priorityClassName="low"))
    owner, waiting = cluster.start(in_pool(cluster, "owner", B)), []
    for name in ("z", "a"):  # Only age gives this order, and ages are in whole seconds.
        waiting.append(cluster.create(pair(cluster, name)))
        cluster.wait(lambda: cluster.states(waiting[-1]) == {"gated": 2})
        time.sleep(1)
    return running, owner, waiting


def all_uids(cluster, job):
    return {pod["metadata"]["uid"] for pod in cluster.pods_of(job)}


@pytest.fixture(scope="module")
def released_source(source_of):
    return source_of(SECOND_RELEASE)


@pytest.fixture(scope="module")
def installation(released_source):
    with upgradable(released_source) as installation:
        furnish(installation.plane)
        # Whoever came from the first release had to pin a tag to get this one's server.
        installation.install_released(tag="pinned", replicas=1, eviction=True, viewPolicies={"allUsers": True})
        yield installation


@pytest.fixture(scope="module")
def cluster(installation):
    with PretendKubelets(installation.plane) as kubelets:
        cluster = LiveCluster(installation.plane, None, kubelets, "plugin")
        for name in (PINNED, ORPHAN, LIMITED, OWNER):
            cluster.create(namespace(name))
        cluster.add_nodes("n1 n2 n3", 4, pool="teams")
        cluster.add_nodes("held-a held-b", 4, pool="held")
        cluster.add_nodes(f"{ORPHAN} {LIMITED}", 8)
        cluster.add_nodes(PINNED, 4, pool=PINNED, **{PRODUCT: "L4"})
        cluster.add_nodes("other-model", 4, pool=PINNED, **{PRODUCT: "T4"})
        yield cluster


@pytest.fixture(scope="module")
def before(cluster):
    """What the released server has made."""
    cluster.enforce(root(8, reclaim="Evict"), share(A), share(B, 4), GROUPS)
    made = SimpleNamespace(pinned=make_pinned_pod(cluster), guard=make_hold(cluster))
    make_orphan(cluster)
    made.filler, made.waits_for_total = make_full_total(cluster)
    made.running, made.owner, made.waiting = make_queue(cluster)
    made.standing = eventually(lambda: preemptions(cluster.plane)["pods"][made.owner["metadata"]["uid"]])
    made.uids = cluster.uids(made.running, made.owner, made.pinned, made.filler)
    made.gated = [all_uids(cluster, job) for job in made.waiting]
    made.usage = eventually(lambda: (totals := usage_totals(cluster.plane)) and totals["namespaces"][PINNED] and totals)
    return made


@pytest.fixture(scope="module")
def upgraded(installation, cluster, before):
    with installation.refusing(over_the_total(cluster)):
        installation.upgrade()
    cluster.let_the_queue_decide()


after_the_upgrade = pytest.mark.usefixtures("upgraded")


def test_a_tenant_reads_the_old_servers_summary_with_the_new_command(installation, cluster, before):
    plane = cluster.plane
    plane.kubectl("create", "serviceaccount", "tenant", "-n", A)
    plane.kubectl("create", "rolebinding", "view", "-n", A, "--clusterrole=view", f"--serviceaccount={A}:tenant")
    arguments = "status", "-n", A, "-o", "json", "--kubeconfig", plane.kubeconfig_for(A, "tenant")

    def published(run):
        status = json.loads(run(*arguments))
        positions = [(entry["name"][0], entry["position"]) for entry in status["queue"]]
        return positions, status["nodes"], [(model["model"], model["total"]) for model in status["models"]]

    expected = [("z", 1), ("z", 2), ("a", 3), ("a", 4)]
    old = eventually(lambda: (found := published(installation.run_released))[0] == expected and found)
    # The pods of a workload now share the position of its first pod.
    assert published(installation.run_current) == ([("z", 1), ("z", 1), ("a", 3), ("a", 3)], *old[1:])


def test_the_changelog_tells_which_release_runs(installation):
    assert installation.follow(documented("CHANGELOG.md", "Upgrading")[0]).endswith("_v2")


@after_the_upgrade
def test_the_new_server_starts_before_the_old_one_stops_and_running_work_goes_on(installation, cluster, before):
    assert installation.pods.has_mixed_versions
    assert cluster.uids(before.running, before.owner, before.pinned, before.filler) == before.uids
    assert cluster.states(*before.waiting, before.waits_for_total) == {"gated": 5}


@after_the_upgrade
def test_card_hours_go_on_with_no_gap_and_nothing_counted_twice(installation, cluster, before):
    upgraded_at = time.time()
    after = eventually(lambda: (totals := usage_totals(cluster.plane))["through"] > upgraded_at - 3 and totals)
    card_seconds = after["namespaces"][PINNED][0]
    assert card_seconds - before.usage["namespaces"][PINNED][0] == after["through"] - before.usage["through"]
    rows = installation.run_current("usage", "--since=1d", "-o", "json", "--kubeconfig", cluster.plane.kubeconfig)
    assert {row["name"]: round(row["cardHours"] * 3600) for row in json.loads(rows)}[PINNED] >= card_seconds


@after_the_upgrade
def test_the_same_guard_holds_the_same_node(cluster, before):
    assert [guard["metadata"]["uid"] for guard in guards(cluster.plane)] == [before.guard["metadata"]["uid"]]
    assert status_of(cluster.plane, "held")["nodes"] == ["held-b"]
    assert "node-held" in cluster.refusal(cluster.pod("outsider", 1, OWNER, nodeName="held-b"))


@after_the_upgrade
def test_a_pinned_pod_can_be_applied_again(cluster, before):
    assert before.pinned["metadata"]["annotations"]["gpuwarden.dev/original-nodes"].startswith("1:")
    assert apply_pinned(cluster)["spec"] == before.pinned["spec"]


@after_the_upgrade
def test_a_deleted_parent_stays_in_force(cluster):
    cluster.start(cluster.pod("within", 2, ORPHAN, on=ORPHAN))
    assert cluster.states(cluster.queue(cluster.pod("beyond", 1, ORPHAN, on=ORPHAN))) == {"gated": 1}


@after_the_upgrade
def test_waiting_work_starts_in_its_old_order_and_preemptors_keep_their_rank(cluster, before):
    newest = cluster.create(pair(cluster, "newest"))
    cluster.let_the_queue_decide()
    assert cluster.is_suspended(newest)
    ranks = eventually(lambda: (record := preemptions(cluster.plane))["version"] == 2 and record["pods"])
    assert ranks[before.owner["metadata"]["uid"]]["immuneTo"] == before.standing["immuneTo"]
    jobs = before.running, *before.waiting, newest
    for previous, job, pods in zip(jobs, jobs[1:], (*before.gated, None), strict=False):
        cluster.finish(previous)
        cluster.wait_until_running(job, 2)
        assert pods in (None, cluster.uids(job))
    assert not any(map(cluster.failures, jobs))


@after_the_upgrade
def test_a_rollback_loses_no_job_and_lifts_no_limit(installation, released_source, cluster, before):
    running, suspended = pair(cluster, "newest"), cluster.queue(pair(cluster, "suspended"))
    uids = cluster.uids(running, before.owner)
    assert cluster.is_suspended(suspended)
    cluster.enforce(share(A, groupTimeout="10m"))
    cluster.enforce(share(A))  # The first step.
    (steps,) = documented("CHANGELOG.md", "Rolling back")
    with installation.refusing(over_the_total(cluster)):
        assert "resumed 1 workload" in installation.follow(steps, REVISION="1")
        installation.wait_until_served_by(released_source)
    waiting = suspended, before.waits_for_total, cluster.pod("beyond", namespace=ORPHAN)
    cluster.wait(lambda: cluster.states(*waiting) == {"gated": 4})
    assert cluster.uids(running, before.owner) == uids
    assert [guard["metadata"]["uid"] for guard in guards(cluster.plane)] == [before.guard["metadata"]["uid"]]

    for ahead in (running, before.filler, cluster.pod("within", namespace=ORPHAN)):
        cluster.finish(ahead)
    cluster.wait(lambda: cluster.states(*waiting) == {"running": 4})
    assert not cluster.failures(running) + cluster.failures(suspended)
