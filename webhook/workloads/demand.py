"""`Demand`, which describes what a workload asks for so that it can be compared with a similar workload."""

from collections.abc import Hashable
from operator import ge
from typing import NamedTuple

from webhook.model.quantity import Amount


class Demand(NamedTuple):
    family: Hashable
    """Everything that affects the workload's turn, apart from the amounts and its time limit."""
    amounts: tuple[Amount, ...]
    """The number of pods, and what each asks for and is charged. The order is the same throughout a family."""

    def is_at_least(self, other: "Demand") -> bool:
        """Return whether this demand asks for at least as much of everything as another demand of its family."""
        return all(map(ge, self.amounts, other.amounts))
