"""The tutorial and the tasks, followed with their own files and commands. The tasks go on from the tutorial."""

import json
import os
import re
import shlex
import subprocess
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.builders import container, node, pod
from tests.support.offline import gpuwarden

ROOT = Path(__file__).parents[2]


class Reader:
    """Types the manual's commands, in a folder that has the repository's policies and the files that a page shows."""

    def __init__(self, plane, folder):
        self._plane, self._folder = plane, folder
        (folder / "policies").symlink_to(ROOT / "policies")

    def follow(self, page, heading, replacements=None):
        """Runs the shell blocks between this heading and the next, and returns what they print."""
        text = (ROOT / "docs" / page).read_text()
        for placeholder, value in (replacements or {}).items():
            assert placeholder in text
            text = text.replace(placeholder, value)
        for name, content in re.findall(r"^```yaml\n# (\S+[.]yaml)\n(.*?)^```", text, re.S | re.M):
            (self._folder / name).write_text(content)
        section = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^## |\Z)", text, re.S | re.M)[1]
        script = "".join(map(textwrap.dedent, re.findall(r"^```sh\n(.*?)^```", section, re.S | re.M)))
        assert script
        return "".join(map(self._run, script.replace("\\\n", " ").splitlines()))

    def _run(self, command):
        plane = self._plane
        if command.startswith("gpuwarden "):
            result = gpuwarden(*shlex.split(command.partition(" > ")[0])[1:], "--kubeconfig", plane.kubeconfig)
            assert result.exit_code == 0, result.output
            return result.output
        variables = {"PATH": f"{plane.bin}{os.pathsep}{os.environ['PATH']}", "KUBECONFIG": str(plane.kubeconfig)}
        result = subprocess.run(
            ["sh", "-c", re.sub(r"--timeout=\w+", "--timeout=30s", command)],
            cwd=self._folder,
            env=os.environ | variables | {"KUBECACHEDIR": str(plane.folder / "cache")},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == 0, f"{command}: {result.stderr}"
        return result.stdout + result.stderr


@pytest.fixture
def reader(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Reader(cluster.plane, tmp_path)


def states(plane):
    return {line.split()[1]: line.split()[2] for line in plane.kubectl("get", "jobs", "-A").stdout.splitlines()[1:]}


def running_pods(cluster, namespace, count):
    def all_running():
        pods = cluster.plane.list("Pod", namespace, fieldSelector="status.phase=Running")
        return len(pods) == count and [found for found in pods if "deletionTimestamp" not in found["metadata"]]

    return cluster.wait(all_running)


def finish(cluster, namespace, count):
    for running in running_pods(cluster, namespace, count):
        cluster.kubelets.exit(running, 0)


def test_the_tutorial_and_the_tasks(cluster, reader):
    plane = cluster.plane
    cluster.kubelets.nodes.add("gpu-1")
    cluster.create(node("gpu-1", 2, "nvidia.com/gpu"))

    reader.follow("tutorial.md", "2. Give two teams a quota")
    reader.follow("tutorial.md", "3. Borrow a GPU")
    reader.follow("tutorial.md", "4. Take the GPU back")
    assert states(plane) == {"borrower": "Suspended", "owner": "Running"}
    assert plane.list("Pod", "blue") == []
    shown = re.search(r"^job/borrower waits.*?(?=^```)", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M)[0]
    cluster.wait(
        lambda: gpuwarden("why", "job/borrower", "-n", "blue", "--kubeconfig", plane.kubeconfig).stdout == shown
    )

    bump_the_borrower(plane, reader)
    finish(cluster, "green", 1)
    running_pods(cluster, "blue", 2)
    hold_blue(cluster, reader)
    drain_the_node(cluster, reader)

    finish(cluster, "blue", 2)
    reader.follow("tutorial.md", "5. Watch the Job resume")
    assert states(plane) == {"borrower": "Complete", "owner": "Complete"}
    borrower = plane.get("Job", "borrower", "blue")
    assert cluster.failures(borrower) == []
    assert all(cluster.events(borrower, reason) for reason in ("Reclaimed", "Drained", "EvictedForReservation"))

    assert "Warning" not in reader.follow("tasks/add-a-team.md", "Give the team a share")
    assert re.search(r"red .* 0 of 2 gpu", reader.follow("tasks/add-a-team.md", "Let the team see its queue"))
    assert "0 workloads would stop" in reader.follow("tasks/preview-a-change.md", "Preview a policy change")
    assert "<html" in reader.follow("tasks/watch-the-cluster.md", "See what the cluster is doing")
    bill = reader.follow("tasks/bill-a-month.md", "Bill a month", {"2027-01-01": "2020-01-01", "2027-02": "2100-02"})
    assert bill.startswith("name,model,cardHours")
    reader.follow("tasks/bill-a-month.md", "Keep a copy")
    assert gpuwarden("usage", "--since", "1d", "-c", "card-hours.yaml").exit_code == 0
    start_a_pod_by_hand(cluster, reader)


def bump_the_borrower(plane, reader):
    page = "tasks/bump-a-job.md"
    assert "job/borrower bumped" in reader.follow(page, "Bump a job")
    reader.follow(page, "Let someone else bump")
    patch = json.dumps({"metadata": {"annotations": {"gpuwarden.dev/bumped": "now"}}})
    plane.kubectl("patch", "job/borrower", "-n", "blue", "-p", patch, "--as=sam", "--as-group=on-call")
    reader.follow(page, "Reorder one team's jobs")


def hold_blue(cluster, reader):
    page = "tasks/hold-a-team.md"
    cluster.plane.kubectl("wait", "fairshare/blue", "--for=jsonpath={.status.usage.gpu}=2")
    assert "stops-work" not in reader.follow(page, "Start nothing new")
    drained = cluster.plane.get("FairShare", "blue")
    del drained["metadata"]["resourceVersion"]
    drained["spec"]["stopPolicy"] = "HoldAndDrain"
    Path("drained.json").write_text(json.dumps(drained))
    planned = gpuwarden("plan", "-p", "drained.json", "-o", "json", "--kubeconfig", cluster.plane.kubeconfig)
    assert [stop["name"] for stop in json.loads(planned.stdout)["stops"]] == ["borrower"]
    warning = "[stops-work] this stops 1 running workload: Job blue/borrower"
    assert warning in cluster.plane.kubectl("apply", "-f", "drained.json", "--dry-run=server").stderr
    assert states(cluster.plane)["borrower"] == "Running"
    assert warning in reader.follow(page, "Stop what runs")
    cluster.wait(lambda: states(cluster.plane)["borrower"] == "Suspended")
    reader.follow(page, "Let the team run again")
    running_pods(cluster, "blue", 2)


def drain_the_node(cluster, reader):
    page = "tasks/drain-for-maintenance.md"
    reader.follow(page, "Book the window", {"2027-03-01T08:00:00Z": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"})
    reader.follow(page, "Wait until the nodes are clear")
    cluster.wait(lambda: states(cluster.plane)["borrower"] == "Suspended")
    reader.follow(page, "Give the nodes back")


def start_a_pod_by_hand(cluster, reader):
    page, names = "tasks/handle-an-outage.md", {"POD": "urgent", "NAMESPACE": "blue"}
    reader.follow("tasks/hold-a-team.md", "Start nothing new")
    cluster.plane.kubectl("wait", "fairshare/blue", "--for=jsonpath={.status.columns.stopPolicy}=Hold")
    cluster.plane.create(pod(container("main", 1, "nvidia.com/gpu"), name="urgent", namespace="blue"))
    assert "SchedulingGated" in cluster.plane.kubectl("get", "pod/urgent", "-n", "blue").stdout
    reader.follow(page, "Start one pod by hand", names)
    running_pods(cluster, "blue", 1)
    reader.follow(page, "Switch all policies off")
