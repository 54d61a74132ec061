"""The package as a user installs it, away from the checkout."""

import ast
import configparser
import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml

from tests.support import warden
from tests.support.builders import node, pod, policy
from tests.support.offline import review, write
from webhook.kinds.table import POLICY_KINDS

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")
# The condition needs the CEL grammar, which is not a Python file.
CAP = policy("DeviceLimit", maxPerPod=1, match={"condition": "object.?spec.hasValue()"})


def run(*command, cwd, status=0):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=180)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What the Dockerfile gets to see, and git would take of it."""
    folder = tmp_path_factory.mktemp("repository")
    for name in (".gitignore", *re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for step in (("init",), ("add", "."), ("commit", "-m", "Release")):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(params=["wheel", "git"])
def command(request, repository, tmp_path, monkeypatch):
    """The script of a new environment, which borrows this one's libraries but not its gpuwarden."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        run(*PIP, "wheel", *OFFLINE, repository, cwd=tmp_path)
        (source,) = tmp_path.glob("gpuwarden-*.whl")
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    (site,) = home.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(home / "bin/python", "-m", "pip", "install", "--ignore-installed", *OFFLINE, source, cwd=tmp_path)
    shipped, written = (
        {path.relative_to(root) for path in root.glob("webhook/**/*.*") if "__pycache__" not in path.parts}
        for root in (site, repository)
    )
    assert shipped == written
    assert run(home / "bin/python", "-c", "import webhook; print(webhook.__file__)", cwd=tmp_path).startswith(str(site))
    return home / "bin/gpuwarden"


def test_check_manifests_and_serve_work(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policies, greedy = write(tmp_path / "cap.yaml", CAP), pod(gpus=2)
    checked = run(
        command, "check", "-p", policies, "-o", "json", write(tmp_path / "pod.yaml", greedy), cwd=".", status=1
    )
    assert [each["code"] for each in json.loads(checked)[0]["violations"]] == ["pod-cap"]

    printed = yaml.load_all(run(command, "manifests", "--url", "https://127.0.0.1:8443", cwd="."), yaml.CSafeLoader)
    assert [each["kind"] for each in printed].count("CustomResourceDefinition") == len(POLICY_KINDS)

    plugin = command.with_name("kubectl-gpuwarden")
    assert run(plugin, "check", "--help", cwd=".").startswith("Usage: kubectl gpuwarden check [OPTIONS] FILES...")

    monkeypatch.setattr(warden, "COMMAND", (command,))
    with warden.Warden(tmp_path, "-p", policies, "-c", write(tmp_path / "cluster.yaml", node())) as server:
        assert "[pod-cap]" in server.post("/validate", review(greedy))["status"]["message"]


def test_every_library_that_it_imports_is_declared():
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    declared = set(map(canonical, setup["options"]["install_requires"].strip().splitlines()))
    imported = {
        name.partition(".")[0]
        for path in ROOT.glob("webhook/**/*.py")
        for each in ast.walk(ast.parse(path.read_text()))
        if isinstance(each, ast.Import | ast.ImportFrom)
        for name in ([each.module] if isinstance(each, ast.ImportFrom) else [alias.name for alias in each.names])
    }
    providers = packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"webhook", "pydantic_core"}  # pydantic pins its core.
    assert "aiohttp" in libraries
    assert {name for name in libraries if declared.isdisjoint(map(canonical, providers.get(name, ())))} == set()
