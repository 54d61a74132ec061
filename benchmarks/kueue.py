"""Runs a Kueue that the user provides against a control plane, with one listener, on loopback."""

import json
import os
import shutil
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from benchmarks.bench import Bench, PeerMissing, Server
from tests.support.builders import namespace
from tests.support.control_plane import ControlPlane, ProgramsMissing, free_port
from webhook.model.decoding import Json

NAMESPACE = "kueue-system"

_CERTS = "etc/kueue/metrics/certs"
"""Kueue reads a certificate from this fixed path, so it gets a root folder to itself."""
_SETTINGS, _WEBHOOKS, _CRDS = "manager/controller_manager_config.yaml", "webhook/manifests.yaml", "crd/bases"


def program_and_manifests() -> tuple[Path, Path]:
    """Return the paths that KUEUE and KUEUE_CONFIG name, or raise if they cannot be used."""
    if not (os.environ.get("KUEUE") and os.environ.get("KUEUE_CONFIG")):
        raise PeerMissing(
            "there is no Kueue to compare with: set KUEUE to its statically linked program,"
            " and KUEUE_CONFIG to the folder config/components of its source"
        )
    program, manifests = Path(os.environ["KUEUE"]), Path(os.environ["KUEUE_CONFIG"])
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise ProgramsMissing(f"KUEUE={program} is not a program")
    if missing := [name for name in (_SETTINGS, _WEBHOOKS, _CRDS) if not (manifests / name).exists()]:
        raise ProgramsMissing(f"KUEUE_CONFIG={manifests} lacks {', '.join(missing)}")
    return program, manifests


@contextmanager
def running(bench: Bench, plane: ControlPlane) -> Iterator[Server]:
    """Install Kueue's CRDs and webhooks, and run it until the block ends."""
    (program, manifests), port = program_and_manifests(), free_port()
    webhooks = _webhook_configurations(manifests, port, (bench.certs / "ca.crt").read_bytes())
    for obj in (namespace(NAMESPACE), *_definitions(manifests), *webhooks):
        plane.create(obj)
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        root = Path(folder)
        shutil.copytree(bench.certs, root / _CERTS)
        shutil.copy(program, root / "kueue")
        (root / "kubeconfig").write_text(plane.kubectl("config", "view", "--flatten").stdout)
        (root / "config").write_text(json.dumps(_settings(manifests, port)))
        confine = ("unshare", f"--root={root}", *(["--map-root-user"] if os.geteuid() else []))
        flags = "--config=/config", "--kubeconfig=/kubeconfig", "--zap-log-level=2"
        with bench.running("kueue", port, *confine, "/kueue", *flags) as server:
            yield server


def _settings(manifests: Path, port: int) -> Json:
    """Return Kueue's shipped configuration with fair sharing on, a high rate limit, and no listener but the webhook."""
    return yaml.safe_load((manifests / _SETTINGS).read_text()) | {
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": f"/{_CERTS}"},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "0"},
        "pprofBindAddress": "0",
        "featureGates": {"VisibilityOnDemand": False},
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": True, "resourceNamespace": NAMESPACE},
        "clientConnection": {"qps": 1000, "burst": 2000},
        "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]},
    }


def _definitions(manifests: Path) -> Iterator[Json]:
    """Yield each CRD with only its stored version, which spares Kueue its conversion webhook."""
    for path in sorted((manifests / _CRDS).glob("*.yaml")):
        definition = yaml.load(path.read_text(), yaml.CSafeLoader)
        definition["spec"]["versions"] = [version for version in definition["spec"]["versions"] if version["storage"]]
        yield definition


def _webhook_configurations(manifests: Path, port: int, authority: bytes) -> Iterator[Json]:
    for configuration in yaml.safe_load_all((manifests / _WEBHOOKS).read_text()):
        for webhook in configuration["webhooks"]:
            url = f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}"
            webhook["clientConfig"] = {"url": url, "caBundle": b64encode(authority).decode()}
        yield configuration
