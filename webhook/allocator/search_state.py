"""The moves of the search: which devices a subrequest can take now, and what taking one changes."""

from collections.abc import Mapping
from typing import NamedTuple

from webhook.allocator.cards import Card, RemainingCounters, cards_of
from webhook.allocator.problem import CompiledSubRequest, Problem
from webhook.model.bitsets import DeviceSet, members, union
from webhook.model.dra.claims import Capacities
from webhook.model.nodes.availability import AllocatedState
from webhook.model.quantity import Amount

_ANY_NUMBER = 1 << 30


class SearchState(NamedTuple):
    """Immutable, so backtracking has nothing to undo."""

    taken: DeviceSet
    blocked: DeviceSet
    """Devices whose counters have run out."""
    counters: tuple[RemainingCounters, ...]
    shares: Mapping[int, Capacities]
    values: tuple[tuple[DeviceSet, ...], ...]
    """For each constraint, the values still open."""
    allowed: tuple[DeviceSet, ...]
    """For each constraint, the devices that would keep it."""
    in_claim: DeviceSet = 0
    """Devices that the current claim has taken whole."""
    claim_size: int = 0


class DeviceSpace:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.devices = problem.hardware.devices
        suitable = union(subrequest.suitable for subrequest in problem.subrequests)
        self.cards = [card for card in cards_of(problem.hardware) if card.devices & suitable]
        self.partitioned = [card for card in self.cards if card.counters]
        self.card_of = {position: index for index, card in enumerate(self.partitioned) for position in card.draws}
        self.shareable = sum(
            1 << position for position in members(suitable) if self.devices[position].properties.shareable
        )
        self._values = tuple(constraint.values for constraint in problem.constraints)
        self._allowed = tuple(union(values) for values in self._values)

    def start(self, allocated: AllocatedState) -> SearchState:
        in_use = allocated.taken | sum(1 << position for position, _ in allocated.shares)
        counters = tuple([card.remaining_with(in_use) for card in self.partitioned])
        blocked = sum(map(Card.blocked, self.partitioned, counters))
        return SearchState(allocated.taken, blocked, counters, dict(allocated.shares), self._values, self._allowed)

    def unavailable(self, subrequest: CompiledSubRequest, state: SearchState) -> DeviceSet:
        """Return the devices that the scheduler passes over without even running the selectors."""
        return state.in_claim if subrequest.admin_access else state.taken

    def free(self, subrequest: CompiledSubRequest, state: SearchState) -> DeviceSet:
        """Return the devices that the subrequest could take, constraints aside."""
        devices = subrequest.usable & ~self.unavailable(subrequest, state)
        shareable = devices & self.shareable
        devices &= ~state.blocked
        for position in members(shareable):
            # A device that is shared already has drawn its counters: only its capacity matters.
            if position in state.shares:
                devices &= ~(1 << position)
                devices |= bool(self.more_shares(subrequest, state, position)) << position
        return devices

    def candidates(self, subrequest: CompiledSubRequest, state: SearchState) -> DeviceSet:
        devices = self.free(subrequest, state)
        for constraint in subrequest.constraints:
            devices &= state.allowed[constraint]
        return devices

    def more_shares(self, subrequest: CompiledSubRequest, state: SearchState, position: int) -> Amount:
        """Return how many more times the subrequest could share this device."""
        if subrequest.overfills:
            return _ANY_NUMBER
        properties = self.devices[position].properties
        consumed = dict(state.shares.get(position, ()))
        share, capacity = properties.share_for(subrequest.capacity) or (), properties.capacity
        times = [max(capacity[name].amount - consumed.get(name, 0), 0) // part for name, part in share if part]
        return min(times, default=_ANY_NUMBER)

    def take(self, subrequest: CompiledSubRequest, state: SearchState, position: int) -> SearchState:
        bit = 1 << position
        taken, blocked, counters, shares, values, allowed, in_claim, claim_size = state
        if position in self.card_of and position not in shares:
            index = self.card_of[position]
            card = self.partitioned[index]
            remaining = card.after(counters[index], position)
            counters = (*counters[:index], remaining, *counters[index + 1 :])
            blocked |= card.blocked(remaining)
        if bit & self.shareable:
            consumed = dict(shares.get(position, ()))
            share = self.devices[position].properties.share_for(subrequest.capacity) or ()
            shares = {**shares, position: tuple((name, consumed.get(name, 0) + amount) for name, amount in share)}
        else:
            taken, in_claim = taken | bit, in_claim | bit
        for constraint in subrequest.constraints:
            device_values = tuple(devices for devices in values[constraint] if devices & bit)
            if self.problem.constraints[constraint].distinct:
                still_open = tuple(devices for devices in values[constraint] if not devices & bit)
                keeping = allowed[constraint] & ~union(device_values)
            else:
                still_open, keeping = device_values, union(device_values)
            values = (*values[:constraint], still_open, *values[constraint + 1 :])
            allowed = (*allowed[:constraint], keeping, *allowed[constraint + 1 :])
        return SearchState(taken, blocked, counters, shares, values, allowed, in_claim, claim_size + 1)
