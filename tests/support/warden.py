"""gpuwarden as a real process, called by a real API server."""

import json
import shutil
import ssl
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

from tests.support.builders import namespace, policy
from tests.support.control_plane import RequestFailed, eventually, free_port
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.helm import render
from tests.support.offline import gpuwarden
from webhook.kinds.table import POLICY_KINDS

COMMAND = (sys.executable, "-m", "webhook")

_credentials = WeakKeyDictionary()


class Warden:
    """One replica. Those that share `folder` share certificates."""

    def __init__(self, folder, *flags, port=None, command=COMMAND):
        self.command = command
        self.port = port or free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.certs = Path(folder) / "certs"
        self.log = Path(folder) / f"serve-{self.port}.log"
        self.flags = [str(flag) for flag in flags]
        self.process = None

    def start(self):
        command = [*self.command, "serve", "--port", str(self.port), "--cert-dir", str(self.certs), *self.flags]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        eventually(self._is_ready, timeout=90)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    def get(self, path):
        return self._call(path, None)

    def post(self, path, body):
        return json.loads(self._call(path, json.dumps(body).encode()))["response"]

    def trust(self):
        return ssl.create_default_context(cafile=self.certs / "ca.crt")

    def _call(self, path, data):
        tls = self.trust()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
        with opener.open(urllib.request.Request(self.url + path, data), timeout=30) as response:
            return response.read().decode()

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"gpuwarden exited:\n{self.log.read_text()}")
        with suppress(OSError):
            return self.get("/readyz")


@cache
def _chart_permissions():
    return render("--show-only", "templates/rbac.yaml", eviction=True)


def credentials(plane):
    """A kubeconfig of the chart's ServiceAccount, so that a permission which the chart lacks fails the tests."""
    if plane not in _credentials:
        for obj in (namespace(OWN_NAMESPACE), *_chart_permissions()):
            plane.apply(obj)
        _credentials[plane] = plane.kubeconfig_for(OWN_NAMESPACE, "gpuwarden")
    return _credentials[plane]


def replica(plane, folder, *flags, port=None):
    return Warden(folder, "--kubeconfig", credentials(plane), "--lease", "4s", "--drain", "0s", *flags, port=port)


def register(plane, url, certs):
    """Install the CRDs, and point the webhook configurations at `url`."""
    printed = gpuwarden("manifests", "--url", url, "--cert-dir", certs, "-o", "json")
    assert printed.exit_code == 0, printed.output
    for obj in json.loads(printed.stdout)["items"]:
        plane.apply(obj)
    eventually(lambda: [plane.list(kind) for kind in POLICY_KINDS])


def wait_until_called(plane):
    def refuses_a_bad_policy():
        try:
            plane.create(policy("DeviceLimit", "probe", probe=True), dry_run=True)
        except RequestFailed as error:
            return "invalid policy" in error.message

    eventually(refuses_a_bad_policy)


@contextmanager
def installed(plane, *flags):
    """One replica that takes its policies from custom resources."""
    folder = tempfile.mkdtemp()
    try:
        warden = replica(plane, folder, *flags)
        register(plane, warden.url, warden.certs)
        with warden:
            wait_until_called(plane)
            try:
                yield warden
            finally:
                print(warden.log.read_text()[-5000:])
    finally:
        shutil.rmtree(folder)


def enforce(plane, *policies):
    """Apply policies, and wait until the leader has them."""
    for each in policies:
        wait_until_observed(plane, plane.apply(each))


def wait_until_observed(plane, stored):
    meta = stored["metadata"]
    eventually(lambda: plane.get(stored["kind"], meta["name"])["status"]["observedGeneration"] == meta["generation"])
