"""Reads and writes the queue's record: the part of the history that outlasts a leader.

Other replicas and `status` read it too.
"""

import math
from datetime import datetime
from functools import lru_cache
from heapq import nlargest
from itertools import islice
from typing import Annotated, Literal

import msgspec

from webhook.cluster.state import ClusterState
from webhook.queue.history import Backoff, History, Observations, Standing, Stop

MOST_BYTES = 768 << 10
MOST_OVERTAKEN = MOST_BACKOFFS = 500
SHORTEST_SECONDS = 20
"""Back-offs are recorded only from this length. Most shorter ones end before a new leader reads."""


class QueueRecord(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The stored format of the record. Version 1 has only `pods`."""

    version: Literal[1, 2]
    pods: dict[str, Standing] = {}
    """The standing of each pod or workload object that has preempted, by uid."""
    stops: tuple[Stop, ...] = ()
    backoffs: dict[str, Backoff] = {}
    broken: dict[str, Annotated[datetime, msgspec.Meta(tz=True)]] = {}
    starving: tuple[str, ...] = ()
    overtaken: dict[str, float] = {}
    """By how many cards others have overtaken each workload that does not starve yet."""
    set_aside_nodes: tuple[str, ...] = ()
    set_aside_trees: tuple[str, ...] = ()
    forbidden: frozenset[str] = frozenset()


@lru_cache(maxsize=1)
def read_queue_record(text: str) -> QueueRecord:
    """Parse the record. Return an empty one if the text is empty or garbled."""
    try:
        return msgspec.json.decode(text, type=QueueRecord)
    except (msgspec.DecodeError, RecursionError):
        return QueueRecord(2)


def restore(record: QueueRecord, history: History) -> None:
    history.observed = Observations(
        overtaken={**record.overtaken, **dict.fromkeys(record.starving, math.inf)},
        broken_since=dict(record.broken),
        set_aside_nodes=record.set_aside_nodes,
        set_aside_trees=record.set_aside_trees,
    )
    history.standings = dict(record.pods)
    history.stops = [stop for stop in dict.fromkeys(record.stops) if stop.time.tzinfo]
    history.backoffs = {key: backoff for key, backoff in record.backoffs.items() if backoff.until.tzinfo}


def stored_history(cluster: ClusterState) -> History:
    """Return the history as the leader last saved it. Also add what the leader may not do to `cluster.forbidden`."""
    record, history = read_queue_record(cluster.queue_record), History()
    cluster.forbidden |= record.forbidden
    restore(record, history)
    history.stops = [stop for stop in history.stops if not _is_outdated(stop, cluster)]
    return history


def _is_outdated(stop: Stop, cluster: ClusterState) -> bool:
    """Return whether the stop's object runs again. The record lags by some seconds, and may still list the stop."""
    owner = stop.owner and cluster.workloads.with_uid(stop.namespace, stop.owner.uid)
    return bool(owner and stop.owner and owner.was_resumed_after(stop.owner.generation))


def record_text(history: History, forbidden: frozenset[str]) -> str:
    """Return the record of this history as JSON. Past the size limit, the oldest standings are left out."""
    observed = history.observed
    overtaken = (
        (line, cards) for line, cards in observed.overtaken.items() if line not in observed.timers and cards < math.inf
    )
    backoffs = (entry for entry in history.backoffs.items() if entry[1].seconds >= SHORTEST_SECONDS)
    record = QueueRecord(
        2,
        history.standings,
        tuple(history.stops),
        dict(nlargest(MOST_BACKOFFS, backoffs, key=lambda entry: entry[1].until)),
        observed.broken_since,
        tuple(line for line in observed.timers if line in observed.overtaken),
        {line: float(cards) for line, cards in islice(overtaken, MOST_OVERTAKEN)},
        observed.set_aside_nodes,
        observed.set_aside_trees,
        forbidden & {"Pod"},
    )
    while len(data := msgspec.json.encode(record, order="deterministic")) > MOST_BYTES and record.pods:
        record = msgspec.structs.replace(record, pods=dict(list(record.pods.items())[len(record.pods) // 4 + 1 :]))
    return data.decode()
