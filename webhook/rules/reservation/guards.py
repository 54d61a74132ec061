"""Guard pods. One on each held node repels other pods by anti-affinity, which only the scheduler ever checks.

Guards are also how replicas agree on the held nodes, so each carries what a new leader needs to know of its node.
"""

import math
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import msgspec

from webhook.model.moments import FOREVER
from webhook.model.nodes.constraints import Requirement
from webhook.model.nodes.node import HOLD_KEY, NodeIndex
from webhook.model.pods.pod import GUARD_KEY, Pod
from webhook.policy.common import Policy
from webhook.policy.reservation import Reservation
from webhook.rules.context import PolicyContext
from webhook.rules.reservation.access_labels import digest, short_name
from webhook.rules.reservation.domains import WHOLE_CLUSTER, TopologyDomain

GUARD_PRIORITY_CLASS = "gpuwarden-guard"
MOVE_GRACE = timedelta(minutes=5)
"""A held node that can no longer take the owner's pods stays held this long. Kubelets and drivers restart sooner."""
EVICTION_NOTICE = timedelta(minutes=5)
"""Nobody is evicted from a node that joins a running hold before it has been held this long."""


class GuardState(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    version: Literal[1]
    reservation: str
    selection: str
    """A digest of the fields by which the node was selected. Editing those moves a hold without grace."""
    pods: int
    """How many of the owner's pods the node had room for, when it last had."""
    repels: str = ""
    """A digest of its anti-affinity, which cannot be edited."""
    unavailable_since: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    evict_after: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    domain: TopologyDomain = WHOLE_CLUSTER
    """The topology domain that the node is held in, so that a node which loses its label is given time too."""

    @property
    def grace_ends(self) -> datetime:
        return min(self.unavailable_since or FOREVER, FOREVER - MOVE_GRACE) + MOVE_GRACE

    def may_evict(self, now: datetime) -> bool:
        return self.unavailable_since is None and (self.evict_after or now) <= now

    def as_text(self) -> str:
        return msgspec.json.encode(self).decode()


class Guard(NamedTuple):
    pod: Pod
    state: GuardState | None
    """None if it cannot be read."""

    @property
    def is_live(self) -> bool:
        return not (self.pod.finished or self.pod.deleting)


def guards_in(context: PolicyContext) -> list[Guard]:
    pods = context.cluster.guards.get(context.own_namespace, {}).values()
    return [Guard(pod, _read(pod.annotations.get(GUARD_KEY, ""))) for pod in pods]


def guarded_nodes(policy: Policy[Reservation], guards: list[Guard], index: NodeIndex) -> dict[str, GuardState]:
    """Return the state of each node that has a guard pod of this Reservation.

    Nodes that gpuwarden's first version labelled are included, so that a hold stays in place through an upgrade.
    """
    labelled = index.meeting((Requirement(HOLD_KEY, "In", (short_name(policy.name, 63),)),))
    pods = math.ceil(policy.spec.pods / max(labelled.bit_count(), 1))
    states = {node.name: new_state(policy, pods) for node in index.nodes_in(labelled)}
    for pod, state in sorted(guards, key=lambda guard: guard.is_live):
        if state and state.reservation == policy.name:
            states[pod.node] = state
    return states


def new_state(policy: Policy[Reservation], pods: int) -> GuardState:
    spec = policy.spec
    fields = (spec.node_selector, spec.per_pod, spec.devices)
    selection = digest("".join(field.model_dump_json(exclude_defaults=True, warnings=False) for field in fields))
    return GuardState(1, policy.name, selection, pods)


@lru_cache(maxsize=256)
def _read(text: str) -> GuardState | None:
    try:
        return msgspec.json.decode(text, type=GuardState)
    except msgspec.DecodeError:
        return None
