"""The GPU models among which the queue chooses for a pod that names no model. See docs/design/gpu-models.md."""

from collections.abc import Hashable, Iterator
from datetime import datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from webhook.cluster.state import ClusterState
from webhook.model.bitsets import NodeSet
from webhook.model.budget import Budget
from webhook.model.memo import Memo
from webhook.model.nodes.constraints import GpuModel, LabelRequirements
from webhook.model.pods.pod import Pod
from webhook.model.pods.podspec import PodSpec
from webhook.policy.common import Devices, Policy, Spec
from webhook.policy.matching import MatchInput
from webhook.quota.membership import QuotaTrees, ShareMembership
from webhook.quota.usage import ShareCharge
from webhook.rules.context import PolicyContext
from webhook.rules.context_index import Index
from webhook.rules.count import count_pod
from webhook.rules.device_limit.usage import limits_with_totals
from webhook.rules.node_scope import nodes_equipped_for, nodes_with_slices

Selectors = tuple[LabelRequirements, ...]


class ModelOption(NamedTuple):
    model: GpuModel
    membership: ShareMembership | None
    """The pod's share and its cost there, if it runs on this model."""
    has_nodes: bool

    @property
    def is_too_small(self) -> bool:
        leaf, charge = self.membership or (None, ShareCharge({}, {}))
        return leaf is not None and any(cards > leaf.bounds[name].max_usable for name, cards in charge.cards.items())


