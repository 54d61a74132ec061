"""Card-hours on a real control plane, with the test in the kubelets' place."""

import json
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from tests.queue.simulation import cohort, team
from tests.support.builders import namespace, node, pod
from tests.support.card_hours import period, ran, stored
from tests.support.control_plane import eventually
from tests.support.helm import NAMESPACE
from tests.support.offline import gpuwarden, write
from tests.support.warden import replica
from webhook.cli import status
from webhook.cli.status.overview import overview_of
from webhook.model.card_hours.itemized_usage import DAY, ItemizedPeriod
from webhook.model.card_hours.past_usage import UsagePeriod
from webhook.model.card_hours.stored_format import CURRENT_NAME, month_name, read_record

TEAMS = ("old", "steady", "ends-unled", "deleted-unled", "forced-unled", "all-unled", "ends-unseen")


@pytest.fixture(scope="module")
def plane(control_plane):
    for obj in (*map(namespace, TEAMS), node(gpus=64)):
        control_plane.create(obj)
    return control_plane


@pytest.fixture(scope="module")
def start_replica(plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    policies = write(folder / "policies.yaml", cohort(nominal=64), *map(team, TEAMS))
    with ExitStack() as stack:
        yield lambda: stack.enter_context(replica(plane, folder, "-p", policies, "--lease", "2s"))
    assert not [log for log in folder.glob("*.log") if "Traceback" in log.read_text()]


def usage(plane, by="namespace", since="30d"):
    result = gpuwarden("usage", "--kubeconfig", plane.kubeconfig, "--since", since, "--by", by, "-o", "json")
    return {row["name"]: 3600 * row["cardHours"] for row in json.loads(result.stdout)}


def through(plane):
    totals = read_record(plane.get("ConfigMap", CURRENT_NAME, NAMESPACE)).totals
    return totals.through if totals else 0


def next_second():
    time.sleep(1 - time.time() % 1)
    return int(time.time())


def report(plane, name, start, end=None):
    plane.patch("Pod", "pod", name, {"status": ran(start, end)}, subresource="status")


def start(plane, name, now):
    plane.create(pod(namespace=name, gpus=2, nodeName="node"))
    report(plane, name, now)
    return now


def counters(warden):
    lines = (line for line in warden.get("/metrics").splitlines() if line.startswith("gpuwarden_share_card_hours"))
    return {line.split('"')[1]: 3600 * float(line.split()[1]) for line in lines}


def test_usage_agrees_with_the_pods_times_through_deaths_of_leaders(plane, start_replica):
    now = next_second()
    report(plane, "old", start(plane, "old", now - 3 * DAY), now - 3000)
    exact = {"old": 2 * (3 * DAY - 3000)}
    started = {name: start(plane, name, now) for name in TEAMS[1:] if name != "all-unled"}

    def finish(name, now):
        report(plane, name, started[name], now)
        exact[name] = 2 * (now - started[name])

    first = start_replica()
    eventually(lambda: through(plane) > now)
    second = start_replica()
    first.kill()
    now = next_second()
    started["all-unled"] = start(plane, "all-unled", now)
    finish("ends-unled", now)
    finish("deleted-unled", now)
    plane.delete("Pod", "pod", "deleted-unled")
    forced = plane.delete("Pod", "pod", "forced-unled")["metadata"]["deletionTimestamp"]
    exact["forced-unled"] = 2 * (datetime.fromisoformat(forced).timestamp() - started["forced-unled"])
    finish("all-unled", now := next_second())
    plane.delete("Pod", "pod", "all-unled")
    eventually(lambda: through(plane) > now)

    second.kill()
    finish("ends-unseen", next_second())
    finish("steady", now := next_second())
    third = start_replica()
    eventually(lambda: through(plane) >= now)
    eventually(lambda: counters(third) == pytest.approx(usage(plane, "share"), abs=0.01))
    third.kill()

    assert usage(plane) == usage(plane, "share") == pytest.approx(exact, abs=0.01)


def test_garbled_totals_are_rebuilt_and_a_month_is_used_again(plane, start_replica, tmp_path, monkeypatch):
    for each in plane.list("ConfigMap", NAMESPACE, labelSelector="app.kubernetes.io/component=usage"):
        plane.delete("ConfigMap", each["metadata"]["name"], NAMESPACE)
    for name in TEAMS:
        plane.request("DELETE", f"/api/v1/namespaces/{name}/pods", {"gracePeriodSeconds": 0})
    now = int(time.time())
    year, week, hour = (
        period(now - days * DAY, now - days * DAY + 1, {("old", "old", "L4"): 1}) for days in (396, 7, 6)
    )
    outdated = ItemizedPeriod.of_version_1(UsagePeriod(now - 900 * DAY, now - 899 * DAY, {"outdated": 1}))
    plane.apply(stored(month_name(year.start), year))
    plane.apply(stored(month_name(week.start), outdated, **{"v1.x": "{"}))
    plane.apply(stored(CURRENT_NAME, week, hour, **{"v1.totals": "{", "v3.totals": "later"}))
    warden = start_replica()
    eventually(lambda: counters(warden) == {"old": 2 * 3600})  # A counter starts anew after 35 idle days.
    warden.kill()
    fading = write(tmp_path / "fading.yaml", cohort(nominal=1, usageHalfLife="168h"))
    seen = []
    monkeypatch.setattr(status, "overview_of", lambda context, at: seen.append(context) or overview_of(context, at))
    assert gpuwarden("status", "-p", fading, "--kubeconfig", plane.kubeconfig, "-o", "json").exit_code == 0
    faded = seen[0].cluster.past_usage.decayed("root", timedelta(days=7), datetime.now(UTC))
    assert faded == pytest.approx(2**-1 + 2 ** (-6 / 7), rel=0.01)
    assert usage(plane, since="1000d") == {"old": 3 * 3600}
    assert plane.get("ConfigMap", CURRENT_NAME, NAMESPACE)["data"]["v3.totals"] == "later"

    (backup := tmp_path / "backup.yaml").write_text(plane.kubectl("get", "cm", "-n", NAMESPACE, "-o", "yaml").stdout)
    for each in plane.list("ConfigMap", NAMESPACE):
        plane.delete("ConfigMap", each["metadata"]["name"], NAMESPACE)
    plane.kubectl("create", "-f", backup, check=False)  # Kubernetes may be first with its own kube-root-ca.crt.
    (snapshot := tmp_path / "cluster.json").write_text(gpuwarden("snapshot", "--kubeconfig", plane.kubeconfig).stdout)
    for saved in (backup, snapshot):
        assert gpuwarden("usage", "-c", saved, "--since", "400d", "-o", "csv").stdout.split()[1] == "old,3.000000"
