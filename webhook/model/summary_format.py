"""What the leader publishes for tenants, who may read policies and nothing else. See docs/design/tenant-view.md."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from webhook.model.decoding import Json
from webhook.model.text import plural

FIELD = "summary"
VERSION = 1
MOST_MODELS = 100
MOST_UNSHARED = 100
MOST_POSITIONS = 15_000
MOST_ESTIMATES = 1000
REPUBLISH_SECONDS = 300
"""Even without a change, so that readers can tell a quiet cluster from one without a leader."""
UID_LENGTH = 8


class ModelUse(Struct, frozen=True, rename="camel"):
    """Cards of a DRA driver, or units of a device plugin's resource."""

    source: str
    """The driver or the resource."""
    model: str
    """Empty if nothing names it."""
    total: float
    used: float
    free: float
    """Unused, on nodes that are ready and not cordoned."""
    held: float
    """Those of the free ones that a Reservation holds."""
    nodes: int
    whole_nodes_free: int


class WholeNodes(Struct, frozen=True):
    total: int = 0
    """With GPUs of their own."""
    free: int = 0
    """Ready, not cordoned, and with every GPU healthy and unused."""
    held: int = 0
    """Those of the free ones that a Reservation holds."""

    def __str__(self) -> str:
        held = f", {self.held:,} of them held" if self.held else ""
        return f"Whole nodes free: {self.free:,} of {self.total:,}{held}"


class Place(NamedTuple):
    """One workload's place in the queue."""

    uid: str
    """The `short_uid` of its object, or of its first pod."""
    lack: str
    """The first letter of a `Lack`."""


class Estimates(Struct, frozen=True, rename="camel"):
    starts: dict[str, Annotated[datetime, Meta(tz=True)]] = {}
    """By `short_uid`."""
    is_cut: bool = False
    """Whether the forecast has ended before the known ends did."""
    rough_after: Annotated[datetime, Meta(tz=True)] | None = None


class UnsharedUse(Struct, frozen=True):
    """A namespace's bound pods that no share matches, and that hold GPUs which a tree hands out."""

    namespace: str
    pods: int
    cards: float

    def __str__(self) -> str:
        held = f"{self.cards:g} card{'' if self.cards == 1 else 's'} in {plural(self.pods, 'pod')}"
        return f'namespace "{self.namespace}" holds {held} that no share matches, so the shares may lack them'


class ClusterSummary(Struct, frozen=True):
    version: int
    time: Annotated[datetime, Meta(tz=True)]
    models: tuple[ModelUse, ...]
    nodes: WholeNodes
    queues: dict[str, str]
    """By share, the start of each waiting workload's uid, in order."""
    lacks: dict[str, str] = {}
    """By share, a letter for each of those."""
    estimates: Estimates | None = None
    unshared: tuple[UnsharedUse, ...] = ()

    def as_json(self) -> Json:
        return msgspec.json.decode(msgspec.json.encode(self), type=Json)

    def positions(self) -> dict[str, tuple[str, int]]:
        """Return each waiting workload's share and position, by `short_uid`."""
        return {
            uids[offset : offset + UID_LENGTH]: (share, offset // UID_LENGTH + 1)
            for share, uids in self.queues.items()
            for offset in range(0, len(uids), UID_LENGTH)
        }


def short_uid(uid: str) -> str:
    return uid[:UID_LENGTH].ljust(UID_LENGTH)


def packed_queues(uids: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return each share's `short_uid`s as one string.

    The longest queues are cut first, so that one team's backlog costs no other its positions.
    """
    packed, room = {}, MOST_POSITIONS
    for done, share in enumerate(sorted(uids, key=lambda share: len(uids[share]))):
        published = uids[share][: room // (len(uids) - done)]
        packed[share], room = "".join(published), room - len(published)
    return packed


def latest_summary(statuses: Iterable[Json]) -> ClusterSummary | None:
    """Return the newest summary in the statuses, or None.

    Two policies have one while it moves. A summary of another version, or a garbled one, is passed over.
    """
    summaries = []
    for status in statuses:
        try:
            summaries.append(msgspec.convert(status.get(FIELD), ClusterSummary))
        except msgspec.ValidationError:
            continue
    return max(
        (summary for summary in summaries if summary.version == VERSION), key=lambda summary: summary.time, default=None
    )
