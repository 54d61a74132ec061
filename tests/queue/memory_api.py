"""Keeps objects in memory and takes the leader's writes, so that a test can fail or cut off any one of them.

It knows only as much of the API server as the queue uses. What the real one does is tested in tests/e2e.
"""

import asyncio
import copy
from collections import defaultdict, deque
from datetime import timedelta
from itertools import count

import jsonpatch

from webhook.cluster.state import KINDS
from webhook.kube.transport import ApiError

MERGE_KEYS = {"schedulingGates": "name", "conditions": "type", "ownerReferences": "uid"}
DELETE_FROM = "$deleteFromPrimitiveList/"


def merged(stored, patch, strategic):
    if not isinstance(patch, dict):
        return patch
    result = dict(stored) if isinstance(stored, dict) else {}
    for field, value in patch.items():
        if field.startswith(DELETE_FROM):
            name = field.removeprefix(DELETE_FROM)
            result[name] = [each for each in result.get(name, ()) if each not in value]
        elif value is None:
            result.pop(field, None)
        elif strategic and (key := MERGE_KEYS.get(field)):
            kept = [each for each in result.get(field) or () if each[key] not in [one[key] for one in value]]
            result[field] = kept + [each for each in value if "$patch" not in each]
        else:
            result[field] = merged(result.get(field), value, strategic)
    return result


def key_of(obj):
    meta = obj["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if meta.get("namespace") else meta["name"]


class MemoryApi:
    def __init__(self, cluster, clock):
        self.cluster, self.clock = cluster, clock
        self.objects = defaultdict(dict)
        """By kind and key."""
        self.events, self.writes = [], []
        self.on_write = lambda verb, kind, key: None
        """May raise an ApiError, which fails the write before it happens."""
        self.after_write = lambda verb, kind, key: None
        """The same once it has happened, as when an answer is lost."""
        self.on_delete = lambda pod: None
        self.lags, self.truth = False, None
        """Whether `cluster` waits for `catch_up`, and another that never does."""
        self._unseen = defaultdict(deque)
        self._serial = count()

    def put(self, obj):
        self.objects[obj["kind"]][key_of(obj)] = obj
        self._tell(obj["kind"], key_of(obj), copy.deepcopy(obj) if self.lags else obj)

    def remove(self, kind, key):
        del self.objects[kind][key]
        self._tell(kind, key, None)

    def catch_up(self, rng=None):
        """Show the cache all that it has missed or, with `rng`, the start of that for each kind."""
        for kind, changes in self._unseen.items():
            for _ in range(rng.randint(0, len(changes)) if rng else len(changes)):
                key, obj = changes.popleft()
                self.cluster.apply(obj) if obj else self.cluster.remove(kind, key)

    def terminate(self, key, grace=None):
        pod = self.objects["Pod"][key]
        grace = pod["spec"].get("terminationGracePeriodSeconds", 30) if grace is None else grace
        if "deletionTimestamp" not in pod["metadata"]:
            self.on_delete(pod)
        elif grace >= pod["metadata"].get("deletionGracePeriodSeconds", 0):
            return
        ends = (self.clock() + timedelta(seconds=grace)).isoformat()
        pod["metadata"] |= {"deletionTimestamp": ends, "deletionGracePeriodSeconds": grace}
        self.put(pod)

    # What the leader calls.

    def with_write_check(self, guard):
        return self

    async def get(self, kind, name, namespace=None):
        await asyncio.sleep(0)
        return copy.deepcopy(self.objects[kind].get(f"{namespace}/{name}" if namespace else name))

    async def create(self, obj):
        if obj["kind"] == "Event":
            self.events.append((key_of({"metadata": obj["involvedObject"]}), obj["reason"], obj["message"]))
            return obj
        obj["metadata"] |= {"uid": f"created-{next(self._serial)}", "creationTimestamp": self.clock().isoformat()}
        if key_of(obj) in self.objects[obj["kind"]]:
            raise ApiError(409, "AlreadyExists", "it exists")
        return await self._write("create", obj["kind"], key_of(obj), lambda: self.put(obj)) or obj

    async def replace(self, obj):
        return await self._write("update", obj["kind"], key_of(obj), lambda: self.put(obj))

    async def patch(self, kind, name, namespace, body, type="merge", subresource=None, dry_run=False):
        def change():
            stored = self._stored(kind, key, None if type == "json" else body["metadata"].get("uid"))
            try:
                new = jsonpatch.apply_patch(stored, body) if type == "json" else merged(stored, body, type != "merge")
            except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException):
                raise ApiError(422, "Invalid", "the server rejected our request") from None
            if new["spec"] != stored["spec"] and "generation" in new["metadata"]:
                new["metadata"]["generation"] += 1
            if not dry_run and new != stored:
                self.put(new)

        key = f"{namespace}/{name}"
        await self._write("dry run" if dry_run else subresource or "patch", kind, key, change)

    async def evict(self, namespace, name, uid, dry_run=False, grace_seconds=None, verb="evict"):
        def change():
            self._stored("Pod", key, uid)
            if not dry_run:
                self.terminate(key, grace_seconds)

        key = f"{namespace}/{name}"
        await self._write("dry run" if dry_run else verb, "Pod", key, change)

    async def delete(self, kind, name, namespace, uid=None, dry_run=False, grace_seconds=None):
        await self.evict(namespace, name, uid, dry_run, grace_seconds, "delete")

    async def _write(self, verb, kind, key, change):
        await asyncio.sleep(0)
        self.on_write(verb, kind, key)
        change()
        self.writes.append((verb, kind, key))
        self.after_write(verb, kind, key)

    def _stored(self, kind, key, uid):
        stored = self.objects[kind].get(key)
        if stored is None or uid not in (None, stored["metadata"].get("uid", "")):
            raise ApiError(404, "NotFound", f"{key} is gone")
        return stored

    def _tell(self, kind, key, obj):
        if kind in KINDS or kind == "ConfigMap":
            self._unseen[kind].append((key, obj))
            if self.truth:
                self.truth.apply(obj) if obj else self.truth.remove(kind, key)
        if not self.lags:
            self.catch_up()
