"""Builds the pins that keep a gated pod to some nodes.

A nominated node is only a hint, so what must be true is written into the pod's spec. A restarting kubelet fails running
pods whose node no longer meets their affinity, and feature discovery takes its labels away while it restarts. So no pin
needs such a label to be there.
"""

from collections.abc import Iterable
from itertools import islice

from webhook.model.bitsets import NodeSet
from webhook.model.decoding import Json
from webhook.model.nodes.constraints import NODE_NAME, GpuModel, LabelRequirements, Requirement, opposite
from webhook.model.nodes.node import HOSTNAME_LABEL, NodeIndex
from webhook.model.pods.pod import Pod
from webhook.quota.gpu_models import GpuModels
from webhook.rules.node_scope import contradict, nodes_equipped_for
from webhook.rules.vendors import is_discovered

MOST_HOSTS = 100
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def pin_patch(pod: Pod, pins: Iterable[Requirement], affinity: Json | None) -> Json:
    """Return a patch that adds the pins to the pod's spec. `affinity` is the pod's own, as it is stored.

    `nodeSelector` and the node affinity are each atomic to a server-side apply, so the patch uses a field that the
    pod's author has left alone if possible.
    """
    constraints = pod.spec.node_constraints
    if not (pins := [pin for pin in pins if pin not in constraints.node_selector]):
        return {}
    taken = {requirement.key for requirement in constraints.node_selector} | {NODE_NAME}
    are_labels = all(pin.operator == "In" and len(pin.values) == 1 and pin.key not in taken for pin in pins)
    if are_labels and (constraints.affinity or not constraints.node_selector):
        return {"nodeSelector": {pin.key: next(iter(pin.values)) for pin in pins}}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": narrowed_terms(affinity, pins)}}}}


def narrowed_terms(affinity: Json | None, pins: Iterable[Requirement]) -> list[Json]:
    """Return the required node selector terms of a pod's `affinity`, each with the pins added."""
    added: dict[str, list[Json]] = {}
    for pin in pins:
        written = {"key": pin.key, "operator": pin.operator} | ({"values": sorted(pin.values)} if pin.values else {})
        added.setdefault("matchFields" if pin.key == NODE_NAME else "matchExpressions", []).append(written)
    terms = (((affinity or {}).get("nodeAffinity") or {}).get(REQUIRED) or {}).get("nodeSelectorTerms")
    # An empty term matches no node, and must stay so.
    narrowed = [term and term | {part: [*term.get(part, ()), *added[part]] for part in added} for term in terms or ()]
    return narrowed or ([added] if added else [])


def node_pin(node: str, index: NodeIndex) -> Requirement:
    """Return the requirement that pins a pod to one node."""
    here = index.named((node,))
    names = hostnames(here, here, index)
    return Requirement(HOSTNAME_LABEL, "In", names) if names else Requirement(NODE_NAME, "In", (node,))


def model_pins(pod: Pod, model: GpuModel, node: str, models: GpuModels) -> LabelRequirements:
    """Return the requirements that pin a pod to a GPU model. `node` is the node that has room for it, if any."""
    index = models.context.cluster.nodes
    model_nodes, equipped = models.nodes_of(model), nodes_equipped_for(pod, models.context.cluster)
    if node:
        if not (first := hostnames(index.named((node,)), model_nodes, index)):
            return (Requirement(NODE_NAME, "In", (node,)),)
        # The list starts at the pod's node, so that pods which lose their node do not all fall back on the same few.
        later = -1 << index.slots[node]
        fallbacks = (
            *hostnames(model_nodes & equipped & later, model_nodes, index),
            *hostnames(model_nodes & equipped & ~later, model_nodes, index),
        )
        return (Requirement(HOSTNAME_LABEL, "In", tuple(dict.fromkeys((*first, *fallbacks)))[:MOST_HOSTS]),)
    # Without a node, the pod may wait for long, and for a node that does not exist yet. So it is pinned by labels.
    pins = [requirement for selector in model.inside for requirement in selector]
    for selector in model.outside:
        if not contradict(selector, pins):
            pins.append(
                opposite(
                    min(selector, key=lambda requirement: (index.meeting((requirement,)) & model_nodes).bit_count())
                )
            )
    pins = [lasting for pin in pins for lasting in _lasting(pin, models)]
    if strays := hostnames(index.meeting(pins) & equipped & ~model_nodes, ~model_nodes, index):
        pins.append(Requirement(HOSTNAME_LABEL, "NotIn", strays))
    return tuple(pins)


def hostnames(nodes: NodeSet, within: NodeSet, index: NodeIndex) -> tuple[str, ...]:
    """Return up to `MOST_HOSTS` of the nodes' hostname labels, leaving out any that a node outside `within` has too."""
    names = (node.labels.get(HOSTNAME_LABEL) for node in index.nodes_in(nodes))
    having = index.by_label(HOSTNAME_LABEL)
    return tuple(islice((name for name in names if name and not having[name] & ~within), MOST_HOSTS))


def _lasting(pin: Requirement, models: GpuModels) -> LabelRequirements:
    """Return the pin in a form that still holds if its label goes missing.

    For a label of feature discovery, that form is `NotIn` with all the other values that are known.
    """
    if pin.operator in ("NotIn", "DoesNotExist") or not is_discovered(pin.key):
        return (pin,)
    known = {
        value
        for cluster in (models.context.cluster, *models.context.spares)
        for value in cluster.nodes.label_values(pin.key)
    }
    known.update(
        value
        for selector in models.selectors
        for requirement in selector
        if requirement.key == pin.key
        for value in requirement.values
    )
    other_values = tuple(sorted(value for value in known if not pin.accepts(value)))
    return (Requirement(pin.key, "NotIn", other_values),) if other_values else ()
