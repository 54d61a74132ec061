"""Lets a pod's manifest be applied again after a pin has narrowed a field that its author wrote.

The field is immutable by then, so admission replaces the author's value with the stored one.
"""

from collections.abc import Container
from hashlib import sha256
from typing import Any

import msgspec

from webhook.model.decoding import Json, decode, section
from webhook.model.nodes.constraints import Toleration
from webhook.model.pods.pod import QUEUE_GATE

ORIGINAL_NODES = "gpuwarden.dev/original-nodes"
_VERSION = 1
_FIELDS = (("nodeSelector",), ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"))


def note_of_original(spec: Json, pins: Json) -> str:
    """Return the annotation that remembers the author's value when `spec` is patched with `pins`.

    Return "" if the pins leave the author's fields alone.
    """
    return next((_note(spec, path) for path in _FIELDS if _at(pins, path) and _at(spec, path)), "")


def restore_pins(old: Json, draft: Json) -> None:
    """Put the pinned value back into the draft wherever it has the author's original value.

    This only ever restores what is stored, and never undoes a release, so a forged annotation gains nothing.
    """
    note, stored = _at(old, ("metadata", "annotations", ORIGINAL_NODES)), old.get("spec") or {}
    if any(gate.get("name") == QUEUE_GATE for gate in stored.get("schedulingGates") or ()):
        return
    for path in _FIELDS:
        if _at(draft, ("spec", *path)) and note == _note(draft["spec"], path) and (pinned := _at(stored, path)):
            section(draft, "spec", *path[:-1])[path[-1]] = pinned


def restore_tolerations(old: Json, draft: Json, added_by_quotas: Container[Toleration]) -> None:
    """Put the tolerations that quotas have added back into the draft.

    No toleration may be taken off a pod, so its manifest could not be applied again without them.
    """
    in_draft = [decode(written, Toleration) for written in _at(draft, ("spec", "tolerations")) or ()]
    for stored in _at(old, ("spec", "tolerations")) or ():
        if (toleration := decode(stored, Toleration)) in added_by_quotas and toleration not in in_draft:
            draft["spec"]["tolerations"] = [*(draft["spec"].get("tolerations") or ()), stored]


def _note(spec: Json, path: tuple[str, ...]) -> str:
    return f"{_VERSION}:{sha256(msgspec.json.encode(_at(spec, path), order='sorted')).hexdigest()[:16]}"


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
