"""The schema of Reservation."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from webhook.model.errors import FieldError, FieldPath
from webhook.model.nodes.constraints import LabelRequirements
from webhook.model.resources import Resources, read_resources
from webhook.model.text import spelled
from webhook.policy.common import Spec
from webhook.policy.fields import Model, Positive, QuantityString, TimeSpan, Whole
from webhook.policy.matching import LabelSelector, Match
from webhook.policy.placement import TopologyLevel
from webhook.policy.windows import Window, cron_line, moment_of, starts_after, starts_closer_than

MOST_PODS = 5000


def _zone_name(name: str) -> str:
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        if ZoneInfo(name).key != "localtime":
            return name
    raise ValueError(f'"{name}" is not an IANA time zone, such as Europe/Berlin or UTC')


def _plausible(start: datetime) -> datetime:
    if not 2000 <= start.year < 3000:
        raise ValueError("must be a time such as 2027-01-31T03:00:00Z, in the years 2000 to 2999")
    return start


class PerPod(Model):
    """What each of the owner's pods needs on one node."""

    devices: Whole = 1
    """Devices of the policy's `devices`, from a device plugin or through DRA."""
    cpu: QuantityString | None = None
    """CPUs, as in a container's requests."""
    memory: QuantityString | None = None
    """Memory, as in a container's requests."""

    @cached_property
    def requests(self) -> Resources:
        asked = read_resources({"cpu": self.cpu or 0, "memory": self.memory or 0}, ())
        return {name: amount for name, amount in asked.items() if amount}


class Reservation(Spec):
    """Holds whole nodes for a window of time."""

    node_selector: LabelSelector = Field(default_factory=LabelSelector)
    """The nodes to choose from. Default: all."""
    schedule: Annotated[str, Field(max_length=500), AfterValidator(cron_line)] | None = None
    """When windows start, as a cron line of five fields. Give this or `start`."""
    start: Annotated[datetime, AfterValidator(_plausible)] | None = None
    """The start of a single window, in RFC 3339. Without an offset, it is read in `timeZone`."""
    time_zone: Annotated[str, Field(max_length=100), AfterValidator(_zone_name)] = "UTC"
    """An IANA name. A repeated hour opens once, and a skipped one opens when the gap ends."""
    duration: TimeSpan
    """How long a window stays open, such as `1h30m`."""
    lead_time: TimeSpan = Field(default_factory=timedelta)
    """How long before the window the hold starts, so that the nodes can drain. Default: 0."""
    pods: Annotated[Positive, Field(le=MOST_PODS)] = 1
    """How many of the owner's pods to hold capacity for. While the window is open, as many go before any share."""
    per_pod: PerPod = Field(default_factory=PerPod)
    """What each of them needs."""
    keep_together: Annotated[tuple[TopologyLevel, ...], Field(max_length=8)] | None = None
    """Holds nodes that share these labels, the tightest first. Default: as the owner's Placements. `[]` opts out."""
    nodes: Literal["All"] | None = None
    """`All` holds every matching node for the whole window, in place of `pods` and `perPod`."""
    release: Literal["WhenBound", "AtEnd"] = "WhenBound"
    """`WhenBound` ends the hold once `pods` of the owner's pods are bound. `AtEnd` holds for the whole window."""
    owner: Match | None = Field(default=None, alias="for")
    """The owner: the pods that may use the held nodes. Leave it out, with `nodes: All`, for a maintenance window."""
    when_blocked: Literal["Deny", "Wait"] = "Deny"
    """For a non-owner pod that fits only on held nodes. `Wait` admits it and lets it wait."""
    at_start: Literal["Alert", "Evict"] = "Alert"
    """For non-owner pods still on the held nodes at the start. `Evict` respects disruption budgets."""
    hold_against: Literal["DevicePods", "AllPods"] = "DevicePods"
    """`AllPods` keeps pods without devices away too."""

    @cached_property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)

    @cached_property
    def node_requirements(self) -> LabelRequirements:
        return self.node_selector.requirements + self.devices.node_requirements

    @property
    def ends_when_bound(self) -> bool:
        return self.release == "WhenBound" and not self.nodes

    @property
    def pod_limit(self) -> int:
        """Return how many of the owner's pods the reservation is for."""
        return MOST_PODS if self.nodes else self.pods

    def windows(self, now: datetime) -> Iterator[Window]:
        """Yield the windows that have not ended, in order."""
        after = now - self.duration
        if self.start is None:
            starts = starts_after(self.schedule or "", self.zone, after)
        else:
            only = self.start.astimezone(UTC) if self.start.tzinfo else moment_of(self.start, self.zone)
            starts = iter([only] if only > after else [])
        return (Window(start - self.lead_time, start, start + self.duration) for start in starts)

    @model_validator(mode="after")
    def _says_what_it_holds(self) -> Self:
        if self.owner is None and not self.nodes:
            raise FieldError(("for",), "is required, except with `nodes: All` for a maintenance window")
        for name in self.model_fields_set & {"pods", "per_pod"} if self.nodes else ():
            raise FieldError((to_camel(name),), "cannot be given together with `nodes: All`")
        if self.nodes and "release" in self.model_fields_set and self.release == "WhenBound":
            raise FieldError(("release",), "must be AtEnd with `nodes: All`, which counts no pods")
        return self

    @model_validator(mode="after")
    def _levels_are_sound(self) -> Self:
        keys = [level.key for level in self.keep_together or ()]
        if keys and self.nodes:
            raise FieldError(("keepTogether",), "cannot be given together with `nodes: All`; narrow `nodeSelector`")
        for position, key in enumerate(keys):
            if key in keys[:position]:
                raise FieldError(("keepTogether", position, "key"), f'"{key}" is given twice')
        return self

    @model_validator(mode="after")
    def _windows_are_sound(self) -> Self:
        if self.schedule is None and self.start is None:
            raise FieldError(("schedule",), "is required, or `start` for a single window")
        if self.schedule and self.start:
            raise FieldError(("start",), "cannot be given together with `schedule`")
        if not self.duration:
            raise FieldError(("duration",), "must be longer than 0s")
        for problem in self.unrepeatable_conditions(only="userInfo"):
            raise problem
        length = self.lead_time + self.duration
        if self.schedule and (overlap := starts_closer_than(length, self.schedule, self.zone)):
            gap, when = overlap
            too_long = f"leadTime plus duration is {spelled(length)}, which overlaps the next window"
            cause = f"the schedule's starts are {spelled(gap)} apart{when}"
            raise FieldError(("duration" if self.duration > gap else "leadTime",), f"{too_long}: {cause}")
        return self

    def stored_pod_matches(self) -> Mapping[FieldPath, Match | None]:
        return {("for",): self.owner} | self.own_matches()
