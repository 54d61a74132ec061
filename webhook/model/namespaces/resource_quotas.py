"""ResourceQuotas: how much more a namespace may create."""

from typing import NamedTuple

import msgspec

from webhook.model.budget import Pause, paced
from webhook.model.decoding import Json, Partial, QuantityText, decode
from webhook.model.nodes.constraints import LabelRequirements, Requirement
from webhook.model.resources import Resources, read_amount

CLASS_QUOTA_SUFFIX = ".deviceclass.resource.k8s.io/devices"
_SHORT_NAMES = ("cpu", "memory", "ephemeral-storage")
_POD_COUNTS = ("pods", "count/pods")


class ResourceQuota(NamedTuple):
    headroom: Resources
    """How much more it allows of devices of each class, pods, and their requests and limits. CPU is in thousandths."""
    hard: Resources
    """How much it allows in all."""
    scopes: LabelRequirements
    """What a pod must be for it to count. Each key is the name of a scope."""


class _Scope(Partial):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Partial):
    match_expressions: tuple[_Scope, ...] = ()


class _Status(Partial):
    used: dict[str, QuantityText] = msgspec.field(default_factory=dict)


class _Spec(Partial):
    hard: dict[str, QuantityText] = msgspec.field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = msgspec.field(default_factory=_ScopeSelector)


class _Quota(Partial):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def read_resource_quota(raw: Json, pause: Pause = None) -> ResourceQuota:
    """Return the quota's headroom and scopes. `cpu` and its like are filed as `requests.cpu`, which means the same."""
    quota, headroom, hard = decode(raw, _Quota), dict[str, int](), dict[str, int]()
    for written in paced(quota.spec.hard, pause):
        name = f"requests.{written}" if written in _SHORT_NAMES or written.startswith("hugepages-") else written
        if name.endswith(CLASS_QUOTA_SUFFIX) or name.startswith(("requests.", "limits.")) or name in _POD_COUNTS:
            resource = name.removeprefix("requests.").removeprefix("limits.")
            used = read_amount(resource, quota.status.used.get(written, 0), ("status", "used"))
            limit = read_amount(resource, quota.spec.hard[written], ("spec", "hard"))
            hard[name] = min(limit, hard.get(name, limit))
            headroom[name] = min(limit - used, headroom.get(name, limit - used))
    selected = (
        Requirement(expression.scope_name, expression.operator, expression.values)
        for expression in quota.spec.scope_selector.match_expressions
    )
    return ResourceQuota(headroom, hard, (*(Requirement(scope, "Exists") for scope in quota.spec.scopes), *selected))
