"""Lists and watches against a real API server."""

import asyncio

from tests.support.api import config_map, pod
from tests.support.control_plane import running, until
from webhook.cluster.state import ClusterState
from webhook.kube.client import connect
from webhook.kube.reflector import Reflector
from webhook.model.errors import InputError


class Store:
    def __init__(self):
        self.objects = {}
        self.applied = []

    def apply(self, obj):
        metadata = obj["metadata"]
        if metadata["name"] == "bad":
            raise InputError("not understood")
        self.applied.append(metadata["name"])
        self.objects["/".join(filter(None, (metadata.get("namespace"), metadata["name"])))] = obj

    def remove(self, kind, key):
        self.objects.pop(key, None)

    def keys(self, kind):
        return self.objects.keys()

    def version(self, kind, key):
        return self.objects[key]["metadata"]["resourceVersion"] if key in self.objects else None

    def names(self):
        return {obj["metadata"]["name"] for obj in self.objects.values()}


async def test_follows_changes_of_any_size_past_a_bad_object(plane, api, namespace):
    huge = ["<" * 1_000_000]  # Six times as long once the API server has escaped it.
    plane.create(pod(namespace, "listed", args=huge))
    store = Store()
    reflector = Reflector(api, "Pod", store, namespace=namespace)
    async with running(reflector.run()):
        await until(reflector.synced.is_set)
        assert store.objects[f"{namespace}/listed"]["kind"] == "Pod"
        plane.create(pod(namespace, "bad"))
        plane.create(pod(namespace, "watched", args=huge))
        last = plane.delete("Pod", "listed", namespace)
        await until(lambda: store.names() == {"watched"})
        assert store.objects[f"{namespace}/watched"]["spec"]["containers"][0]["args"] == huge
        assert reflector.resource_version == last["metadata"]["resourceVersion"]
        assert reflector.age() == 0


async def test_notices_a_dead_connection_and_relists_in_place(plane, remote, namespace, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr("webhook.kube.reflector.WATCH_SECONDS", (2, 2))
    monkeypatch.setattr("webhook.kube.client.WATCH_GRACE_SECONDS", 1)
    api, cable = remote
    for name in ("same", "changed", "deleted"):
        plane.create(config_map(namespace, name))
    store = Store()
    reflector = Reflector(api, "ConfigMap", store, namespace=namespace)
    async with running(reflector.run()):
        await until(lambda: reflector.age() == 0)
        cable.cut = True
        plane.patch("ConfigMap", "changed", namespace, {"data": {"a": "b"}})
        plane.delete("ConfigMap", "deleted", namespace)
        plane.create(config_map(namespace, "new"))
        plane.compact()
        assert await until(reflector.age) >= 3
        store.applied.clear()
        cable.mend()
        await until(lambda: store.names() == {"same", "changed", "new"} and reflector.age() == 0)
    assert store.applied == ["changed", "new"]
    assert "410" in caplog.text


async def test_starts_over_when_a_list_expires(plane, api, namespace, caplog):
    caplog.set_level("INFO")
    names = [f"map-{index:02}" for index in range(50)]
    for name in names:
        plane.create(config_map(namespace, name))

    class Slow(Store):
        def apply(self, obj):
            if not self.applied:
                plane.delete("ConfigMap", names[0], namespace)
                plane.compact()
            super().apply(obj)

    store = Slow()
    reflector = Reflector(api, "ConfigMap", store, namespace=namespace)
    async with running(reflector.run()):
        await until(reflector.synced.is_set)
    assert (store.applied, store.names()) == (names, set(names[1:]))
    assert "continue parameter is too old" in caplog.text


async def test_a_kind_is_empty_while_it_is_not_served(plane, api, monkeypatch):
    monkeypatch.setattr("webhook.kube.reflector.UNSERVED_RETRY_SECONDS", 0.1)
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "gpuwarden.dev",
        "scope": "Cluster",
        "names": {"kind": "FairShare", "plural": "fairshares"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    store = Store()
    reflector = Reflector(api, "FairShare", store)
    async with running(reflector.run()):
        await until(reflector.synced.is_set)
        plane.create(
            {"kind": "CustomResourceDefinition", "metadata": {"name": "fairshares.gpuwarden.dev"}, "spec": spec}
        )
        await until(lambda: reflector.resource_version)
        await api.create({"apiVersion": "gpuwarden.dev/v1", "kind": "FairShare", "metadata": {"name": "a"}})
        await until(lambda: "a" in store.objects)
        plane.delete("CustomResourceDefinition", "fairshares.gpuwarden.dev")
        await until(lambda: not store.objects and not reflector.resource_version)


async def test_a_forbidden_kind_is_not_synced(plane, namespace, caplog):
    plane.create({"kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": "nobody"}})
    async with connect(str(plane.kubeconfig_for(namespace, "nobody"))) as api:
        reflector = Reflector(api, "Node", Store())
        async with running(reflector.run()):
            await until(lambda: "grant list and watch" in caplog.text)
    assert not reflector.synced.is_set()


async def test_an_optional_kind_that_is_forbidden_or_not_served_is_empty(plane, api, namespace):
    plane.create({"kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": "nobody"}})
    async with connect(str(plane.kubeconfig_for(namespace, "nobody"))) as forbidden:
        for client in (api, forbidden):
            reflector = Reflector(client, "PodGroup", Store())
            async with running(reflector.run()):
                await until(lambda reflector=reflector: reflector.synced.is_set() and reflector.age() == 0)


async def test_no_claim_is_missing_to_a_role_that_may_not_list_them(plane, api, namespace):
    plane.create({"kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": "nobody"}})
    cluster = ClusterState()
    async with connect(str(plane.kubeconfig_for(namespace, "nobody"))) as forbidden:
        for client, is_listed in ((api, True), (forbidden, False)):
            reflector = Reflector(client, "PersistentVolumeClaim", cluster)
            async with running(reflector.run()):
                await until(reflector.synced.is_set)
            assert cluster.lists("PersistentVolumeClaim") == is_listed


async def test_recovers_after_the_api_server_restarts(plane, api, namespace):
    store = Store()
    reflector = Reflector(api, "Pod", store, namespace=namespace)
    plane.create(pod(namespace, "before"))
    async with running(reflector.run()):
        await until(lambda: reflector.age() == 0)
        plane.stop_api_server()
        await until(lambda: reflector.age() > 0.2)
        await asyncio.to_thread(plane.start_api_server)
        plane.delete("Pod", "before", namespace)
        plane.create(pod(namespace, "after"))
        await until(lambda: store.names() == {"after"} and reflector.age() == 0)
