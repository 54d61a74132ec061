"""A released commit, installed through its own chart, on which the manual's commands are run as written."""

import os
import re
import shlex
import subprocess
import textwrap
import threading
from contextlib import contextmanager, suppress

from tests.support.control_plane import RequestFailed, eventually, programs
from tests.support.history import REPOSITORY
from tests.support.release import cluster
from tests.support.server_pods import NODE_LABELS, ServerPods, command_in
from tests.support.warden import wait_until_called

IMAGES = "registry.example/gpuwarden"


def documented(page, heading):
    """Returns the shell blocks between this heading and the next."""
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#+ |\Z)", (REPOSITORY / page).read_text(), re.S | re.M)[1]
    return [textwrap.dedent(block) for block in re.findall(r"^ *```sh\n(.*?)^ *```", section, re.S | re.M)]


class Installation:
    """`docker` only notes what is pushed. That image has the working tree's code, unless the node has its tag."""

    def __init__(self, release, source):
        self.release, self.plane = release, release.plane
        self.pods = ServerPods(release, self._source_of)
        self._source = source
        self._on_node = {}
        self._bin, self._docker_log = self.plane.folder / "bin", self.plane.folder / "docker.log"
        self._bin.mkdir()
        self._docker_log.touch()
        self._add_program("docker", f'echo "$@" >> {shlex.quote(str(self._docker_log))}')
        self._add_program("gpuwarden", f'exec {shlex.join(command_in(REPOSITORY))} "$@"')

    def install_released(self, tag="", **values):
        self._on_node[f"{IMAGES}:{tag or '0.1.0'}"] = self._source
        values |= {"image": {"repository": IMAGES, "tag": tag}, "nodeSelector": NODE_LABELS}
        self.release.apply(chart=self._source / "charts" / "gpuwarden", **values)
        self.wait_until_served_by(self._source)

    def upgrade(self):
        """Follows the manual, and returns once only the working tree's servers run."""
        (steps,) = documented("docs/tasks/upgrade.md", "Upgrade")
        self.follow(steps)
        self.wait_until_served_by(REPOSITORY)

    def follow(self, script, checkout=REPOSITORY, **variables):
        """Runs the script in that folder, and returns what it prints. Every command must succeed."""
        variables |= {
            "PATH": os.pathsep.join(map(str, (self._bin, programs(), os.environ["PATH"]))),
            "KUBECONFIG": str(self.plane.kubeconfig),
            "KUBECACHEDIR": str(self.plane.folder / "cache"),
            "REPOSITORY": IMAGES,
        }
        return _output("sh", "-euc", script, cwd=checkout, env=os.environ | variables)

    def wait_until_served_by(self, source):
        eventually(lambda: {replica.command for replica in self.pods.running} == {command_in(source)}, timeout=90)
        eventually(self.leader, timeout=90)
        wait_until_called(self.plane)

    def leader(self):
        leaders = (replica for replica in self.pods.running if "\ngpuwarden_leader 1" in replica.get("/metrics"))
        return next(leaders, None)

    def run_released(self, *args):
        """Returns what the released command line prints."""
        return _output(*command_in(self._source), *args, statuses=(0, 1))

    def run_current(self, *args):
        return _output(*command_in(REPOSITORY), *args, statuses=(0, 1))

    @contextmanager
    def refusing(self, manifest):
        """Keeps trying to create the object meanwhile, and fails if it is ever admitted."""
        admitted, done = [], threading.Event()

        def keep_trying():
            while not done.wait(0.1):
                with suppress(RequestFailed):
                    admitted.append(self.plane.create(manifest, dry_run=True))

        thread = threading.Thread(target=keep_trying)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        assert not admitted, f"it was admitted {len(admitted)} times"

    def _source_of(self, image):
        if f"push {image}" in self._docker_log.read_text().splitlines():
            self._on_node.setdefault(image, REPOSITORY)
        return self._on_node.get(image)

    def _add_program(self, name, line):
        (self._bin / name).write_text(f"#!/bin/sh\n{line}\n")
        (self._bin / name).chmod(0o755)


@contextmanager
def upgradable(source):
    """An Installation on an empty control plane of its own. `source` comes from the fixture `source_of`."""
    with cluster() as release:
        installation = Installation(release, source)
        with installation.pods:
            yield installation
            for replica in installation.pods.replicas:
                log = replica.log.read_text()
                assert "Traceback" not in log, f"{replica.command}: {log[log.find('Traceback') :][:3000]}"


def _output(*command, statuses=(0,), **options):
    result = subprocess.run(list(map(os.fspath, command)), capture_output=True, text=True, timeout=180, **options)
    assert result.returncode in statuses, result.stdout + result.stderr
    # 1 is a verdict, but also the status of a crash, which prints nothing here.
    assert result.stdout, result.stderr
    return result.stdout
