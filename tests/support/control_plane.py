"""A real Kubernetes control plane on loopback: etcd, API server, scheduler and controllers. Kubelets are optional."""

import asyncio
import fcntl
import http.client
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path
from urllib.parse import urlencode

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

VERSION = "1.34.3"
PACKAGES = (f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd", "kubernetes-helm")
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubelet", "kubectl", "helm")
GATES = "DRAPartitionableDevices=true,DRADeviceTaints=true,DRAConsumableCapacity=true,DRAExtendedResource=true"
PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


class ProgramsMissing(Exception):
    pass


class RequestFailed(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


def programs():
    """The folder of the Kubernetes programs, which are installed on first use."""
    if named := os.environ.get("KUBE_BIN"):
        if missing := _missing(Path(named)):
            raise ProgramsMissing(f"KUBE_BIN={named} lacks {', '.join(missing)}")
        return Path(named).absolute()
    prefix = Path.home() / ".cache" / "gpuwarden" / f"kube-{VERSION}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _missing(prefix / "bin"):
            _install(prefix)
    return prefix / "bin"


def _missing(folder):
    return [name for name in PROGRAMS if not (folder / name).exists()]


def _install(prefix):
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if not installer:
        raise ProgramsMissing(f"install micromamba, or set KUBE_BIN to a folder with {', '.join(PROGRAMS)}")
    shutil.rmtree(prefix, ignore_errors=True)
    command = [installer, "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", *PACKAGES]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise ProgramsMissing(f"{installer} could not install them (or set KUBE_BIN): {result.stderr[-500:]}")


_ports_given = set()


def free_port():
    """Returns a port to listen on. It is left in TIME_WAIT, so that no other process is given it meanwhile."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
            port = listener.getsockname()[1]
            listener.accept()[0].close()
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def eventually(fn, timeout=30, interval=0.05):
    """The first truthy result of `fn`. Failed assertions, requests, connections and lookups count as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        cause, cpu_before = None, time.thread_time()
        try:
            if last := fn():
                return last
        except (AssertionError, RequestFailed, OSError, KeyError) as error:
            last = cause = error
        if time.monotonic() > deadline:
            raise AssertionError(f"still {last!r} after {timeout} s") from cause
        # A costly condition must leave the processor to those that it waits for.
        time.sleep(max(interval, 3 * (time.thread_time() - cpu_before)))


async def until(fn, seconds=30):
    """As `eventually`, for a test whose event loop must keep running."""
    deadline = time.monotonic() + seconds
    while not (last := fn()):
        assert time.monotonic() < deadline, f"still {last!r} after {seconds} s"
        await asyncio.sleep(0.02)
    return last


@asynccontextmanager
async def running(*coroutines):
    """Run the coroutines in the background, and fail if one of them does."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        for result in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(result, Exception):
                raise result


class Client:
    """An administrator's REST client, with one connection per thread."""

    def __init__(self, port, ca_file, token):
        self.port = port
        self.ca_file = ca_file
        self._token = token
        self._connections = {}
        self._kinds = {}

    def request(self, method, path, body=None, content_type="application/json", **query):
        thread = threading.get_ident()
        if thread not in self._connections:
            context = ssl.create_default_context(cafile=self.ca_file)
            self._connections[thread] = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=context)
        connection = self._connections[thread]
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        query = urlencode({name: value for name, value in query.items() if value})
        is_raw = isinstance(body, bytes)
        payload = body if body is None or is_raw else json.dumps(body).encode()
        for may_be_stale in (connection.sock is not None, False):
            try:
                connection.request(method, f"{path}?{query}", payload, headers)
                response = connection.getresponse()
                content = response.read()
                break
            except OSError as error:
                connection.close()
                if not may_be_stale or isinstance(error, TimeoutError):
                    raise
        if is_raw and response.status < 400:
            return content
        is_json = response.getheader("Content-Type", "").startswith("application/json")
        answer = json.loads(content) if is_json else content.decode()
        if response.status >= 400:
            raise RequestFailed(response.status, answer.get("message") if is_json else answer)
        return answer

    def create(self, obj, dry_run=False):
        return self.request("POST", self._path_of(obj), obj, dryRun=dry_run and "All")

    def replace(self, obj, subresource=None):
        return self.request("PUT", self._path_of(obj, obj["metadata"]["name"], subresource), obj)

    def apply(self, obj):
        path = self._path_of(obj, obj["metadata"]["name"])
        return self.request("PATCH", path, obj, PATCH_TYPES["apply"], fieldManager="tests", force="true")

    def get(self, kind, name, namespace=None):
        """The object, or None."""
        path = self._path(kind, namespace or "default", name)
        try:
            return self.request("GET", path)
        except RequestFailed as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, **query):
        listing = self.request("GET", self._path(kind, namespace), **query)
        return [{"apiVersion": listing["apiVersion"], "kind": kind} | item for item in listing["items"]]

    def patch(self, kind, name, namespace, body, type="merge", subresource=None):
        return self.request(
            "PATCH", self._path(kind, namespace or "default", name, subresource), body, PATCH_TYPES[type]
        )

    def delete(self, kind, name, namespace=None):
        # No kubelet would confirm that a pod has stopped.
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        return self.request("DELETE", self._path(kind, namespace or "default", name), options)

    def disconnect(self):
        while self._connections:
            self._connections.popitem()[1].close()

    def _path_of(self, obj, name=None, subresource=None):
        namespace = obj["metadata"].get("namespace", "default")
        return self._path(obj["kind"], namespace, name, subresource, obj.get("apiVersion"))

    def _path(self, kind, namespace, name=None, subresource=None, api_version=None):
        if kind not in self._kinds:
            self._discover()
        if kind not in self._kinds:
            raise RequestFailed(404, f"the API server does not serve {kind}")
        preferred, resource = self._kinds[kind]
        scope = ("namespaces", namespace) if namespace and resource["namespaced"] else ()
        return "/".join(filter(None, (_root(api_version or preferred), *scope, resource["name"], name, subresource)))

    def _discover(self):
        groups = self.request("GET", "/apis")["groups"]
        for version in ("v1", *(version["groupVersion"] for group in groups for version in group["versions"])):
            for resource in self.request("GET", _root(version))["resources"]:
                if "/" not in resource["name"]:
                    self._kinds.setdefault(resource["kind"], (version, resource))


