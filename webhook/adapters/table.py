"""The table of workload kinds, and the pods that an object of any of them will create."""

import pkgutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import islice
from typing import Any

import msgspec

from webhook.adapters import kinds
from webhook.adapters.adapter import EACH, Adapter, Membership, WorkloadKind
from webhook.adapters.marks import QUEUED
from webhook.adapters.template_search import search
from webhook.adapters.templates import NotRead, PodTemplate
from webhook.model.budget import Pause
from webhook.model.decoding import Json, Metadata, Owner, decode
from webhook.model.errors import FieldError, FieldPath
from webhook.model.namespaces.settings import Named
from webhook.model.pods.pod import Pod

MOST_TEMPLATES = 1000
MOST_TEMPLATE_BYTES = 8 << 20
"""Of all together. Templates that inherit a field each get a copy."""

_MODULES = [import_module(module.name) for module in pkgutil.iter_modules(kinds.__path__, f"{kinds.__name__}.")]
WORKLOAD_KINDS: dict[str, WorkloadKind] = {kind: row for module in _MODULES for kind, row in module.KINDS.items()}
WATCHED_KINDS = tuple(kind for kind, row in WORKLOAD_KINDS.items() if row.is_watched)
SUSPENDABLE_KINDS = tuple(kind for kind in WATCHED_KINDS if WORKLOAD_KINDS[kind].adapter.suspend_field)
OPERATOR_GROUPS = sorted({row.group for row in WORKLOAD_KINDS.values() if row.is_custom})
_WATCHED_AS = {(WORKLOAD_KINDS[kind].group, WORKLOAD_KINDS[kind].kind or kind): kind for kind in WATCHED_KINDS}
_GO_BETWEENS = {"StatefulSet": ("v1",), "Deployment": ("serving.knative.dev",)}
"""A LeaderWorkerSet's workers belong to their leader Pod, and KServe's Deployments to a Knative Revision."""
# Operators come first, since their pods may be a Job's too.
_WATCHED_ROWS = sorted((WORKLOAD_KINDS[kind] for kind in WATCHED_KINDS), key=lambda row: not row.is_custom)
_MEMBERSHIPS = [*dict.fromkeys(row.adapter.membership for row in _WATCHED_ROWS)]


def pod_templates(
    kind: str, workload: Json, skipped: list[FieldError] | None = None, pause: Pause = None
) -> dict[FieldPath, PodTemplate]:
    """Return every pod template of a workload, by its path. An object of no known kind is searched for them.

    What cannot be read goes to `skipped`, as `skip` has it.
    """
    templates: dict[FieldPath, PodTemplate] = {}
    row, size = WORKLOAD_KINDS.get(kind), 0
    for count, item in enumerate(_read(row, workload, pause) if row else search(workload)):
        if row and row.is_partial and isinstance(item, PodTemplate):
            size += len(msgspec.json.encode([item.metadata, item.spec]))
        if count == MOST_TEMPLATES or size > MOST_TEMPLATE_BYTES:
            skip(kind, NotRead(item.path, "is past the limit on one workload's pod templates"), skipped)
            break
        if isinstance(item, FieldError):
            skip(kind, item, skipped)
        else:
            templates[item.path] = item
    return templates


def devices_elsewhere(kind: str, workload: Json) -> list[FieldError]:
    """Return where a custom resource asks for devices outside its known templates, as another version may."""
    if kind not in WORKLOAD_KINDS or not WORKLOAD_KINDS[kind].is_custom:
        return []
    skipped: list[FieldError] = []
    templates = pod_templates(kind, workload, skipped)
    sources = (source for pod_template in templates.values() for source in pod_template.sources.values())
    known_paths = {*templates, *sources, *(problem.path for problem in skipped)}
    return [item for item in islice(search(workload, known_paths), MOST_TEMPLATES) if isinstance(item, NotRead)]


def skip(kind: str, problem: FieldError, skipped: list[FieldError] | None) -> None:
    """Add the problem to `skipped`, or raise it if it is a mistake and there is no list or the kind fails closed.

    In an unknown kind, nothing counts as a mistake.
    """
    if kind not in WORKLOAD_KINDS:
        problem = NotRead(problem.path, problem.problem)
    if not isinstance(problem, NotRead) and (skipped is None or not WORKLOAD_KINDS[kind].fails_open):
        raise problem from None
    if skipped is not None:
        skipped.append(problem)


def adapter_of(kind: str, workload: Json) -> Adapter:
    return decode(workload, WORKLOAD_KINDS[kind].adapter) if kind in WORKLOAD_KINDS else Adapter()


def membership_of(pod: Pod) -> Membership | None:
    for read in _MEMBERSHIPS if pod.controller_kind else ():
        if member := read(pod):
            return member
    return None


def watched_controllers(metadata: Metadata) -> Iterator[tuple[str, Owner]]:
    """Yield each controller of an object that is of a watched kind, with gpuwarden's name for that kind.

    The API group tells kinds of one name apart, such as Volcano's Job and Kubernetes' own.
    """
    for owner in metadata.owner_references:
        if owner.controller and (kind := _WATCHED_AS.get((owner.api_version.rpartition("/")[0], owner.kind))):
            yield kind, owner


def concurrent_pods(kind: str, workload: Json, pause: Pause = None) -> dict[FieldPath, int]:
    """Return how many pods of each template run at once: one, where the workload does not say."""
    pods: Counter[FieldPath] = Counter()
    for role in adapter_of(kind, workload).roles():
        pods[role.path] += role.pods
    return {path: pods.get(path, 1) for path in pod_templates(kind, workload, pause=pause)}


def may_gain_tolerations(kind: str, workload: Json) -> bool:
    """Return whether an operator or a queue may add tolerations before the pods are created."""
    if kind not in WORKLOAD_KINDS or WORKLOAD_KINDS[kind].is_partial:
        return True
    with suppress(FieldError):
        return adapter_of(kind, workload).is_suspended and QUEUED not in decode(workload, Named).metadata.annotations
    return False


def is_managed(kind: str, workload: Json) -> bool:
    """Return whether the workload was made from another, whose controller could not scale or roll back if refused."""
    owners = (owner for owner in decode(workload, Named).metadata.owner_references if owner.controller)
    return any(kind == "ReplicaSet" or owner.api_version.partition("/")[0] in makers_of(kind) for owner in owners)


def makers_of(kind: str) -> list[str]:
    """Return the apiVersion prefixes of the controllers that create objects of this kind from other workloads."""
    return [*OPERATOR_GROUPS, *_GO_BETWEENS.get(kind, ())]


def _read(row: WorkloadKind, workload: Json, pause: Pause) -> Iterator[PodTemplate | FieldError]:
    for dotted_path in row.templates:
        for path, value in _at(workload, dotted_path.split("."), (), row.has_one_template, pause):
            try:
                if value is None:
                    raise FieldError(path, "is required, and must be an object")
                yield from row.reader(value, path, workload)
            except FieldError as error:
                yield error


def _at(
    value: Any, steps: list[str], path: FieldPath, required: bool, pause: Pause
) -> Iterator[tuple[FieldPath, Json | None]]:
    """Yield each path that `steps` lead to, with its value, or with None if that is not an object."""
    if steps[:1] == [EACH] and isinstance(value, list | dict):
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            if pause:
                pause()
            yield from _at(item, steps[1:], (*path, key), required, pause)
    elif isinstance(value, dict) and steps:
        yield from _at(value.get(steps[0]), steps[1:], (*path, steps[0]), required, pause)
    elif isinstance(value, dict):
        yield path, value
    elif required or value is not None:
        yield path, None
