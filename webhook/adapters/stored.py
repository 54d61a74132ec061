"""The compact record of a workload object: a Job, a JobSet or another kind that the cache watches."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import msgspec

from webhook.adapters.adapter import Adapter, Role
from webhook.adapters.marks import PRIORITY_CLASS_LABEL, QUEUED, Grant, is_paused, read_grant
from webhook.adapters.table import (
    MOST_TEMPLATES,
    WORKLOAD_KINDS,
    adapter_of,
    pod_templates,
    watched_controllers,
)
from webhook.model.budget import Pause, paced
from webhook.model.decoding import Json, Partial, decode, read_time
from webhook.model.errors import FieldError, FieldPath
from webhook.model.kueue import KUEUE_QUEUE_LABEL
from webhook.model.moments import LONGEST_SECONDS
from webhook.model.namespaces.settings import Named
from webhook.model.pods.podspec import PodSpec, RawPodSpec
from webhook.model.resources import Resources

_OWN_ANNOTATIONS = "gpuwarden.dev/"
_NOT_BY_HAND = {"kubectl-client-side-apply", "gpuwarden"}
"""Field managers. The first may be applying a manifest that `kubectl create` sent before."""


class _ManagedFields(Partial):
    manager: str = ""
    fields_v1: Json = msgspec.field(default_factory=dict)

    def has(self, path: Iterable[str]) -> bool:
        fields: object = self.fields_v1
        for step in path:
            fields = fields.get(f"f:{step}") if isinstance(fields, dict) else None
        return fields is not None


class _Managed(Partial):
    managed_fields: tuple[_ManagedFields, ...] = ()


class WorkloadObject(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str
    generation: int
    created: datetime | None
    parent_uid: str
    """The uid of its controller, if that is of a watched kind too. Only the topmost is suspended."""
    annotations: Mapping[str, str]
    """Only gpuwarden's own."""
    has_kueue_label: bool
    is_deleting: bool
    adapter: Adapter
    roles: tuple[Role, ...] = ()
    device_paths: frozenset[FieldPath] = frozenset()
    """The paths of the templates whose pods ask for devices."""
    packed_templates: bytes = b""
    """Its templates, compressed. They are kept only if some of them ask for devices."""
    companion_requests: Mapping[FieldPath, Resources] = {}
    """What each pod of its templates without devices requests, kept on the same condition."""
    priority_class: str = ""
    """The value of Kueue's label."""
    awaits_kueue: bool = False
    """Its manifest has Kueue's queue label and suspends it, so its author expects a queue to resume it."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def api_kind(self) -> str:
        """Return the kind as the manifest spells it. The field `kind` tells apart two kinds of one name."""
        return WORKLOAD_KINDS[self.kind].kind or self.kind

    @property
    def deadline_seconds(self) -> int | None:
        """Return how long it may run, or None if it has no deadline, or one so long that it means never."""
        seconds = self.adapter.deadline_seconds
        return seconds if seconds and 0 < seconds < LONGEST_SECONDS else None

    @property
    def is_finished(self) -> bool:
        return self.is_deleting or self.adapter.is_finished

    @property
    def is_queued(self) -> bool:
        """Return whether the queue, and not the author, keeps the workload suspended."""
        return self.adapter.is_suspended and QUEUED in self.annotations and not (self.is_finished or self.parent_uid)

    @property
    def can_be_suspended(self) -> bool:
        return self.adapter.can_be_suspended and not (self.parent_uid or self.is_finished)

    @property
    def is_paused(self) -> bool:
        return is_paused(self.annotations)

    @property
    def grant(self) -> Grant | None:
        """Return the workload's grant, or None if it is suspended, its spec has changed, or the grant was copied."""
        grant = None if self.adapter.is_suspended or self.is_finished else read_grant(self.annotations)
        return grant if grant and (grant.uid, grant.generation) == (self.uid, self.generation) else None

    def was_resumed_after(self, generation: int) -> bool:
        grant = read_grant(self.annotations)
        return grant is not None and grant.uid == self.uid and grant.generation > generation

    @property
    def device_roles(self) -> list[Role]:
        return [role for role in self.roles if role.path in self.device_paths]

    def templates(self) -> dict[FieldPath, Json]:
        """Return each template as a Pod manifest, by its path."""
        pairs = msgspec.json.decode(zlib.decompress(self.packed_templates)) if self.packed_templates else ()
        return {tuple(path): manifest for path, manifest in pairs}


