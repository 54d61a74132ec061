"""Calls to a real API server."""

import pytest

from tests.support.api import config_map, pod
from webhook.adapters.table import OPERATOR_GROUPS
from webhook.kube.resources import RESOURCES
from webhook.kube.transport import ApiError

CUSTOM_GROUPS = ("gpuwarden.dev", "kueue.x-k8s.io", *OPERATOR_GROUPS)


async def test_every_built_in_kind_can_be_listed(api):
    for kind in (kind for kind, resource in RESOURCES.items() if resource.group not in CUSTOM_GROUPS):
        if kind == "PodGroup":  # Newer than this control plane.
            continue
        assert all([obj["kind"] == kind async for obj in api.list(kind)])


async def test_writes(api, namespace):
    await api.create(config_map(namespace, "a"), dry_run=True)
    assert await api.get("ConfigMap", "a", namespace) is None
    created = await api.create(config_map(namespace, "a", one="1"))
    await api.patch("ConfigMap", "a", namespace, {"data": {"two": "2"}})
    await api.patch("ConfigMap", "a", namespace, [{"op": "remove", "path": "/data/one"}], type="json")
    applied = await api.patch("ConfigMap", "a", namespace, config_map(namespace, "a", three="3"), type="apply")
    assert applied["data"] == {"two": "2", "three": "3"}
    assert {entry["manager"] for entry in applied["metadata"]["managedFields"]} == {"gpuwarden"}
    with pytest.raises(ApiError) as stale:
        await api.replace(created)
    assert (stale.value.status, stale.value.reason) == (409, "Conflict")
    assert [await api.delete("ConfigMap", "a", namespace) for _ in range(2)] == [True, False]


async def test_eviction_spares_a_namesake(api, namespace):
    created = await api.create(pod(namespace, "a"))
    await api.patch("Pod", "a", namespace, {"status": {"phase": "Running"}}, subresource="status")
    with pytest.raises(ApiError, match="409"):
        await api.evict(namespace, "a", "another-uid")
    await api.evict(namespace, "a", created["metadata"]["uid"])
    assert await api.get("Pod", "a", namespace) is None
