"""Runs the pure core and the CLI in the test's own process."""

import json
from datetime import UTC, datetime

import yaml
from click.testing import CliRunner

from webhook.admission.offline import admit, turn_of
from webhook.cli.main import main
from webhook.cluster.state import ClusterState
from webhook.kinds.reading import read_policy
from webhook.policy.policies import Policies
from webhook.rules.context import PolicyContext
from webhook.rules.exemptions import NO_EXEMPTIONS

NOW = datetime(2027, 1, 15, 12, tzinfo=UTC)


def context_of(policies, cluster=(), exempt=NO_EXEMPTIONS):
    return PolicyContext(Policies(map(read_policy, policies)), ClusterState.of(cluster), exempt=exempt)


def check(policies, *objects, cluster=(), now=NOW):
    """The result for the last object. The others are applied with it."""
    context = context_of(policies, cluster)
    results = {id(obj): admit(obj, context, now) for obj in sorted(objects, key=turn_of)}
    return results[id(objects[-1])]


def codes(result):
    return [finding.code for finding in result.decision.violations]


def review(obj, operation="CREATE", old=None, user="alice", groups=(), **fields):
    """An AdmissionReview body."""
    group, _, version = obj["apiVersion"].rpartition("/")
    request = {
        "uid": "review-uid",
        "kind": {"group": group, "version": version, "kind": obj["kind"]},
        "operation": operation,
        "namespace": obj["metadata"].get("namespace"),
        "name": obj["metadata"].get("name"),
        "userInfo": {"username": user, "groups": list(groups)},
        "object": obj,
        "oldObject": old,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request | fields}


def write(path, *objects):
    path.write_text(yaml.safe_dump_all(json.loads(json.dumps(objects))))
    return str(path)


def gpuwarden(*args, stdin=None):
    return CliRunner().invoke(main, list(map(str, args)), input=stdin, catch_exceptions=False)