def _root(api_version):
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


class ControlPlane(Client):
    def __init__(self, scheduler=True, controllers=True, gates=GATES, api_server_flags=()):
        self.bin = programs()
        self._scheduler = scheduler
        self._controllers = controllers
        self._gates = gates
        self._api_server_flags = api_server_flags
        self._processes = {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="control-plane-"))
        # etcd 3.4 cannot turn fsync off, but in memory it costs nothing.
        roomy = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2 << 30
        self._data = Path(tempfile.mkdtemp(prefix="etcd-", dir="/dev/shm" if roomy else self.folder))
        super().__init__(free_port(), self.folder / "pki" / "apiserver.crt", secrets.token_hex(16))
        self.url = f"https://127.0.0.1:{self.port}"
        try:
            self._start_all()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.disconnect()
        for name in reversed([*self._processes]):
            self._stop(name)
        shutil.rmtree(self._data)
        shutil.rmtree(self.folder)

    def kubectl(self, *args, input=None, check=True):
        """Run kubectl. `input` is text, an object or a list of objects."""
        if input is not None and not isinstance(input, str):
            input = "\n".join(map(json.dumps, [input] if isinstance(input, dict) else input))
        command = [self.bin / "kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache", *args]
        result = subprocess.run(command, input=input or "", capture_output=True, text=True, timeout=120)
        if check and result.returncode:
            raise AssertionError(f"kubectl {' '.join(map(str, args))}: {result.stderr}")
        return result

    def history(self, kind, namespace, since):
        """Every watch event after the resourceVersion `since`, which must be from the last minute or so."""
        path = f"{self._path(kind, namespace)}?watch=true&resourceVersion={since}&timeoutSeconds=1"
        events = list(map(json.loads, self.kubectl("get", "--raw", path).stdout.splitlines()))
        assert all(event["type"] != "ERROR" for event in events), events[-1]
        return events

    def kubeconfig_for(self, namespace, service_account):
        """Credentials of an existing ServiceAccount."""
        path = self._path("ServiceAccount", namespace, service_account, "token")
        token = self.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
        return self._write_kubeconfig(f"{namespace}.{service_account}", token)

    def pid_of(self, program):
        return self._processes[program].pid

    def stop_api_server(self):
        self._stop("kube-apiserver")

    def start_api_server(self):
        self._start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            f"--cert-dir={self.ca_file.parent}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self.folder / 'accounts.key'}",
            f"--service-account-signing-key-file={self.folder / 'accounts.key'}",
            "--service-account-issuer=https://localhost",
            f"--feature-gates={self._gates}",
            "--runtime-config=" + ",".join(f"resource.k8s.io/{v}=true" for v in ("v1beta1", "v1beta2", "v1alpha3")),
            # Without a kubelet, no token is mounted and no node loses its not-ready taint.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._api_server_flags,
        )
        eventually(self._ready, timeout=180, interval=0.1)

    def start_scheduler(self, *flags):
        self._start_component("kube-scheduler", *flags)

    def stop_scheduler(self):
        self._stop("kube-scheduler")

    def restart_api_server(self):
        self.stop_api_server()
        self.start_api_server()

    def compact(self):
        """Make etcd forget its history, which expires watches and lists that bypass the watch cache."""
        revision = self.create({"kind": "Namespace", "metadata": {"generateName": "compacted-"}})["metadata"]
        with closing(http.client.HTTPConnection(self._etcd.removeprefix("http://"), timeout=60)) as etcd:
            etcd.request("POST", "/v3/kv/compaction", json.dumps({"revision": revision["resourceVersion"]}))
            if (response := etcd.getresponse()).status != 200:
                raise RequestFailed(response.status, response.read().decode())

    def _start_all(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.kubeconfig = self._write_kubeconfig("admin", self._token)
        self._etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            "etcd",
            f"--data-dir={self._data}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
        )
        self.start_api_server()
        if self._scheduler:
            self.start_scheduler()
        if self._controllers:
            controllers = "--controllers=*,-node-lifecycle-controller,-taint-eviction-controller"
            self._start_component("kube-controller-manager", controllers)

    def _start_component(self, name, *flags):
        self._start(
            name,
            f"--kubeconfig={self.kubeconfig}",
            f"--feature-gates={self._gates}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            *flags,
        )

    def _ready(self):
        for name, process in self._processes.items():
            if name in ("etcd", "kube-apiserver") and process.poll() is not None:
                raise RuntimeError(f"{name} exited:\n{(self.folder / f'{name}.log').read_text()[-2000:]}")
        return self.request("GET", "/readyz") and self.request("GET", "/api/v1/namespaces/default")

    def _write_kubeconfig(self, user, token):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [
                {"name": "local", "cluster": {"server": self.url, "certificate-authority": str(self.ca_file)}}
            ],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
        }
        path = self.folder / f"{user}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def _start(self, name, *flags):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [self.bin / name, *flags], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _stop(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()
