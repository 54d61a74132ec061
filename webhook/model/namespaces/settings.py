"""Objects that shape other objects: namespaces, limit ranges, runtime and priority classes."""

import msgspec

from webhook.model.decoding import Json, Metadata, Partial, QuantityText, decode


class Named(Partial):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class LimitRangeItem(Partial):
    type: str = ""
    max: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    default: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    default_request: dict[str, QuantityText] = msgspec.field(default_factory=dict)


class _Limits(Partial):
    limits: tuple[LimitRangeItem, ...] = ()


class _LimitRange(Partial):
    spec: _Limits = msgspec.field(default_factory=_Limits)


class _Overhead(Partial):
    pod_fixed: dict[str, QuantityText] = msgspec.field(default_factory=dict)


class _Scheduling(Partial):
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    tolerations: list[Json] = msgspec.field(default_factory=list)


class RuntimeClass(Partial):
    overhead: _Overhead = msgspec.field(default_factory=_Overhead)
    scheduling: _Scheduling = msgspec.field(default_factory=_Scheduling)


class PriorityClass(Partial):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


def read_container_limits(raw: Json) -> tuple[LimitRangeItem, ...]:
    return tuple(limit for limit in decode(raw, _LimitRange).spec.limits if limit.type == "Container")
