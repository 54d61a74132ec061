"""A workload kind is one row, however many pod templates it has."""

import pytest

from tests.support.builders import pod, policy
from tests.support.offline import check
from webhook.adapters.adapter import Adapter, WorkloadKind
from webhook.adapters.table import WORKLOAD_KINDS, pod_templates
from webhook.cluster import known_kinds
from webhook.manifests.redaction import redacted
from webhook.model.errors import FieldError, dotted


@pytest.fixture(autouse=True)
def trainer_kind(monkeypatch):
    row = WorkloadKind("example.com/v1", "trainers", ("spec.head", "spec.workers.*.template", "spec.roles.*.template"))
    monkeypatch.setitem(WORKLOAD_KINDS, "Trainer", row)
    monkeypatch.setitem(known_kinds._NAMES, ("example.com", "Trainer"), "Trainer")


def trainer(**spec):
    return {"apiVersion": "example.com/v1", "kind": "Trainer", "metadata": {"name": "t"}, "spec": spec}


def asking(gpus):
    return {"template": {"spec": pod(gpus=gpus)["spec"]}}


def test_every_template_is_checked_and_survives_a_snapshot():
    workload = trainer(workers=[asking(1), {"replicas": 0}, asking(3)], roles={"chief": asking(4)}, token="secret")
    for manifest in (workload, redacted(workload)):
        violations = check([policy("DeviceLimit", maxPerPod=2)], manifest).decision.violations
        paths = [dotted(finding.path[:4]) for finding in violations]
        assert paths == ["spec.workers[2].template", "spec.roles.chief.template"]
    assert "token" not in redacted(workload)["spec"]


def test_a_template_of_the_wrong_shape_is_named():
    with pytest.raises(FieldError, match=r"spec\.workers\[0\]\.template: "):
        pod_templates("Trainer", trainer(workers=[{"template": "x"}]))


@pytest.mark.parametrize("row", WORKLOAD_KINDS.values(), ids=WORKLOAD_KINDS)
def test_a_kind_with_a_suspend_field_is_watched_and_says_when_it_is_suspended(row):
    can_suspend = row.is_watched and row.adapter.is_suspended is not Adapter.is_suspended
    assert can_suspend or not row.adapter.suspend_field
