"""Builds the trees that FairShare policies form, with each share's quota, guaranteed quota and maximum.

`usage.py` checks what shares use against these figures.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import NamedTuple

from webhook.model.nodes.constraints import Toleration
from webhook.model.quantity import Amount, format_amount, format_quantity
from webhook.policy.common import Devices, Policy
from webhook.policy.fair_share import FairShare
from webhook.policy.matching import MatchInput
from webhook.quota.last_valid import KeptShare, is_leaf
from webhook.quota.links import TreeProblem, broken_links, no_quota

_ASSUMED_QUOTA = "gpu"
_INHERITED = (
    "reclaim",
    "preempt",
    "min_runtime",
    "protected",
    "usage_half_life",
    "when_no_room",
    "kueue_pods",
    "group_timeout",
    "max_grace_period",
    "stop_policy",
    "queueing_strategy",
    "priority_classes",
)
DEFAULT_MAX_GRACE_PERIOD = timedelta(minutes=15)

Cards = Mapping[str, Amount]
"""By quota name."""


class Bounds(NamedTuple):
    """One share's figures for one quota name."""

    nominal: Amount
    quota: Amount
    """The nominal quota and what its children lend."""
    guaranteed: Amount
    cap: Amount | None
    """The most that the share may use, however much is free elsewhere."""
    max_usable: Amount = 0


@dataclass(slots=True, eq=False, repr=False)
class QuotaNode:
    policy: Policy[FairShare]
    is_leaf: bool
    """Whether the share matches pods."""
    path: tuple["QuotaNode", ...] = ()
    """The share itself, and then its ancestors up to the root."""
    children: list["QuotaNode"] = field(default_factory=list)
    bounds: dict[str, Bounds] = field(default_factory=dict)
    """The share's figures for every quota name in its tree."""
    devices: dict[str, Devices] = field(default_factory=dict)
    resources: dict[str, str] = field(default_factory=dict)
    """Each quota name is a key of either `devices` or `resources`."""
    tolerations: dict[str, tuple[Toleration, ...]] = field(default_factory=dict)
    """By quota name."""
    problem: TreeProblem | None = None
    is_detached: bool = False
    """True if its tree is broken and no valid version is known.

    The share may then have more quota than it seems to, so it refuses no pod as too large.
    """
    allows_eviction: bool = True
    """Whether the queue may evict this share's pods, or evict other pods for them."""
    spec: FairShare = field(init=False)
    """The policy's spec, with the fields that the share inherits filled in."""

    def __post_init__(self) -> None:
        self.spec = self.policy.spec

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def parent(self) -> "QuotaNode | None":
        return self.path[1] if len(self.path) > 1 else None

    @property
    def root(self) -> "QuotaNode":
        return self.path[-1]

    @property
    def queues(self) -> bool:
        return self.policy.is_enforced

    @property
    def reclaims(self) -> bool:
        return self.allows_eviction and self.spec.reclaim == "Evict"

    @property
    def preempts(self) -> bool:
        return self.allows_eviction and self.spec.preempt == "LowerPriority"

    @property
    def evicts(self) -> bool:
        return self.reclaims or self.preempts

    @property
    def needs_eviction_right(self) -> bool:
        return self.evicts or self.is_drained

    @property
    def is_held(self) -> bool:
        """Return whether `stopPolicy` keeps workloads from starting. This is unrelated to a Reservation's hold."""
        return self.queues and self.spec.stop_policy in ("Hold", "HoldAndDrain")

    @property
    def is_drained(self) -> bool:
        return self.queues and self.spec.stop_policy == "HoldAndDrain"

    @property
    def is_strict(self) -> bool:
        return self.spec.queueing_strategy == "StrictFIFO"

    @property
    def counted_devices(self) -> Collection[Devices]:
        """Return the devices that a pod must ask for to belong to this share.

        If the share has only `resource` quotas, those are the policy's `devices`.
        """
        return self.devices.values() if self.devices or not self.resources else (_nearest_devices(self),)

    def spell(self, name: str, amount: Amount) -> str:
        """Return an amount of the named quota as text, such as `2` or `64Gi`."""
        return format_quantity(amount) if name in self.resources else format_amount(amount)

    @property
    def max_grace_period(self) -> timedelta:
        return DEFAULT_MAX_GRACE_PERIOD if self.spec.max_grace_period is None else self.spec.max_grace_period

    @property
    def skips_kueue_pods(self) -> bool:
        return self.spec.kueue_pods != "Queue"

    def protects(self, match_input: MatchInput) -> bool:
        return self.spec.protected is not None and self.spec.protected.matches(match_input, on_error=False)


def build_trees(policies: Sequence[Policy[FairShare]]) -> list[QuotaNode]:
    """Return all the shares, each followed by its descendants.

    A share whose parent cannot be used becomes a root, with a `problem`.
    """
    parents = {policy.name: policy.spec.parent for policy in policies}
    inner, broken = {parent for name, parent in parents.items() if parent != name}, broken_links(parents)
    shares = {policy.name: QuotaNode(policy, is_leaf(policy, policy.name in inner)) for policy in policies}
    roots: list[QuotaNode] = []
    for name, share in shares.items():
        parent = None if name in broken else parents[name]
        (shares[parent].children if parent else roots).append(share)
    return [share for root in roots for share in _tree(root, broken.get(root.name))]


