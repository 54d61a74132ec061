"""Gives up the fields that gpuwarden has written, or a server-side apply of their author's manifest would conflict."""

from webhook.kube.client import FIELD_MANAGER, Api


async def disown(api: Api, kind: str, name: str, namespace: str) -> None:
    latest = await api.get(kind, name, namespace)
    for position, entry in enumerate(latest["metadata"].get("managedFields", ()) if latest else ()):
        if entry.get("manager") == FIELD_MANAGER and not entry.get("subresource"):
            path = f"/metadata/managedFields/{position}"
            patch = [{"op": "test", "path": path, "value": entry}, {"op": "remove", "path": path}]
            await api.patch(kind, name, namespace, patch, "json")
