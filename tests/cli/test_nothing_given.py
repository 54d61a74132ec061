"""A path that gives nothing is named on standard error. Having no policy at all to judge by is bad input."""

import asyncio
import logging
from pathlib import Path

import pytest

from tests.support.builders import node, pod, policy
from tests.support.offline import gpuwarden, write
from webhook.cache.policy_sources import PolicyFiles


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("cap"), policy("DeviceLimit", maxPerPod=1))
    write(Path("pod"), pod(gpus=1, annotations={"gpuwarden.dev/expect": "allowed"}))
    write(Path("node"), node(gpus=1))
    Path("empty").write_text("# nothing yet\n---\n")
    Path("list").write_text('{"apiVersion": "v1", "kind": "List", "items": []}')
    Path("folder").mkdir()
    write(Path("folder/cap.yaml.txt"), policy("DeviceLimit", maxPerPod=0))


SAID = {
    "check -p empty pod": (2, "no policies in empty"),
    "check -p folder pod": (2, "no policies in folder"),
    "check -p list -p empty -o json pod": (2, "there is no policy to judge by"),
    "check -p - pod": (2, "no policies in <stdin>"),
    "check -p empty -c node -c cap pod": (2, "no policies in empty"),
    "check -p cap -p node pod": (0, "no policies in node"),
    "check -p cap -o sarif list": (0, "no objects in list"),
    "check -p cap -o junit pod empty": (0, "no objects in empty"),
    "check -p cap -": (0, "no objects in <stdin>"),
    "check -p cap -c empty pod": (0, "no objects in empty"),
    "check -c node pod": (2, "no policies in node"),
    "check pod": (2, "--policies"),
    "test -p empty pod": (2, "no policies in empty"),
    "test -p cap pod folder": (0, "no objects in folder"),
    "fit -c node -o json empty": (0, "no objects in empty"),
    "fit -c node -o json cap": (0, "no pod or workload in cap"),
    "fit -c node -c list pod": (0, "no objects in list"),
    "audit -p empty -c node": (2, "no policies in empty"),
    "audit -c node": (0, "no policies in node"),
    "audit -p cap -c empty": (0, "no objects in empty"),
    "status -p empty -c node": (2, "no policies in empty"),
    "status -o json -c node": (0, "no policies in node"),
    "status -p cap -c list": (0, "no objects in list"),
    "plan -p empty -c node -c cap": (2, "there is no policy to judge by"),
    "plan -p empty --prune -c node -c cap": (0, "no policies in empty"),
    "usage --since 1d -c empty": (0, "no objects in empty"),
}


@pytest.mark.parametrize("command", SAID)
def test_it_is_said(command):
    run, (status, text) = gpuwarden(*command.split(), stdin=""), SAID[command]
    assert (run.exit_code, text in run.stderr, text in run.stdout) == (status, True, False)


@pytest.mark.parametrize("command", ["check -p cap pod", "check -c node -c cap pod", "audit -p cap -c node"])
def test_otherwise_nothing_is(command):
    run = gpuwarden(*command.split())
    assert (run.exit_code, run.stderr) == (0, "")


async def test_the_server_logs_it_when_its_file_is_emptied(caplog):
    source, changed = PolicyFiles(["cap"]), asyncio.Event()
    source.on_change = changed.set
    write(Path("cap"))
    watching = asyncio.create_task(source.run())
    await changed.wait()
    watching.cancel()
    assert ("webhook.manifests.loading", logging.WARNING, "no policies in cap") in caplog.record_tuples
