"""The schema of ClaimDefaults."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from webhook.model.decoding import Json
from webhook.model.dra.claims import MOST_DEVICES_PER_CLAIM
from webhook.policy.common import Spec
from webhook.policy.fields import LABEL_TEXT, SUBDOMAIN, DeviceSelector, Model, Name, Positive, QuantityString

REQUESTED = "requested"
"""The name of the subrequest that holds the user's own request."""

# What the API server would refuse in a subrequest must be refused here, or it breaks every claim that gets it.
_LARGEST = 2**31 - 1


class Requests(Model):
    """Which requests to rewrite. Default: all for the policy's `devices`."""

    device_class_name: Name | None = None
    """Only requests for this class."""
    selecting: DeviceSelector | None = None
    """Only requests that match some published device, and only devices like this."""


class Cel(Model):
    expression: DeviceSelector


class CelSelector(Model):
    cel: Cel


class DeviceToleration(Model):
    key: Annotated[str, Field(pattern=rf"^(({SUBDOMAIN}/)?{LABEL_TEXT})?$", max_length=317)] | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Annotated[str, Field(pattern=rf"^({LABEL_TEXT})?$")] | None = None
    effect: Literal["NoSchedule", "NoExecute"] | None = None
    toleration_seconds: Annotated[int, Field(ge=-_LARGEST, le=_LARGEST)] | None = None

    @model_validator(mode="after")
    def _exists_has_no_value(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("operator Exists takes no value")
        return self


class CapacityRequests(Model):
    requests: dict[str, QuantityString]


class DefaultSubRequest(Model):
    """A `firstAvailable` entry. What it leaves out comes from the user's request."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")]
    """A DNS label, unique in the policy and not `requested`."""
    device_class_name: Name | None = None
    selectors: Annotated[tuple[CelSelector, ...], Field(max_length=32)] | None = None
    """Under `prefer`, added to the user's selectors. Under `fallback`, used in their place."""
    allocation_mode: Literal["ExactCount", "All"] | None = None
    count: Positive | None = None
    tolerations: Annotated[tuple[DeviceToleration, ...], Field(max_length=16)] | None = None
    capacity: CapacityRequests | None = None

    @model_validator(mode="after")
    def _count_is_possible(self) -> Self:
        if self.allocation_mode == "All" and self.count:
            raise ValueError("allocationMode All takes no count")
        if self.count and self.count > MOST_DEVICES_PER_CLAIM:
            raise ValueError(f"count must not exceed {MOST_DEVICES_PER_CLAIM}, the most that one claim can get")
        return self

    def as_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class ClaimDefaults(Spec):
    """Rewrites `exactly` requests to `firstAvailable`, with alternatives before and after the user's own."""

    requests: Requests = Field(default_factory=Requests)
    prefer: tuple[DefaultSubRequest, ...] = ()
    """Tried before the user's request, and narrower than it."""
    fallback: tuple[DefaultSubRequest, ...] = ()
    """Tried after the user's request."""

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        names = [REQUESTED, *(default.name for default in (*self.prefer, *self.fallback))]
        if len(names) == 1:
            raise ValueError("needs at least one entry under prefer or fallback")
        if repeated := next((name for name in names if names.count(name) > 1), None):
            taken = "is reserved for the user's own request" if repeated == REQUESTED else "is used twice"
            raise ValueError(f'the name "{repeated}" under prefer or fallback {taken}')
        return self
