"""Card-hours by model on a real control plane: across releases, and for a tenant. The tests run in order."""

import json
import sys
import time

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import namespace
from tests.support.card_hours import ran
from tests.support.control_plane import eventually
from tests.support.gpu_models import gpu_node, gpu_pod
from tests.support.helm import NAMESPACE, render
from tests.support.history import SECOND_RELEASE
from tests.support.offline import gpuwarden, write
from tests.support.warden import COMMAND, enforce, installed, replica
from webhook.model.card_hours.stored_format import CURRENT_NAME, read_record
from webhook.model.card_hours.tenant_hours import REPORT_NAME

TEAMS = ("team-a", "secret", "full")
SHARES = (cohort(nominal=64), team("shared", match={"namespaces": list(TEAMS)}))


@pytest.fixture(scope="module")
def plane(control_plane):
    for obj in (*map(namespace, TEAMS), gpu_node("h100", "H100", 8), gpu_node("l4", "L4", 8)):
        control_plane.create(obj)
    return control_plane


def usage(plane, by):
    result = gpuwarden("usage", "--kubeconfig", plane.kubeconfig, "--since", "1d", "--by", by, "-o", "json")
    assert not result.stderr
    return {tuple(names): round(3600 * hours) for *names, hours in map(dict.values, json.loads(result.stdout))}


def through(plane):
    totals = read_record(plane.get("ConfigMap", CURRENT_NAME, NAMESPACE)).totals
    return totals.through if totals else 0


def run(plane, a_pod, start):
    meta = plane.create(a_pod)["metadata"]
    plane.patch("Pod", meta["name"], meta["namespace"], {"status": ran(start)}, subresource="status")


def test_leaders_of_two_releases_take_turns_and_a_node_goes_while_none_runs(plane, source_of, tmp_path):
    released = ("env", f"PYTHONPATH={source_of(SECOND_RELEASE)}", sys.executable, "-P", "-m", "webhook")
    policies, start = write(tmp_path / "policies.yaml", *SHARES), int(time.time()) - 2 * 3600
    plane.create(gpu_node("elastic", "A100"))
    # The finalizer keeps the pod when Kubernetes collects those of a deleted node.
    lasting = gpu_pod(2, nodeName="elastic")
    lasting["metadata"]["finalizers"] = ["example.com/keep"]
    run(plane, lasting, start)
    by_release = {released: 0, COMMAND: 0}
    for turn, command in enumerate((released, COMMAND, released, COMMAND)):
        if turn == 3:
            plane.delete("Node", "elastic")
        before = through(plane) or start
        caught_up = max(time.time() - 2, before)
        warden = replica(plane, tmp_path, "-p", policies, "--lease", "2s")
        warden.command = command
        with warden:
            eventually(lambda moment=caught_up: through(plane) > moment)
            assert warden.stop() == 0
        assert "Traceback" not in warden.log.read_text()
        by_release[command] += 2 * (through(plane) - before)
    for key, name in (("namespace", "team-a"), ("share", "shared")):
        expected = {(name, "(unknown)"): by_release[released], (name, "A100"): by_release[COMMAND]}
        assert usage(plane, f"{key},model") == expected
    totals = read_record(plane.get("ConfigMap", CURRENT_NAME, NAMESPACE)).totals
    assert totals.shares["shared"].card_seconds == 2 * (totals.through - start)
    plane.patch("Pod", "pod", "team-a", {"metadata": {"finalizers": None}})
    plane.kubectl("delete", "pod", "pod", "-n", "team-a", "--force", "--ignore-not-found")


def tenant_of(plane, name):
    plane.create(*render("--show-only", "templates/view-policies.yaml"))
    account = f"--serviceaccount={name}:tenant"
    plane.kubectl("create", "serviceaccount", "tenant", "-n", name)
    plane.kubectl("create", "rolebinding", "tenant", "-n", name, "--clusterrole=view", account)
    plane.kubectl("create", "clusterrolebinding", "tenant", "--clusterrole=gpuwarden-view-policies", account)
    return plane.kubeconfig_for(name, "tenant")


def test_a_tenant_sees_its_hours_and_no_others(plane):
    tenant, start = tenant_of(plane, "team-a"), int(time.time())
    plane.kubectl("create", "quota", "none", "-n", "full", "--hard=configmaps=0")
    for name, on in (("team-a", "h100"), ("secret", "l4"), ("full", "l4")):
        run(plane, gpu_pod(name="second", namespace=name, nodeName=on), start)

    def status(kubeconfig, output="json"):
        return gpuwarden("status", "-n", "team-a", "--kubeconfig", kubeconfig, "-o", output)

    def hours(kubeconfig):
        return json.loads(status(kubeconfig).stdout)["cardHours"]

    with installed(plane, "--lease", "2s") as warden:
        enforce(plane, *SHARES)
        time.sleep(2)  # Until the meter has moved the pods into the new share.
        end = int(time.time())
        for name in TEAMS:
            plane.patch("Pod", "second", name, {"status": ran(start, end)}, subresource="status")
        eventually(lambda: through(plane) >= end)
        eventually(lambda: hours(tenant) == hours(plane.kubeconfig))
        assert sum(3600 * row["cardHours"] for row in hours(tenant) if row["model"] == "H100") == pytest.approx(
            end - start, abs=0.01
        )
        assert "L4" not in {row["model"] for row in hours(tenant)}
        for output in ("text", "html"):
            shown = status(tenant, output).stdout.partition("Card-hours in the last 7 days")[2]
            assert ("H100" in shown, "L4" in shown) == (True, False)
        assert "cardHours" not in json.dumps(plane.list("FairShare"))
        assert "L4" not in json.dumps(plane.get("ConfigMap", REPORT_NAME, "team-a")["data"])
        assert 'gpuwarden_namespace_model_card_hours_total{model="L4",namespace="secret"}' in warden.get("/metrics")
        eventually(lambda: plane.get("ConfigMap", REPORT_NAME, "secret"))
        eventually(lambda: "cannot publish card-hours in full" in warden.log.read_text())
    plane.kubectl("delete", "mutatingwebhookconfiguration", "gpuwarden")
    plane.patch("ConfigMap", REPORT_NAME, "team-a", {"data": {"v1": "{"}})
    assert (hours(tenant), "garbled" in status(tenant).stderr) == (None, True)
    plane.kubectl("delete", "validatingwebhookconfiguration", "gpuwarden")
    eventually(lambda: not plane.list("ConfigMap", fieldSelector=f"metadata.name={REPORT_NAME}"))
