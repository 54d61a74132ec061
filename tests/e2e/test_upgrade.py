"""Every kind of stored state, made by the first release and found whole after an upgrade.

Stored names are spelled out rather than imported, so that renaming one in the source fails here.
"""

import json
import socket
import ssl
import time
from base64 import b64decode
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.e2e.reservations import OWNER, bound, failures, guards, in_seconds, marks, node_of, status_of, stored
from tests.support.builders import (
    NAMESPACE,
    NVIDIA,
    attribute,
    claim,
    container,
    device_class,
    gpus,
    namespace,
    node,
    pod,
    policy,
    request,
    resource_slice,
    selectors,
)
from tests.support.control_plane import RequestFailed, eventually
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.history import FIRST_RELEASE
from tests.support.kubelet import GPU, ConfinementUnavailable, Kubelet, check_confinement
from tests.support.offline import write
from tests.support.upgrade import upgradable
from tests.support.warden import enforce

WHOLE = 4
POOLS = {"held-a": "held", "held-b": "held", "done": "done", "queue": "queue"}
WAYS_TO_APPLY = {"client-side": (), "server-side": ("--server-side",)}


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def queued(name, count, group=None):
    grouping = {"labels": {"gpuwarden.dev/group": group}, "annotations": {"gpuwarden.dev/group-size": "2"}}
    return pod(name=name, namespace="queued", gpus=count, **on("queue"), **(grouping if group else {}))


OUTSIDER = pod(name="outsider", gpus=1, **on("held-b"))
RUNNING = queued("running", 2)
# Each turn fills the quota. The names run backwards, so that only age gives this order.
TURNS = ([queued("z", 2)], [queued("m-0", 1, "pair"), queued("m-1", 1, "pair")], [queued("a", 2)])
HALF_A_GROUP = queued("half-0", 1, "half")
ON_A_KUBELET = [
    pod(container(gpus=1, resource=GPU), name=name, restartPolicy="Never", **on("real"), **fields)
    for name, fields in (("resident", {}), ("backfill", {"activeDeadlineSeconds": 1800}))
]


def reservation(pool, start, **spec):
    usual = {"leadTime": "2h", "duration": "1h", "perPod": {"devices": WHOLE}, "for": {"namespaces": [OWNER]}}
    return policy(
        "Reservation", pool, nodeSelector={"matchLabels": {"pool": pool}}, start=start.isoformat(), **usual | spec
    )


def five_kinds():
    second = {"name": "second", "selectors": selectors(f"{attribute('index')} == 1")}
    return [
        policy("DeviceLimit", "total", match={"namespaces": ["limited"]}, maxTotal=WHOLE),
        policy("ClaimDefaults", "fallback", requests={"deviceClassName": NVIDIA}, fallback=[second]),
        policy("CapacityCheck", "capacity", whenNever="Deny"),
        policy("FairShare", "team", match={"namespaces": ["queued"]}, quotas=[{"name": "gpu", "nominal": 2}]),
        reservation("held", in_seconds(3600), whenBlocked="Wait", holdAgainst="AllPods"),
        reservation("done", in_seconds(-60)),
    ]


def refusal(plane, obj, dry_run=False):
    with pytest.raises(RequestFailed) as refused:
        plane.create(obj, dry_run)
    return refused.value.message


def remove(plane, *pods):
    for manifest in pods:
        plane.delete("Pod", manifest["metadata"]["name"], manifest["metadata"]["namespace"])


def names(*pods):
    return {manifest["metadata"]["name"] for manifest in pods}


def ungated(plane):
    return names(*(found for found in plane.list("Pod", "queued") if not found["spec"].get("schedulingGates")))


def make_hold(plane, blocker):
    """Once `blocker` has left held-a, a leader that chose afresh would take that node."""
    eventually(lambda: status_of(plane, "held").get("nodes") == ["held-b"])
    eventually(lambda: plane.get("Node", "held-b")["metadata"]["labels"].get("gpuwarden.dev/hold") == "held")
    remove(plane, blocker)
    plane.create(OUTSIDER)


def make_hold_on_a_kubelet(plane):
    """Both pods get the released version's affinity, by which its mark on the node is fatal to them."""
    for manifest, lead_time in zip(ON_A_KUBELET, ("1m", "2h"), strict=True):
        enforce(plane, reservation("real", in_seconds(3600), leadTime=lead_time))
        if lead_time == "2h":
            eventually(lambda: ("real", "gpuwarden.dev/hold") in marks(plane))
        assert "gpuwarden.dev/hold" in json.dumps(plane.create(manifest)["spec"]["affinity"])
        eventually(lambda manifest=manifest: stored(plane, manifest)["status"]["phase"] != "Pending", timeout=90)
        assert (status := stored(plane, manifest)["status"])["phase"] == "Running", status


