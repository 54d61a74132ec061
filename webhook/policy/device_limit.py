"""The schema of DeviceLimit."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from webhook.model.errors import FieldError, FieldPath
from webhook.model.resources import is_requested
from webhook.policy.common import Spec
from webhook.policy.fields import Number, TimeSpan, Whole
from webhook.policy.matching import Match


class DeviceLimit(Spec):
    """Caps devices for each container, pod and namespace, and in total, and how long a pod may keep them."""

    max_per_container: Whole | None = None
    """Devices that one container may use."""
    max_per_pod: Whole | None = None
    """Devices that one pod may ask for. 0 forbids these devices."""
    max_per_device: dict[str, Number] = Field(default_factory=dict, max_length=32)
    """What a pod may request of resources such as `cpu` and `memory`, for each device that it asks for."""
    max_per_namespace: Number | None = None
    """Cards that the matching pods of one namespace may hold."""
    max_total: Number | None = None
    """Cards that all matching pods may hold."""
    admin_access: Literal["Count", "Exempt", "Deny"] = "Count"
    """How to treat `adminAccess` requests and Intel's `*_monitoring` resources."""
    default_runtime: TimeSpan | None = None
    """`activeDeadlineSeconds` for a pod that has none."""
    max_runtime: TimeSpan | None = None
    """The longest `activeDeadlineSeconds`. Also the default, if there is no shorter one."""

    @field_validator("default_runtime", "max_runtime")
    @classmethod
    def _is_a_deadline(cls, runtime: timedelta | None) -> timedelta | None:
        if runtime is not None and runtime < timedelta(seconds=1):
            raise ValueError("must be at least 1s")
        return runtime

    @model_validator(mode="after")
    def _names_resources(self) -> Self:
        for name in (name for name in self.max_per_device if not is_requested(name)):
            raise FieldError(("maxPerDevice", name), "is not a resource that pods request, such as cpu")
        return self

    @model_validator(mode="after")
    def _default_is_allowed(self) -> Self:
        if self.default_runtime and self.max_runtime and self.default_runtime > self.max_runtime:
            raise ValueError("defaultRuntime must not exceed maxRuntime")
        return self

    @property
    def has_totals(self) -> bool:
        return self.max_per_namespace is not None or self.max_total is not None

    @property
    def has_caps(self) -> bool:
        return self.max_per_container is not None or self.max_per_pod is not None or self.has_totals

    @property
    def limits_each_pod(self) -> bool:
        caps_devices = self.max_per_container is not None or self.max_per_pod is not None
        return caps_devices or bool(self.max_per_device) or self.admin_access == "Deny"

    def stored_pod_matches(self) -> Mapping[FieldPath, Match | None]:
        return self.own_matches() if self.has_totals else {}
