"""Ways to see that a search state has no solution without trying it. None of them ever cuts off a solution."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import chain

from webhook.allocator.cards import Card, RemainingCounters
from webhook.allocator.packing import cannot_pack
from webhook.allocator.problem import CompiledSubRequest
from webhook.allocator.search_state import DeviceSpace, SearchState
from webhook.model.bitsets import DeviceSet, members, union
from webhook.model.quantity import Amount

Need = tuple[CompiledSubRequest, int]
"""A subrequest, and how many devices it has yet to take."""


class Pruner:
    def __init__(self, space: DeviceSpace) -> None:
        self.space = space
        self._least_draws: dict[tuple[int, DeviceSet], RemainingCounters] = {}

    def lacks_devices(self, requests: list[list[Need]], state: SearchState) -> bool:
        """Return whether some request, or all of them together, need more devices than they can choose from."""
        space = self.space
        needed = pooled = 0
        for needs in requests:
            least, devices, exclusive = None, 0, True
            for subrequest, count in needs:
                candidates = space.candidates(subrequest, state)
                if candidates & space.shareable or candidates.bit_count() >= count:
                    least = count if least is None else min(least, count)
                    devices |= candidates
                    exclusive = exclusive and not subrequest.admin_access and not candidates & space.shareable
            if least is None:
                return True
            if exclusive:
                needed, pooled = needed + least, pooled | devices
        return needed > pooled.bit_count()

    def lacks_capacity(self, requests: list[list[Need]], state: SearchState, spend: Callable[[int], None]) -> bool:
        """Return whether counters, shared capacity or constraints rule out a solution.

        This is slower than `lacks_devices`, so only hard searches use it.
        """
        space = self.space
        per_subrequest = 6 + 5 * (len(space.partitioned) + space.shareable.bit_count())
        spend(per_subrequest * sum(map(len, requests)) + sum(map(len, state.values)))
        possible = [[need for need in needs if self._most_for(need[0], state) >= need[1]] for needs in requests]
        if not all(possible):
            return True
        certain = [needs[0] for needs in possible if len(needs) == 1]
        if self._too_few_values(certain, state) or (space.partitioned and self._counters_overdrawn(certain, state)):
            return True
        counters = dict(zip(space.partitioned, state.counters, strict=True))
        cards = ((card, counters.get(card, ())) for card in space.cards)
        return cannot_pack(self._groups(possible, state), cards, spend)

    def symmetry_key(self, state: SearchState, marked: Iterable[DeviceSet]) -> Hashable:
        """Return a key that is equal for states that differ only by a swap of alike cards, and so end alike.

        `marked` devices are unlike the others for a reason that the state does not show.
        """
        space = self.space
        counters = dict(zip(space.partitioned, state.counters, strict=True))
        sets = (state.taken, state.in_claim if self.has_admin else 0, *marked, *state.allowed)
        # With lists, the devices that are still allowed do not tell which values are still open.
        values = state.values if self._has_lists else ()
        cards = sorted(
            (
                kind,
                [card.local_part(devices) for devices in sets],
                counters.get(card, ()),
                [(device - card.first, state.shares[device]) for device in card.draws if device in state.shares],
                [sorted(map(card.local_part, filter(card.contains, still_open))) for still_open in values],
            )
            for card, kind in zip(space.cards, self._card_kinds, strict=True)
        )
        spread = [[value for value in still_open if not self._on_one_card(value)] for still_open in values]
        return repr((cards, spread)), state.claim_size

    def _on_one_card(self, devices: DeviceSet) -> bool:
        return any(card.contains(devices) for card in self.space.cards)

    def _groups(self, requests: list[list[Need]], state: SearchState) -> dict[DeviceSet, int]:
        """Return the least number of devices needed from each set of candidates, by the requests that share none."""
        groups: dict[DeviceSet, int] = {}
        for needs in requests:
            devices = union(self.space.candidates(subrequest, state) for subrequest, _ in needs)
            if not devices & self.space.shareable and not any(subrequest.admin_access for subrequest, _ in needs):
                groups[devices] = groups.get(devices, 0) + min(count for _, count in needs)
        return groups

    def _most_for(self, subrequest: CompiledSubRequest, state: SearchState) -> Amount:
        space = self.space
        candidates = space.candidates(subrequest, state)
        most = sum(space.more_shares(subrequest, state, position) for position in members(candidates & space.shareable))
        candidates &= ~space.shareable
        for card, remaining in zip(space.partitioned, state.counters, strict=True):
            if here := candidates & card.devices:
                draws = zip(remaining, self._least_draw(card, here), strict=True)
                most += min([here.bit_count(), *(has // draw for has, draw in draws if draw)])
                candidates ^= here
        return most + candidates.bit_count()

    def _too_few_values(self, needs: list[Need], state: SearchState) -> bool:
        for index, constraint in enumerate(self.space.problem.constraints):
            covered = [(subrequest, count) for subrequest, count in needs if index in subrequest.constraints]
            candidates = union(self.space.candidates(subrequest, state) for subrequest, _ in covered)
            choices = [devices & candidates for devices in state.values[index]]
            if constraint.distinct:
                most = sum(map(bool, choices))
            elif candidates & self.space.shareable or self.has_admin:
                continue
            else:
                most = max(map(int.bit_count, choices), default=0)
            if sum(count for _, count in covered) > most:
                return True
        return False

    def _counters_overdrawn(self, needs: list[Need], state: SearchState) -> bool:
        """Return whether the requests must draw more than is left, adding up counters of one name over all cards."""
        space = self.space
        balance: dict[str, Amount] = {}
        candidates = [space.candidates(subrequest, state) for subrequest, _ in needs]
        any_candidate = union(candidates)
        for card, remaining in zip(space.partitioned, state.counters, strict=True):
            for counter, has in zip(card.counters, remaining, strict=True) if card.devices & any_candidate else ():
                balance[counter.name] = balance.get(counter.name, 0) + max(has, 0)
        for (_, count), devices in zip(needs, candidates, strict=True):
            draws = list(self._least_draws_by_name(devices))
            for name in balance if not devices & space.shareable else ():
                balance[name] -= count * min((draw.get(name, 0) for draw in draws), default=0)
        return any(amount < 0 for amount in balance.values())

    def _least_draws_by_name(self, devices: DeviceSet) -> Iterator[dict[str, Amount]]:
        for card in self.space.cards:
            if here := devices & card.devices:
                draw = self._least_draw(card, here)
                yield {counter.name: amount for counter, amount in zip(card.counters, draw, strict=True)}

    def _least_draw(self, card: Card, devices: DeviceSet) -> RemainingCounters:
        key = (card.first, devices)
        if key not in self._least_draws:
            if len(self._least_draws) > 4096:
                self._least_draws.clear()
            self._least_draws[key] = card.least_draw(devices)
        return self._least_draws[key]

    @cached_property
    def _card_kinds(self) -> list[int]:
        """Return a number for each card, the same for cards that no request or constraint can tell apart."""
        space = self.space
        numbers: dict[str, int] = {}
        subrequests = space.problem.subrequests
        sets = [(subrequest.suitable, subrequest.usable, subrequest.aborting) for subrequest in subrequests]
        kinds = []
        for card in space.cards:
            # A value found on this card alone, such as its UUID, makes it no different from its twins.
            values = [
                sorted(
                    (0, card.local_part(value)) if card.contains(value) else (1, card.local_part(value), value)
                    for value in constraint.values
                    if value & card.devices
                )
                for constraint in space.problem.constraints
            ]
            shareable = members(card.devices & space.shareable)
            capacities = [
                (position - card.first, sorted(space.devices[position].properties.capacity.items()))
                for position in shareable
            ]
            description = repr((card.design, list(map(card.local_part, chain(*sets))), values, capacities))
            kinds.append(numbers.setdefault(description, len(numbers)))
        return kinds

    @cached_property
    def has_admin(self) -> bool:
        return any(subrequest.admin_access for subrequest in self.space.problem.subrequests)

    @cached_property
    def _has_lists(self) -> bool:
        return any(sum(constraint.values) != union(constraint.values) for constraint in self.space.problem.constraints)