def make_fulfilled_reservation(plane):
    """With the owner's pod gone, only the annotation knows of it."""
    owner = plane.create(pod(name="early", namespace=OWNER, gpus=WHOLE, **on("done")))
    eventually(lambda: status_of(plane, "done")["phase"] == "Fulfilled")
    eventually(lambda: "done" in json.loads(holds_record(plane) or "{}").get("reservations", ()))
    remove(plane, owner)


def make_queue(plane):
    bound(plane, plane.create(RUNNING))
    plane.create(HALF_A_GROUP)
    for turn in TURNS:
        for manifest in turn:
            plane.create(manifest)
        time.sleep(1)  # Ages are in whole seconds.
    eventually(lambda: plane.get("FairShare", "team")["status"].get("waiting") == 5)


def make_ledger_entry(plane):
    """ResourceQuota refuses the pod after gpuwarden has booked it."""
    plane.kubectl("create", "quota", "no-pods", "--namespace", "limited", "--hard", "pods=0")
    eventually(lambda: plane.get("ResourceQuota", "no-pods", "limited")["status"].get("used"))
    assert "no-pods" in refusal(plane, pod(name="in-flight", namespace="limited", gpus=WHOLE))
    plane.delete("ResourceQuota", "no-pods", "limited")
    ledger = json.loads(plane.get("ConfigMap", "gpuwarden-ledger", OWN_NAMESPACE)["data"]["ledger.json"])
    assert [entry["name"] for entry in ledger["entries"]] == ["in-flight"]
    # An entry expires 45 s after its booking or its first reading, and an upgrade on a busy machine takes longer.
    ledger["entries"][0]["booked"] += 600
    plane.patch("ConfigMap", "gpuwarden-ledger", OWN_NAMESPACE, {"data": {"ledger.json": json.dumps(ledger)}})


def apply_claim(plane, way):
    manifest = claim(request(where=f"{attribute('index')} == 0"), name=way)
    plane.kubectl("apply", *WAYS_TO_APPLY[way], "-f", "-", input=manifest)
    return plane.get("ResourceClaim", way, NAMESPACE)


def holds_record(plane):
    return plane.get("Namespace", OWN_NAMESPACE)["metadata"].get("annotations", {}).get("gpuwarden.dev/holds")


def certificate(plane):
    return plane.get("Secret", "gpuwarden-certificate", OWN_NAMESPACE)["data"]


def read_back(plane, policies):
    return [plane.get(applied["kind"], applied["metadata"]["name"]) for applied in policies]


@pytest.fixture(scope="module")
def upgrade(source_of):
    with upgradable(source_of(FIRST_RELEASE)) as upgrade:
        yield upgrade


@pytest.fixture(scope="module")
def kubelet(upgrade):
    """None on a machine that cannot run one, where the other tests still can."""
    try:
        check_confinement()
    except ConfinementUnavailable:
        yield None
        return
    with Kubelet(upgrade.plane, "real", gpus=WHOLE, labels={"pool": "real"}) as running:
        yield running


@pytest.fixture(scope="module")
def before(upgrade, kubelet):
    """Installs the released commit and makes the state."""
    plane, policies = upgrade.plane, five_kinds()
    hardware = [node(name, gpus=WHOLE, labels={"pool": pool}) for name, pool in POOLS.items()]
    hardware += [node("dra"), device_class(), resource_slice("dra", gpus(2))]
    for obj in (*map(namespace, (NAMESPACE, OWNER, "queued", "limited")), *hardware):
        plane.create(obj)
    blocker = plane.create(pod(name="blocker", gpus=1, nodeName="held-a"))

    upgrade.install_released(replicas=1)
    enforce(plane, *policies)
    make_hold(plane, blocker)
    if kubelet:
        make_hold_on_a_kubelet(plane)
    make_fulfilled_reservation(plane)
    make_queue(plane)
    claims = {way: apply_claim(plane, way) for way in WAYS_TO_APPLY}
    snapshot = plane.folder / "snapshot.json"
    snapshot.write_text(upgrade.run_released("snapshot", "--kubeconfig", plane.kubeconfig))
    make_ledger_entry(plane)
    return SimpleNamespace(
        manifests=policies,
        policies=read_back(plane, policies),
        certificate=certificate(plane),
        claims=claims,
        snapshot=snapshot,
        time=datetime.now(UTC),
    )


