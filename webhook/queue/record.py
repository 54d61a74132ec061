"""The part of the history that outlasts a leader, and that other replicas and `status` read."""

import math
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Annotated, Literal

import msgspec

from webhook.cluster.state import ClusterState
from webhook.queue.history import Backoff, History, Observations, Standing, Stop

MOST_BYTES = 768 << 10
MOST_OVERTAKEN = 500
SHORTEST_SECONDS = 20
"""Of a back-off or a broken group. Most that are shorter are over before another leader could read of them."""


class QueueRecord(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Version 1 has only `pods`."""

    version: Literal[1, 2]
    pods: dict[str, Standing] = {}
    """By the uid of a pod or a workload object."""
    stops: tuple[Stop, ...] = ()
    backoffs: dict[str, Backoff] = {}
    broken: dict[str, Annotated[datetime, msgspec.Meta(tz=True)]] = {}
    starving: tuple[str, ...] = ()
    overtaken: dict[str, float] = {}
    """The cards that have gone past the workloads that do not starve yet."""
    set_aside_nodes: tuple[str, ...] = ()
    set_aside_trees: tuple[str, ...] = ()
    forbidden: frozenset[str] = frozenset()


@lru_cache(maxsize=1)
def read_queue_record(text: str) -> QueueRecord:
    """An absent or garbled record is an empty one."""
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
    """As the leader has last saved it. The cluster also learns what the leader may not do."""
    record, history = read_queue_record(cluster.queue_record), History()
    cluster.forbidden |= record.forbidden
    restore(record, history)
    return history


def record_text(history: History, forbidden: frozenset[str], now: datetime) -> str:
    """Past the size limit, the oldest standings are left out."""
    observed = history.observed
    overtaken = (
        (line, cards) for line, cards in observed.overtaken.items() if line not in observed.timers and cards < math.inf
    )
    record = QueueRecord(
        2,
        history.standings,
        tuple(history.stops),
        {key: backoff for key, backoff in history.backoffs.items() if backoff.seconds >= SHORTEST_SECONDS},
        {
            run: since
            for run, since in observed.broken_since.items()
            if (now - since).total_seconds() >= SHORTEST_SECONDS
        },
        tuple(line for line in observed.timers if line in observed.overtaken),
        {line: float(cards) for line, cards in islice(overtaken, MOST_OVERTAKEN)},
        observed.set_aside_nodes,
        observed.set_aside_trees,
        forbidden & {"Pod"},
    )
    while len(data := msgspec.json.encode(record, order="deterministic")) > MOST_BYTES and record.pods:
        record = msgspec.structs.replace(record, pods=dict(list(record.pods.items())[len(record.pods) // 4 + 1 :]))
    return data.decode()