class GpuModels(Index):
    """Divides the nodes into GPU models, by the node selectors of the quotas and totals that apply to a namespace."""

    def __init__(self, context: PolicyContext, now: datetime) -> None:
        super().__init__(context, now)
        self._trees = context.index(QuotaTrees, now)
        counted: list[tuple[Policy[Spec], Devices]] = [
            (share.policy, devices)
            for share in self._trees.shares
            for devices in (*share.devices.values(), share.policy.spec.devices)
            if share.is_leaf
        ]
        counted += [(policy, policy.spec.devices) for policy in limits_with_totals(context.policies)]
        self._counted = [(policy, devices) for policy, devices in counted if devices.node_requirements]
        self.selectors: Selectors = tuple(dict.fromkeys(devices.node_requirements for _, devices in self._counted))
        self._by_namespace: Memo[tuple[str, bool], tuple[object, list[Devices]]] = Memo(8192)
        self._models: Memo[tuple[Selectors, int], list[GpuModel]] = Memo(256)
        self._reach: WeakKeyDictionary[PodSpec, tuple[object, list[tuple[GpuModel, bool]]]] = WeakKeyDictionary()
        self._catalog: tuple[tuple[int, int], Hashable] | None = None

    @property
    def catalog(self) -> Hashable:
        """Return a value that changes when a model comes or goes, or gains or loses a sort of device."""
        cluster = self.context.cluster
        revision = cluster.known_labels.revision, cluster.hardware_revision
        if self.selectors and (self._catalog is None or self._catalog[0] != revision):
            offers = {**cluster.nodes.advertising, "": nodes_with_slices(cluster)}
            parts = [(model, self.nodes_of(model)) for model in self._divide(self.selectors)]
            self._catalog = (
                revision,
                frozenset((model, name) for model, nodes in parts for name in offers if nodes & offers[name]),
            )
        return self._catalog and self._catalog[1]

    def divide_namespace(self, match_input: MatchInput) -> bool:
        """Return whether an enforced policy in the pod's namespace counts devices on only some nodes."""
        return bool(self._devices_for(match_input, True))

    def options(self, pod: Pod, match_input: MatchInput, budget: Budget, enforced: bool = True) -> list[ModelOption]:
        """Return the models that the pod could get, in order of preference.

        The list is empty if the pod counts the same on every node.
        """
        context, counted = self.context, self._devices_for(match_input, enforced)
        scopes = (context.scope(devices) for devices in counted)
        if not any(
            scope.nodes and scope.nodes.is_open_for(pod) and count_pod(pod, scope, budget).items for scope in scopes
        ):
            return []
        options = []
        for model, has_nodes in self._within_reach(
            pod, tuple(dict.fromkeys(devices.node_requirements for devices in counted))
        ):
            membership = self._trees.share_of(on_model(pod, model), match_input, budget, until_kueue_admits=True)
            membership = membership if membership and (membership.leaf.queues or not enforced) else None
            options.append(ModelOption(model, membership, has_nodes))
        present = [option for option in options if option.has_nodes]
        # A model that no quota names is left to the pods that ask for it, and to those that can run on no other.
        if any(option.membership for option in present or options):
            options = [option for option in options if option.membership]
        # Nodes that a selector names may be about to be added. There is no reason to expect any other new nodes.
        options = [option for option in options if option.model.inside or option.has_nodes or not present]
        return sorted(options, key=lambda option: (option.is_too_small, not option.has_nodes))

    def nodes_of(self, model: GpuModel, cluster: ClusterState | None = None) -> NodeSet:
        """Return the model's nodes in the real cluster, or in `cluster`, which is one of the context's spares."""
        cluster = cluster or self.context.cluster
        nodes = cluster.nodes.everyone
        for selector in model.inside:
            nodes &= self.context.node_scope(selector).nodes_in(cluster)
        for selector in model.outside:
            nodes &= ~self.context.node_scope(selector).nodes_in(cluster)
        return nodes

    def is_on(self, pod: Pod, model: GpuModel) -> bool:
        """Return whether a pod that is past the queue counts as being on this model."""
        selectors = (*model.inside, *model.outside)
        return all(
            self.context.node_scope(selector).includes(pod) == model.is_inside(selector) for selector in selectors
        )

    def _within_reach(self, pod: Pod, selectors: Selectors) -> list[tuple[GpuModel, bool]]:
        """Return the models that the pod could land on, each with whether it has nodes for the pod.

        Identical pods share one spec object, so the answer is cached by spec.
        """
        context, cluster = self.context, self.context.cluster
        key = selectors, cluster.known_labels.revision, cluster.hardware_revision
        if (known := self._reach.get(pod.spec)) is None or known[0] != key:
            equipped = [(state, nodes_equipped_for(pod, state)) for state in (cluster, *context.spares)]
            models = (model for model in self._divide(selectors) if self._could_land_on(pod, model))
            reach = [(model, any(self.nodes_of(model, state) & nodes for state, nodes in equipped)) for model in models]
            known = self._reach[pod.spec] = key, reach
        return known[1]

    def _could_land_on(self, pod: Pod, model: GpuModel) -> bool:
        inside, outside = (
            [self.context.node_scope(selector) for selector in part] for part in (model.inside, model.outside)
        )
        return all(nodes.includes(pod) for nodes in inside) and all(
            nodes.is_open_for(pod) or not nodes.includes(pod) for nodes in outside
        )

    def _devices_for(self, match_input: MatchInput, enforced: bool) -> list[Devices]:
        """Return the `devices` with node selectors that may count the pods of this namespace.

        Only the namespace is matched, so that all the pods of a group have the same models.
        """
        if not self._counted:
            return []
        name, labels = match_input.namespace, match_input.namespace_labels
        if (known := self._by_namespace.get((name, enforced))) is None or known[0] != labels:
            devices_by_key = {
                devices.cache_key: devices
                for policy, devices in self._counted
                if (policy.is_enforced or not enforced) and policy.spec.covers_namespace(name, labels, self.now)
            }
            known = self._by_namespace.put((name, enforced), (labels, list(devices_by_key.values())))
        return known[1]

    def _divide(self, selectors: Selectors) -> list[GpuModel]:
        """Return the models into which the selectors divide the nodes, those under the fewest selectors first.

        A selector that matches no node is a model too, since its nodes may be added later.
        """
        key = selectors, self.context.cluster.known_labels.revision
        if (models := self._models.get(key)) is None:
            parts = {
                part
                for cluster in (self.context.cluster, *self.context.spares)
                for part in self._parts(selectors, cluster)
            }
            parts |= {(), *((position,) for position in set(range(len(selectors))).difference(*parts))}
            models = [
                GpuModel(
                    tuple(selectors[position] for position in part),
                    tuple(selector for position, selector in enumerate(selectors) if position not in part),
                )
                for part in sorted(parts, key=lambda part: (len(part), part))
            ]
            self._models.put(key, models)
        return models

    def _parts(self, selectors: Selectors, cluster: ClusterState) -> Iterator[tuple[int, ...]]:
        """Return, for each sort of node, the positions of the selectors that it meets."""
        parts: dict[tuple[int, ...], NodeSet] = {(): cluster.nodes.everyone}
        for position, selector in enumerate(selectors):
            selected = self.context.node_scope(selector).nodes_in(cluster)
            halves = (
                half
                for met, nodes in parts.items()
                for half in (((*met, position), nodes & selected), (met, nodes & ~selected))
            )
            parts = {met: nodes for met, nodes in halves if nodes}
        return iter(parts)


def on_model(pod: Pod, model: GpuModel | None) -> Pod:
    """Return a copy of the pod that is counted as if it ran on this model, or the pod itself if there is no model."""
    return replace(pod, model=model) if model else pod