@pytest.fixture(scope="module")
def after(upgrade, before):
    """Upgrades, and notes what would expire or what a test changes."""
    plane = upgrade.plane
    since = plane.request("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]
    assert ("held-b", "gpuwarden.dev/hold") in marks(plane)
    with upgrade.refusing(pod(name="too-large", namespace="limited", gpus=WHOLE + 1)):
        upgrade.upgrade()
    over_the_total = "admitted"
    try:
        plane.create(pod(name="one-more", namespace="limited", gpus=1), dry_run=True)
    except RequestFailed as error:
        over_the_total = error.message
    # Once the new leader has reported on new policies, the old statuses are no longer just left over.
    share = policy("FairShare", "new", match={"namespaces": ["new"]}, quotas=[{"name": "gpu", "nominal": 1}])
    enforce(plane, reservation("new", in_seconds(86400)), share)
    eventually(lambda: status_of(plane, "new").get("phase") and "waiting" in plane.get("FairShare", "new")["status"])
    eventually(lambda: not marks(plane))
    return SimpleNamespace(
        over_the_total=over_the_total,
        policies=read_back(plane, before.manifests),
        node_changes=[event["object"] for event in plane.history("Node", None, since)],
        guards={guard["spec"]["nodeName"]: guard for guard in guards(plane)},
        outsider=stored(plane, OUTSIDER),
    )


@pytest.fixture
def plane(upgrade, after):
    return upgrade.plane


def test_the_old_server_has_stopped_before_a_new_one_starts(upgrade, after):
    assert [replica.process.poll() for replica in upgrade.pods.replicas] == [0, None]
    assert not upgrade.pods.has_mixed_versions


def test_policies_are_unchanged_and_ready(before, after):
    def essence(found):
        metadata, status = found["metadata"], found["status"]
        facts = {name: status.get(name) for name in ("observedGeneration", "phase", "nodes", "usage", "waiting")}
        return metadata["uid"], metadata["generation"], found["spec"], facts

    assert list(map(essence, after.policies)) == list(map(essence, before.policies))
    for found in after.policies:
        assert ("Ready", "True") in [(c["type"], c["status"]) for c in found["status"]["conditions"]], found


def test_a_create_in_flight_still_counts(after):
    assert "cluster-total" in after.over_the_total
    assert "in flight" in after.over_the_total


def test_the_same_certificate_is_stored_trusted_and_served(plane, upgrade, before):
    assert certificate(plane) == before.certificate
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        bundles = {entry["clientConfig"]["caBundle"] for entry in plane.get(kind, "gpuwarden")["webhooks"]}
        assert bundles == {before.certificate["ca.crt"]}
    authority, leaf = (b64decode(before.certificate[name]).decode() for name in ("ca.crt", "tls.crt"))
    trust = ssl.create_default_context(cadata=authority)
    with (
        socket.create_connection(("127.0.0.1", eventually(upgrade.leader).port), timeout=30) as connection,
        trust.wrap_socket(connection, server_hostname=f"gpuwarden.{OWN_NAMESPACE}.svc") as tls,
    ):
        assert tls.getpeercert(binary_form=True) == ssl.PEM_cert_to_DER_cert(leaf)


def test_a_fulfilled_reservation_does_not_hold_again(plane):
    assert bound(plane, plane.create(pod(name="welcome", gpus=WHOLE, **on("done")))) == "done"
    status = status_of(plane, "done")
    assert (status["phase"], status.get("nodes", [])) == ("Fulfilled", [])


def test_the_old_marks_go_only_once_a_guard_has_taken_over(after):
    changes = [each for each in after.node_changes if each["metadata"]["name"] == "held-b"]
    unmarked = next(each for each in changes if "gpuwarden.dev/hold" not in each["metadata"]["labels"])
    assert "held-a" not in after.guards
    assert version_of(after.guards["held-b"]) < version_of(unmarked)
    assert after.outsider["metadata"]["labels"] == {"gpuwarden.dev/gpu": "true"}


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def test_pods_with_the_old_affinity_outlive_a_restart_of_their_held_nodes_kubelet(kubelet_bin, plane, kubelet):
    def states():
        return [stored(plane, manifest)["status"]["containerStatuses"][0]["state"] for manifest in ON_A_KUBELET]

    before = states()
    kubelet.restart()
    later = plane.create(pod(container(gpus=WHOLE - 2, resource=GPU), name="later", namespace=OWNER, **on("real")))
    eventually(lambda: stored(plane, later)["status"]["phase"] == "Running")
    assert (states(), [failures(plane, manifest) for manifest in ON_A_KUBELET]) == (before, [set(), set()])
    assert status_of(plane, "real")["nodes"] == ["real"]


def test_the_same_node_stays_held_until_its_owner_comes(plane):
    assert status_of(plane, "held")["nodes"] == ["held-b"]
    assert "node-held" in refusal(plane, pod(name="pinned", gpus=1, nodeName="held-b"))
    # The owner needs the whole node, so it is bound only if neither outsider has got there.
    newcomer = plane.create(pod(name="newcomer", gpus=1, **on("held-b")))
    assert bound(plane, plane.create(pod(name="owner", namespace=OWNER, gpus=WHOLE, **on("held-b")))) == "held-b"
    assert (node_of(plane, OUTSIDER), node_of(plane, newcomer)) == (None, None)


@pytest.mark.parametrize("way", WAYS_TO_APPLY)
def test_a_rewritten_claim_can_be_applied_again(plane, before, way):
    old, key = before.claims[way], "gpuwarden.dev/original-requests"
    (rewritten,) = old["spec"]["devices"]["requests"]
    assert [choice["name"] for choice in rewritten["firstAvailable"]] == ["requested", "second"]
    new = apply_claim(plane, way)
    assert new["spec"] == old["spec"]
    assert new["metadata"]["annotations"][key] == old["metadata"]["annotations"][key]


def test_gated_pods_still_wait_and_then_go_in_order(plane):
    running = [RUNNING]
    for turn in TURNS:
        assert ungated(plane) == names(*running)
        remove(plane, *running)
        assert {bound(plane, manifest) for manifest in turn} == {"queue"}
        running = turn
    remove(plane, *running)
    eventually(lambda: plane.get("FairShare", "team")["status"]["usage"] == {"gpu": "0"})
    assert stored(plane, HALF_A_GROUP)["spec"]["schedulingGates"] == [{"name": "gpuwarden.dev/queue"}]
    other_half = plane.create(queued("half-1", 1, "half"))
    assert bound(plane, HALF_A_GROUP) == bound(plane, other_half) == "queue"


def offline(upgrade, before, *args):
    """What each version prints for the released version's snapshot."""
    policies = write(upgrade.plane.folder / "policies.yaml", *before.manifests)
    flags = ("-p", policies, "-c", before.snapshot, "--now", before.time.isoformat(), "-o", "json")
    return [json.loads(run(*args, *flags)) for run in (upgrade.run_released, upgrade.run_current)]


def only(rows, *keys):
    """Messages may be reworded, and keys added."""
    return [[row[key] for key in keys] for row in rows]


def test_an_old_snapshot_gives_the_same_status(upgrade, before, after):
    old, new = offline(upgrade, before, "status")
    sections = {
        "pools": ("driver", "pool", "utilization", "autoscalerUtilization"),
        "reservations": ("name", "phase", "start", "end", "nodes"),
        "shares": ("name", "parent", "share", "usage"),
        "queue": ("namespace", "name", "share"),
    }
    for section, keys in sections.items():
        assert old[section], section
        assert only(new[section], *keys) == only(old[section], *keys)
    phases = sorted(only(new["reservations"], "name", "phase", "nodes"))
    assert phases == [["done", "Fulfilled", []], ["held", "Holding", ["held-b"]]]


def test_an_old_snapshot_gives_the_same_verdicts(upgrade, before, after, tmp_path):
    cases = [
        (pod(name="on-the-free-node", gpus=1, nodeName="held-a"), []),
        (pod(name="on-the-fulfilled-node", gpus=1, nodeName="done"), []),
        (pod(name="on-the-held-node", gpus=1, nodeName="held-b"), ["node-held"]),
        (pod(name="over-the-total", namespace="limited", gpus=WHOLE + 1), ["cluster-total", "never-fits"]),
        (queued("over-the-share", 3), ["share-too-small"]),
    ]
    manifests = write(tmp_path / "pods.yaml", *(manifest for manifest, _ in cases))
    for results in offline(upgrade, before, "check", manifests):
        verdicts = [(result["allowed"], sorted(v["code"] for v in result["violations"])) for result in results]
        assert verdicts == [(not codes, codes) for _, codes in cases]
