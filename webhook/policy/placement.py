"""The schema of Placement."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from webhook.model.errors import FieldError, FieldPath
from webhook.policy.common import Spec
from webhook.policy.fields import LABEL_KEY, Model, PositiveTimeSpan
from webhook.policy.matching import Match


class TopologyLevel(Model):
    key: Annotated[str, Field(pattern=LABEL_KEY, max_length=317)]
    """A node label, such as the rack's. It must not change under a running pod."""
    required: bool = False
    """A group gets one value of it, or waits. Otherwise one if possible, and else as few as possible."""


class Placement(Spec):
    """Chooses the nodes of GPU pods, and starts the pods of a job together."""

    strategy: Literal["Pack", "Scheduler"] = "Pack"
    """`Pack` keeps whole nodes free. `Scheduler` leaves the choice of node alone."""
    groups: Literal["Labelled", "Auto"] = "Labelled"
    """`Auto` also makes groups of Indexed Jobs and JobSets, without labels."""
    keep_together: tuple[TopologyLevel, ...] = Field(default=(), max_length=8)
    """For groups, by node label, the tightest first."""
    group_timeout: PositiveTimeSpan | None = None
    """How long a group may be broken before it is stopped and requeued, unless its share says. Default: `5m`."""

    def stored_pod_matches(self) -> Mapping[FieldPath, Match | None]:
        return self.own_matches()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        keys = [level.key for level in self.keep_together]
        for position, key in enumerate(keys):
            if key in keys[:position]:
                raise FieldError(("keepTogether", position, "key"), f'"{key}" is given twice')
        for problem in self.unrepeatable_conditions():
            raise problem
        return self
