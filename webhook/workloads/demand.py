"""What a workload asks for, in a form that tells when one is no easier to start than another."""

from collections.abc import Hashable
from operator import ge
from typing import NamedTuple

from webhook.model.quantity import Amount


class Demand(NamedTuple):
    family: Hashable
    """All that bears on its turn, apart from the amounts and its time limit."""
    amounts: tuple[Amount, ...]
    """Its pods, and what each asks for and is charged. The order is the same in one family."""

    def is_at_least(self, other: "Demand") -> bool:
        """Return whether it asks for no less of anything than another demand of its family."""
        return all(map(ge, self.amounts, other.amounts))
