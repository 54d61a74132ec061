"""A released commit, installed from the repository's own history and then upgraded to the working tree."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.control_plane import eventually
from tests.support.helm import CHART
from tests.support.release import Replica, cluster
from tests.support.warden import COMMAND, wait_until_called

FIRST_RELEASE, LATEST_RELEASE = "5dea4a0", "e6058ec"
REPOSITORY = Path(__file__).parents[2]
# Local processes play the Deployment's pods, so no kubelet may start and probe them.
UNSCHEDULABLE = {"nodeSelector": {"example.com/no-such-node": "true"}}


class HistoryMissing(Exception):
    pass


def export_released(commit, folder):
    """Raises HistoryMissing in a shallow clone or a source archive."""
    command = ["git", "-C", REPOSITORY, "archive", commit, "webhook", "charts"]
    try:
        archive = subprocess.run(command, capture_output=True)
    except FileNotFoundError:
        raise HistoryMissing("git is not installed") from None
    if archive.returncode:
        raise HistoryMissing(archive.stderr.decode().strip())
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


class Upgrade:
    """Both versions go in through helm with their own chart, and run with its arguments and ServiceAccount.

    `server` is the replica that runs now.
    """

    def __init__(self, release, source, values):
        self.plane = release.plane
        self.server = None
        self.replicas = []
        self._release, self._source, self._values = release, source, values
        # Without -P, the working directory would come before PYTHONPATH.
        python = ("env", f"PYTHONPATH={source}", sys.executable, "-P")
        self._released_command = (*python, "-m", "webhook")
        imported = _output(*python, "-c", "import webhook.cli.main as module; print(module.__file__)")
        assert Path(imported.strip()).is_relative_to(source), imported

    def start_released(self):
        self._release.apply(chart=self._source / "charts" / "gpuwarden", **self._values)
        self._replace_server(self._released_command)

    def upgrade(self):
        """Returns once the working tree's server leads, and the released one has exited."""
        self._release.apply(chart=CHART, **self._values)
        self._replace_server(COMMAND)

    def run_released(self, *args):
        """What the released command line prints."""
        return _output(*self._released_command, *args)

    def run_current(self, *args):
        return _output(*COMMAND, *args)

    def _replace_server(self, command):
        """As a rolling update does: the new replica is ready before the old one is told to stop."""
        verb, *arguments = self._release.command_of("Deployment", "gpuwarden")
        assert verb == "serve"
        old, new, service = self.server, Replica(self.plane.folder, command=command), self._release.service
        new.flags = list(map(str, (*arguments, "--host=127.0.0.1", f"--port={new.port}", "--drain=1s")))
        self.replicas.append(new)
        self.server = new.start()
        service.ports = [new.port]
        eventually(lambda: service.ready == service.ports)
        if old:
            assert old.stop() == 0
        eventually(lambda: "\ngpuwarden_leader 1" in new.get("/metrics"))
        wait_until_called(self.plane)


@contextmanager
def upgradable(source, **values):
    """An Upgrade on an empty control plane of its own. `source` comes from the fixture `source_of`."""
    with cluster() as release:
        upgrade = Upgrade(release, source, UNSCHEDULABLE | values)
        try:
            yield upgrade
        finally:
            for replica in upgrade.replicas:
                if replica.process:
                    replica.kill()
                    print(replica.log.read_text()[-3000:])


def _output(*command):
    result = subprocess.run(list(map(os.fspath, command)), capture_output=True, text=True, timeout=120)
    # 1 is a verdict, but also the status of a crash, which prints nothing here.
    assert result.returncode in (0, 1), result.stderr
    assert result.stdout, result.stderr
    return result.stdout
