"""Sets of nodes or devices as the bits of an integer: one operation covers thousands."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_
from typing import TypeVar

NodeSet = int
"""A bit for each node, by its slot in the NodeIndex."""
DeviceSet = int
"""A bit for each device, by its position in a pool's layout or a hardware profile."""

K = TypeVar("K")


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def members(bits: int) -> Iterator[int]:
    while bits:
        low = bits & -bits
        yield low.bit_length() - 1
        bits ^= low


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def toggle(index: dict[K, int], key: K, bit: int) -> None:
    """Add `bit` to the set at `key`, or take it out. Empty sets are dropped."""
    if bits := index.get(key, 0) ^ bit:
        index[key] = bits
    else:
        del index[key]


class Column:
    """One non-negative number for each node, stored as a set of nodes for each binary digit.

    Comparing all nodes with a threshold then takes one step per digit, however many nodes there are.
    """

    __slots__ = ("_digits", "_values")

    def __init__(self) -> None:
        self._digits: list[NodeSet] = []
        self._values: dict[int, int] = {}

    def set(self, slot: int, value: int) -> None:
        changed = self._values.get(slot, 0) ^ value
        if not changed:
            return
        self._values[slot] = value
        digits, bit = self._digits, 1 << slot
        digits += [0] * (changed.bit_length() - len(digits))
        for digit in members(changed):
            digits[digit] ^= bit

    def at_least(self, threshold: int, among: NodeSet) -> NodeSet:
        if threshold.bit_length() > len(self._digits):
            return 0
        above, tied = 0, among
        for digit in range(len(self._digits) - 1, -1, -1):
            ones = tied & self._digits[digit]
            if threshold >> digit & 1:
                tied = ones
            elif ones:
                above |= ones
                tied ^= ones
            if not tied:
                break
        return above | tied

    def most(self, among: NodeSet) -> int:
        value = 0
        for digit in range(len(self._digits) - 1, -1, -1):
            if ones := among & self._digits[digit]:
                among = ones
                value |= 1 << digit
        return value

    def with_least(self, among: NodeSet) -> NodeSet:
        for digit in reversed(self._digits):
            among = among & ~digit or among
        return among

    def groups(self, among: NodeSet) -> list[tuple[int, NodeSet]]:
        """Return the nodes by their number, the lowest first."""
        groups = [(0, among)] if among else []
        for digit in range(len(self._digits) - 1, -1, -1):
            if ones := among & self._digits[digit]:
                halves = (((value, nodes & ~ones), (value | 1 << digit, nodes & ones)) for value, nodes in groups)
                groups = [half for pair in halves for half in pair if half[1]]
        return groups

    def copy(self) -> "Column":
        twin = Column()
        twin._digits, twin._values = self._digits.copy(), self._values.copy()
        return twin
