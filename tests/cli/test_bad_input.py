"""Any field of any input, given a value of the wrong shape, gives a verdict or an error, and never a traceback."""

import copy
import json
import random
from pathlib import Path

import pytest
import yaml

from tests.support.builders import pod, workload
from tests.support.offline import gpuwarden, write

EXAMPLES = Path(__file__).parents[2] / "policies"
ODD_VALUES = (
    None,
    0,
    -1,
    1.5,
    True,
    "",
    "text",
    "1e999",
    10**30,
    [],
    [None],
    ["text"],
    [{}],
    {},
    {"a": None},
    {"a": []},
)
ROUNDS = 80


def places(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in list(children)[:6]:
        yield value, key
        yield from places(child)


def load(*patterns):
    paths = [path for pattern in patterns for path in sorted(EXAMPLES.glob(pattern))]
    return [each for path in paths for each in yaml.safe_load_all(path.read_bytes())]


@pytest.mark.parametrize("victim", ["policies", "cluster", "workloads"])
def test_no_traceback(tmp_path, victim):
    inputs = {
        "policies": load("*.yaml"),
        "cluster": load("demo/cluster.yaml"),
        "workloads": load("demo/workloads.yaml"),
    }
    policies, cluster, workloads = (tmp_path / f"{name}.json" for name in inputs)
    commands = [
        ("check", "-p", policies, workloads),
        ("check", "-o", "sarif", "-p", policies, workloads),
        ("check", "-o", "junit", "-p", policies, workloads),
        ("fit", workloads),
        ("audit", "-p", policies),
        ("status", "-p", policies),
    ]
    chance = random.Random(victim)
    for _ in range(ROUNDS):
        mangled = copy.deepcopy(inputs[victim])
        parent, key = chance.choice(list(places(chance.choice(mangled))))
        parent[key] = chance.choice(ODD_VALUES)
        for name, objects in (inputs | {victim: mangled}).items():
            (tmp_path / f"{name}.json").write_text(json.dumps(objects))
        run = gpuwarden(*chance.choice(commands[:4] if victim == "workloads" else commands), "-c", cluster)
        assert run.exit_code in (0, 1) or run.stderr.startswith(f"error: {tmp_path}"), (key, parent[key])


@pytest.mark.parametrize("command", ["check", "fit"])
@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("Job", "parallelism", "many"),
        ("Job", "completions", -1),
        ("Job", "suspend", "maybe"),
        ("Deployment", "replicas", 1.5),
    ],
)
def test_a_workloads_own_fields_are_read_too(tmp_path, command, kind, field, value):
    given = ("-p", EXAMPLES / "one-intel-gpu.yaml") if command == "check" else ("-c", EXAMPLES / "demo/cluster.yaml")
    result = gpuwarden(command, *given, write(tmp_path / "app.yaml", workload(kind, pod(gpus=1), **{field: value})))
    assert result.exit_code == 2
    assert "app.yaml:" in result.output
    assert f"spec.{field}" in result.output
    unset = write(tmp_path / "app.yaml", workload(kind, pod(gpus=1), **{field: None}))
    assert gpuwarden(command, *given, unset).exit_code != 2
