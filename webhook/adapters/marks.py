"""What the queue stores with a workload or a pod, and what an author may say to it. See docs/design/queue.md."""

import re
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Literal

import msgspec

QUEUED = "gpuwarden.dev/queued"
"""On a workload that the queue has suspended. Its value is the version of this mark."""
QUEUED_VERSION = "1"
GRANT = "gpuwarden.dev/grant"
RELEASED_WITH = "gpuwarden.dev/released-with"
"""On a pod that was released as a member of a group."""
PAUSED = "gpuwarden.dev/paused"
PRIORITY = "gpuwarden.dev/priority"
PRIORITY_CLASS_LABEL = "kueue.x-k8s.io/priority-class"
BUMPED = "gpuwarden.dev/bumped"
EXPECTED_RUNTIME = "gpuwarden.dev/expected-runtime"
FORMS = {
    PRIORITY: (re.compile(r"[-+]?[0-9]{1,10}"), 'a whole number, such as "100"'),
    PAUSED: (re.compile(r"[Tt]rue|TRUE|[Ff]alse|FALSE"), '"true" or "false"'),
    EXPECTED_RUNTIME: (re.compile(r"([0-9]{1,6}([.][0-9]{1,3})?[dhms]){1,4}"), 'a duration, such as "6h" or "1h30m"'),
}
"""What an author's annotations must look like. The API server checks the same patterns when one is edited."""


class Grant(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a workload was resumed for. It is valid only for the object and the spec that it names."""

    version: Literal[1]
    uid: str
    generation: int
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    share: str = ""
    pods: int = 0
    cards: float = 0
    nodes: tuple[str, ...] = ()
    until: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    """When it must have left the room that it backfills."""

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def read_grant(annotations: Mapping[str, str]) -> Grant | None:
    try:
        return msgspec.json.decode(annotations[GRANT], type=Grant)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None


def is_paused(annotations: Mapping[str, str]) -> bool:
    return annotations.get(PAUSED, "").lower() == "true"


def is_bumped(annotations: Mapping[str, str]) -> bool:
    return bool(annotations.get(BUMPED))


def stated_priority(annotations: Mapping[str, str]) -> int | None:
    text = annotations.get(PRIORITY, "")
    return int(text) if FORMS[PRIORITY][0].fullmatch(text) else None


def released_with(group_key: str, size: int) -> str:
    """Return the annotation for a group's member. It names the group, so a new label cannot carry it into another."""
    return f"1:{sha256(group_key.encode()).hexdigest()[:12]}:{size}"


def released_size(annotations: Mapping[str, str], group_key: str) -> int:
    """Return the size of this group when the pod was released with it, or 0 if the pod was not."""
    size = annotations.get(RELEASED_WITH, "").rpartition(":")[2]
    is_number = size.isascii() and size.isdigit() and len(size) < 10
    return int(size) if is_number and annotations[RELEASED_WITH] == released_with(group_key, int(size)) else 0
