"""The README's walk from a share to a preempted Job, with its own files and commands."""

import re
import shlex
from pathlib import Path

from tests.support.builders import node
from tests.support.offline import gpuwarden

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


def follow(plane, first_command):
    """Run the `kubectl` commands of the README's block that starts so. The last line is the reader's to look at."""
    block = re.search(rf"^```sh\n({re.escape(first_command)}.*?)^```", README, re.S | re.M)[1]
    for command in re.split(r" && |\n", block.strip())[:-1]:
        program, *args = shlex.split(command.replace("--timeout=5m", "--timeout=30s"))
        assert program == "kubectl"
        plane.kubectl(*args)


def states(plane):
    return {line.split()[1]: line.split()[2] for line in plane.kubectl("get", "jobs", "-A").stdout.splitlines()[1:]}


def finish(cluster, namespace, count):
    def running():
        pods = cluster.plane.list("Pod", namespace, fieldSelector="status.phase=Running")
        return len(pods) == count and pods

    for pod in cluster.wait(running):
        cluster.kubelets.exit(pod, 0)


def test_the_borrower_is_preempted_resumed_and_completes(cluster, monkeypatch):
    monkeypatch.chdir(ROOT)
    plane = cluster.plane
    cluster.kubelets.nodes.add("gpu-1")
    cluster.create(node("gpu-1", 2, "nvidia.com/gpu"))

    follow(plane, "kubectl create namespace blue")
    assert states(plane) == {"borrower": "Suspended", "owner": "Running"}
    assert plane.list("Pod", "blue") == []
    shown = re.search(r"^ 1 +borrower \(Job\).*", README, re.M)[0]

    def status_shows_the_line():
        status = gpuwarden("status", "-n", "blue", "--kubeconfig", plane.kubeconfig).stdout
        assert " ".join(shown.split()) in " ".join(status.split())
        return True

    cluster.wait(status_shows_the_line)

    finish(cluster, "green", 1)
    finish(cluster, "blue", 2)
    follow(plane, "kubectl wait -n blue job/borrower --for=condition=Complete")
    assert states(plane) == {"borrower": "Complete", "owner": "Complete"}
    borrower = plane.get("Job", "borrower", "blue")
    assert cluster.failures(borrower) == []
    assert cluster.events(borrower, "Reclaimed")