def _tree(root: QuotaNode, problem: TreeProblem | None) -> list[QuotaNode]:
    shares = _descend(root, ())
    names = list(dict.fromkeys(quota.name for share in shares for quota in share.policy.spec.quotas))
    if not names and (problem or root.children):
        # These shares are meant to borrow, so they own none of the devices that they count.
        names, problem = [_ASSUMED_QUOTA], problem or no_quota(root.name)
    _note_problems(shares, problem if names else no_quota(root.name, "it queues nothing"))
    for name in names:
        for share in reversed(shares):
            share.bounds[name] = _bounds(share, name)
        quotas = (quota for share in shares for quota in share.policy.spec.quotas if quota.name == name)
        resource, elsewhere = (
            next((quota.resource for quota in quotas if quota.resource), None),
            _devices_of_quota(name, shares),
        )
        for share in shares:
            bounds = share.bounds[name]
            max_usable = bounds.guaranteed + share.parent.bounds[name].max_usable if share.parent else bounds.quota
            share.bounds[name] = bounds._replace(
                max_usable=max_usable if bounds.cap is None else min(max_usable, bounds.cap)
            )
            if resource:
                share.resources[name] = resource
            else:
                share.devices[name] = _devices_of_quota(name, share.path) or elsewhere or _nearest_devices(share)
                share.tolerations[name] = _tolerations(name, share.path)
    for share in shares:
        # A share prefers GPU models in the order of its own quotas, and then of its ancestors' quotas.
        preferred = (quota.name for above in share.path for quota in above.policy.spec.quotas)
        share.devices = {name: share.devices[name] for name in (*preferred, *names) if name in share.devices}
    return shares


def _note_problems(shares: list[QuotaNode], root_problem: TreeProblem | None) -> None:
    for share in shares:
        recorded_problem = share.policy.problem if isinstance(share.policy, KeptShare) else None
        share.problem = root_problem or recorded_problem or (share.parent.problem if share.parent else None)
    is_valid = not any(share.problem for share in shares)
    for share in shares:
        share.is_detached, share.allows_eviction = root_problem is not None, is_valid
        if share.is_leaf and share.children:
            pod_source = "a `match`" if share.spec.match else "waiting pods of its own"
            message = f'"{share.name}" has both {pod_source} and children, such as "{share.children[0].name}"'
            outcome = "it still queues the pods that no other enforced share matches, and evicts nobody"
            share.problem, share.allows_eviction = share.problem or TreeProblem("HasChildren", message, outcome), False


def _descend(share: QuotaNode, above: tuple[QuotaNode, ...]) -> list[QuotaNode]:
    share.path = (share, *above)
    if above:
        unset = (name for name in _INHERITED if getattr(share.spec, name) is None)
        share.spec = share.spec.model_copy(update={name: getattr(above[0].spec, name) for name in unset})
        if (message := above[0].policy.spec.message) and share.spec.message is None:
            share.policy = replace(share.policy, spec=share.policy.spec.model_copy(update={"message": message}))
    return [share, *(descendant for child in share.children for descendant in _descend(child, share.path))]


def _bounds(share: QuotaNode, name: str) -> Bounds:
    given = next((quota for quota in share.policy.spec.quotas if quota.name == name), None)
    nominal = given.nominal if given else 0
    lending, borrowing = (given.lending_limit, given.borrowing_limit) if given else (None, None)
    quota = nominal + sum(child.bounds[name].quota - child.bounds[name].guaranteed for child in share.children)
    if share.parent is None:
        return Bounds(nominal, quota, 0, quota)
    guaranteed = 0 if lending is None else max(0, quota - lending)
    return Bounds(nominal, quota, guaranteed, None if borrowing is None else quota + borrowing)


def _devices_of_quota(name: str, shares: Iterable[QuotaNode]) -> Devices | None:
    """Return the devices that a quota name stands for, according to the first of these shares that defines it."""
    for spec in (share.policy.spec for share in shares):
        for quota in spec.quotas:
            if quota.name == name and (quota.devices or spec.devices.model_fields_set):
                return _narrowed(quota.devices, spec.devices) if quota.devices else spec.devices
    return None


def _tolerations(name: str, shares: Iterable[QuotaNode]) -> tuple[Toleration, ...]:
    given = (quota.tolerations for share in shares for quota in share.policy.spec.quotas if quota.name == name)
    nearest = next((tolerations for tolerations in given if tolerations is not None), ())
    return tuple(
        Toleration(toleration.key, toleration.operator, toleration.value, toleration.effect) for toleration in nearest
    )


def _narrowed(quota_devices: Devices, policy_devices: Devices) -> Devices:
    """Return a quota's `devices`, with the policy's node selector and fractions wherever the quota sets none."""
    inherited = (policy_devices.model_fields_set - quota_devices.model_fields_set) & {"node_selector", "fractions"}
    return Devices.model_construct(
        **{name: getattr(policy_devices if name in inherited else quota_devices, name) for name in Devices.model_fields}
    )


def _nearest_devices(share: QuotaNode) -> Devices:
    given = (ancestor.policy.spec.devices for ancestor in share.path if ancestor.policy.spec.devices.model_fields_set)
    return next(given, share.policy.spec.devices)
