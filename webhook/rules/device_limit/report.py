"""What is in use under a DeviceLimit's totals, for people to read."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from webhook.model.budget import Pause
from webhook.model.quantity import Amount
from webhook.rules.context import PolicyContext
from webhook.rules.device_limit.caps import LimitPolicy
from webhook.rules.device_limit.usage import LimitUsageIndex


class LimitReport(NamedTuple):
    policy: LimitPolicy
    used: Amount | None = None
    """None if the policy has no total, since only totals are counted."""
    by_namespace: Mapping[str, Amount | None] = {}
    """None where it is not known."""


def limit_report(policy: LimitPolicy, context: PolicyContext, now: datetime, pause: Pause = None) -> LimitReport:
    if not policy.spec.has_totals:
        return LimitReport(policy)
    account = LimitUsageIndex.current(context, now, pause).accounts[policy.name]
    return LimitReport(policy, account.total, account.by_namespace.copy())
