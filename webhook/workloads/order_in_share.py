"""The order of the workloads within one share: bumped ones, begun groups, then by priority, and then by age."""

from typing import NamedTuple, Self

from webhook.adapters.stored import WorkloadObject


class SortKey(NamedTuple):
    """A workload's place in the line of its share."""

    is_ordinary: bool
    """False if it is bumped."""
    starts_something: bool
    """False for the rest of a group that has begun."""
    negated_priority: int
    """The workload's priority within its share, negated so that the highest sorts first."""
    submitted: float
    """When its Job or the like was created, so that a preempted one keeps its place."""
    name: str
    """The key of that object. It breaks ties within a second in the same way before and after its pods are created."""
    created: float
    key: str


class Submitted(NamedTuple):
    """When a Job or the like was created, and its key."""

    time: float
    name: str

    @classmethod
    def of(cls, owner: WorkloadObject) -> Self | None:
        return cls(owner.created.timestamp(), owner.key) if owner.created else None
