"""The units of the queue: a pod on its own, or the waiting pods of a group."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from webhook.allocator.demand import Demand
from webhook.model.pods import Pod
from webhook.rules.shares.tree import Share
from webhook.rules.shares.usage import Charge

GROUP_LABEL = "gpuwarden.dev/group"
GROUP_SIZE = "gpuwarden.dev/group-size"
LARGEST_GROUP = 10_000

PodId = tuple[str, str]
"""Key and uid."""
Turn = tuple[int, float, str]
"""Sorts by priority, then age, then name."""


class Reason(NamedTuple):
    """Why a pod waits. The code stays the same while the figures in the text change."""

    code: str
    text: str


@dataclass(slots=True, eq=False)
class Member:
    pod: Pod
    share: Share
    charge: Charge
    waits: bool
    demand: Demand | None
    """None once it is bound."""
    lacks: str = ""
    """A claim or template without which its cost is unknown."""
    standings: tuple[str, ...] = ()
    """What each Reservation takes it for."""

    @property
    def group(self) -> str:
        return self.pod.labels.get(GROUP_LABEL, "")

    @property
    def turn(self) -> Turn:
        pod = self.pod
        return -pod.spec.priority, pod.created.timestamp() if pod.created else 0.0, pod.key


@dataclass(slots=True, eq=False)
class Entry:
    members: tuple[Member, ...]
    turn: Turn
    shape: Hashable
    """Entries of one shape fit or fail alike, so one is tried for all."""
    unready: Reason | None = None
    completes_group: bool = False

    @classmethod
    def alone(cls, member: Member) -> "Entry":
        pod, demand = member.pod, member.demand
        assert demand
        claims = tuple(wanted.spec for wanted in demand.claims)
        named = tuple(ref.resource_claim_name for ref in pod.spec.claims)
        shape = (pod.namespace, pod.spec, claims, named, tuple(member.charge.own.items()), member.standings)
        return cls((member,), member.turn, shape, _lacking((member,)))

    @property
    def share(self) -> Share:
        return self.members[0].share

    @property
    def id(self) -> PodId:
        return identity(self.members[0].pod)

    @property
    def charges(self) -> list[Charge]:
        return [member.charge for member in self.members]


def identity(pod: Pod) -> PodId:
    return pod.key, pod.uid


def group_size(pod: Pod) -> int | None:
    """None unless the pod states a valid one."""
    text = pod.annotations.get(GROUP_SIZE) or pod.labels.get(GROUP_SIZE, "")
    size = int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
    return size if 1 <= size <= LARGEST_GROUP else None


def entries_of_group(waiting: list[Member], running: list[Member], some_succeeded: bool) -> list[Entry]:
    """Those that make the group whole go together. Once it has begun, they need not wait for the full number."""
    if not waiting:
        return []
    waiting = sorted(waiting, key=lambda member: member.turn)
    name, begun = waiting[0].group, bool(running) or some_succeeded
    size = max(group_size(member.pod) or 0 for member in (*waiting, *running))
    unready = None
    if not size:
        unready = Reason("group", f'no pod of group "{name}" has a valid {GROUP_SIZE}')
    elif not begun and len(waiting) < size:
        unready = Reason("group", f'group "{name}" has {len(waiting)} of its {size} pods')
    if unready:
        return [Entry(tuple(waiting), waiting[0].turn, object(), unready)]
    needed = max(size - len(running), 0)
    together, extra = tuple(waiting[:needed]), waiting[needed:]
    entries = [Entry(together, together[0].turn, object(), _lacking(together), begun)] if together else []
    early = None if begun else Reason("group", f'the first {size} pods of group "{name}" go first')
    return entries + [Entry((each,), each.turn, object(), early) if early else Entry.alone(each) for each in extra]


def _lacking(members: Iterable[Member]) -> Reason | None:
    return next((Reason("claim", f"{each.lacks} does not exist yet") for each in members if each.lacks), None)
