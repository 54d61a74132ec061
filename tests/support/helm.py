"""The chart, through the real helm."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support.control_plane import VERSION, programs

CHART = Path(__file__).parents[2] / "charts" / "gpuwarden"
NAMESPACE = "gpuwarden"
UNSCHEDULABLE = {"nodeSelector": {"example.com/no-such-node": "true"}}
"""Values with which no node gets the Deployment's pods."""


def helm(*args, values=None, check=True):
    command = [programs() / "helm", *args, *(() if values is None else ("--values", "-"))]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=180)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def template(*flags, namespace=NAMESPACE, check=True, **values):
    flags = ("--namespace", namespace, "--kube-version", VERSION, *flags)
    return helm("template", "gpuwarden", CHART, *flags, values=values, check=check)


def render(*flags, **values):
    return list(filter(None, yaml.load_all(template(*flags, **values).stdout, yaml.CSafeLoader)))