def read_workload(kind: str, obj: Json, pause: Pause = None, before: WorkloadObject | None = None) -> WorkloadObject:
    """Return the record of a workload object.

    `before` is its last record. A workload whose numbers cannot be read has no roles, so that no pod waits for it.
    """
    meta, generation = decode(obj, Named).metadata, obj["metadata"].get("generation")
    parents = (owner.uid for _, owner in watched_controllers(meta))
    record = WorkloadObject(
        kind,
        meta.namespace or "default",
        meta.name or meta.generate_name,
        meta.uid,
        generation if isinstance(generation, int) else 0,
        read_time(meta.creation_timestamp, ("metadata", "creationTimestamp")),
        next(parents, ""),
        {key: text for key, text in meta.annotations.items() if key.startswith(_OWN_ANNOTATIONS)},
        KUEUE_QUEUE_LABEL in meta.labels,
        meta.deletion_timestamp is not None,
        Adapter(),
        priority_class=meta.labels.get(PRIORITY_CLASS_LABEL, ""),
    )
    try:
        record = record._replace(adapter=adapter_of(kind, obj))
        if record.has_kueue_label and record.adapter.is_suspended:
            record = record._replace(awaits_kueue=not (record.created and _is_suspended_by_hand(obj, record.adapter)))
        if before and record.generation and (before.uid, before.generation) == (record.uid, record.generation):
            paths, packed, companions = before.device_paths, before.packed_templates, before.companion_requests
        else:
            paths, packed, companions = _read_templates(kind, obj, pause)
    except FieldError:
        return record
    roles = tuple(islice(record.adapter.roles(), MOST_TEMPLATES)) if paths else ()
    return record._replace(roles=roles, device_paths=paths, packed_templates=packed, companion_requests=companions)


def group_sizes(roles: Iterable[Role]) -> dict[str, int]:
    """Return how many pods each group of these roles waits for. One pod is no group."""
    sizes = Counter[str]()
    for role in roles:
        if role.group is not None:
            sizes[role.group] += role.minimum
    return {group: size for group, size in sizes.items() if size > 1}


def groups_in(kind: str, obj: Json, pause: Pause = None) -> list[dict[FieldPath, int]]:
    """Return the groups that a manifest would form, as device pods by template.

    One entry stands for identical groups.
    """
    paths, _, _ = _read_templates(kind, obj, pause)
    roles = [role for role in islice(adapter_of(kind, obj).roles(), MOST_TEMPLATES) if role.path in paths]
    groups = {group: Counter[FieldPath]() for group in group_sizes(roles)}
    for role in (role for role in roles if role.group in groups):
        groups[role.group or ""][role.path] += role.minimum
    return [dict(+pods) for pods in groups.values()]


def _is_suspended_by_hand(obj: Json, adapter: Adapter) -> bool:
    """Return whether `suspend` was set by someone other than the writer of the manifest with Kueue's queue label."""

    def managers_of(*path: str) -> set[str]:
        return {entry.manager for entry in entries if entry.has(path)}

    entries = decode(obj["metadata"], _Managed, ("metadata",)).managed_fields
    authors = managers_of("metadata", "labels", KUEUE_QUEUE_LABEL) | _NOT_BY_HAND
    return not managers_of(*adapter.suspend_field) <= authors


def _read_templates(
    kind: str, obj: Json, pause: Pause
) -> tuple[frozenset[FieldPath], bytes, dict[FieldPath, Resources]]:
    """Return the paths of the templates with devices, all templates packed, and the requests of the other templates."""
    templates, paths = pod_templates(kind, obj, pause=pause), set()
    companions = {}
    for path, template in paced(templates.items(), pause):
        try:
            if (spec := PodSpec(decode(template.spec, RawPodSpec, ("spec",)), pause)).wants_devices:
                paths.add(path)
            elif len(templates) > 1:
                companions[path] = spec.requests
        except FieldError as error:
            raise template.located(error) from None
    manifests = [
        (path, {"metadata": pod_template.metadata, "spec": pod_template.spec})
        for path, pod_template in templates.items()
    ]
    return (
        frozenset(paths),
        zlib.compress(msgspec.json.encode(manifests), 1) if paths else b"",
        companions if paths else {},
    )
