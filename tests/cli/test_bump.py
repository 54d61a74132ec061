"""Which object `gpuwarden bump` annotates."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.support.builders import pod, workload
from webhook.cli.bump import _targets
from webhook.model.errors import InputError
from webhook.workloads.names import WorkloadName

OWNERS = {
    "a JobSet is bumped for its child": ("jobset.x-k8s.io/v1alpha2", "JobSet", ("JobSet", "parent")),
    "a batch Job is too": ("batch/v1", "Job", ("Job", "parent")),
    "a Volcano Job is not the batch Job of its name": ("batch.volcano.sh/v1alpha1", "Job", ("VolcanoJob", "parent")),
    "another project's Job is not followed": ("example.com/v1", "Job", ("Job", "child")),
    "a CronJob is not followed": ("batch/v1", "CronJob", ("Job", "child")),
}


@pytest.mark.parametrize(("api_version", "kind", "target"), OWNERS.values(), ids=OWNERS)
def test_an_owner_is_known_by_its_group_and_kind(api_version, kind, target):
    owner = {"apiVersion": api_version, "kind": kind, "name": "parent", "uid": "1", "controller": True}

    async def get(kind, name, namespace):
        return {"metadata": {"name": name, "ownerReferences": [owner] if name == "child" else []}}

    assert asyncio.run(_targets(SimpleNamespace(get=get), WorkloadName("Job", "child", "team"))) == [target]


@pytest.mark.parametrize(
    "stored",
    [
        pod() | {"status": {"phase": "Succeeded"}},
        workload("Job", pod()) | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
    ],
    ids=["Pod", "Job"],
)
def test_what_has_finished_is_not_bumped(stored):
    async def get(kind, name, namespace):
        return stored

    with pytest.raises(InputError, match="has finished"):
        asyncio.run(_targets(SimpleNamespace(get=get), WorkloadName(stored["kind"], "done", "team")))
