"""Holds a gated pod to some nodes. A nominated node is only a hint, so what must be true is written into the spec.

A restarting kubelet fails running pods whose node no longer meets their affinity, and feature discovery takes its
labels away while it restarts. So no pin needs such a label to be there.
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
    """A patch for the spec. `affinity` is the pod's own, as it is stored.

    Both fields are atomic to a server-side apply, so one that the pod's author has left alone is used if possible.
    """
    own = pod.spec.node_constraints
    if not (pins := [pin for pin in pins if pin not in own.node_selector]):
        return {}
    taken = {requirement.key for requirement in own.node_selector} | {NODE_NAME}
    are_labels = all(pin.operator == "In" and len(pin.values) == 1 and pin.key not in taken for pin in pins)
    if are_labels and (own.affinity or not own.node_selector):
        return {"nodeSelector": {pin.key: next(iter(pin.values)) for pin in pins}}
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": narrowed_terms(affinity, pins)}}}}


def narrowed_terms(affinity: Json | None, pins: Iterable[Requirement]) -> list[Json]:
    """The required node selector terms of a pod's `affinity`, each with the pins added."""
    added: dict[str, list[Json]] = {}
    for pin in pins:
        written = {"key": pin.key, "operator": pin.operator} | ({"values": sorted(pin.values)} if pin.values else {})
        added.setdefault("matchFields" if pin.key == NODE_NAME else "matchExpressions", []).append(written)
    terms = (((affinity or {}).get("nodeAffinity") or {}).get(REQUIRED) or {}).get("nodeSelectorTerms")
    # An empty term matches no node, and must stay so.
    narrowed = [term and term | {part: [*term.get(part, ()), *added[part]] for part in added} for term in terms or ()]
    return narrowed or ([added] if added else [])


def node_pin(node: str, index: NodeIndex) -> Requirement:
    """Holds a pod to one node."""
    here = index.named((node,))
    names = hostnames(here, here, index)
    return Requirement(HOSTNAME_LABEL, "In", names) if names else Requirement(NODE_NAME, "In", (node,))


def model_pins(pod: Pod, model: GpuModel, node: str, models: GpuModels) -> LabelRequirements:
    """`node` is the one that has room for it, if any."""
    index = models.context.cluster.nodes
    own, equipped = models.nodes_of(model), nodes_equipped_for(pod, models.context.cluster)
    if node:
        if not (first := hostnames(index.named((node,)), own, index)):
            return (Requirement(NODE_NAME, "In", (node,)),)
        # From its node onwards, so that pods which lose theirs do not all fall back on the same few.
        later = -1 << index.slots[node]
        others = (*hostnames(own & equipped & later, own, index), *hostnames(own & equipped & ~later, own, index))
        return (Requirement(HOSTNAME_LABEL, "In", tuple(dict.fromkeys((*first, *others)))[:MOST_HOSTS]),)
    # It may wait for long, and for a node that does not exist yet.
    pins = [one for selector in model.inside for one in selector]
    for selector in model.outside:
        if not contradict(selector, pins):
            pins.append(opposite(min(selector, key=lambda one: (index.meeting((one,)) & own).bit_count())))
    pins = [lasting for pin in pins for lasting in _lasting(pin, models)]
    if strays := hostnames(index.meeting(pins) & equipped & ~own, ~own, index):
        pins.append(Requirement(HOSTNAME_LABEL, "NotIn", strays))
    return tuple(pins)


def hostnames(nodes: NodeSet, within: NodeSet, index: NodeIndex) -> tuple[str, ...]:
    """Leaves out one that a node outside `within` has too."""
    names = (node.labels.get(HOSTNAME_LABEL) for node in index.nodes_in(nodes))
    having = index.by_label(HOSTNAME_LABEL)
    return tuple(islice((name for name in names if name and not having[name] & ~within), MOST_HOSTS))


def _lasting(pin: Requirement, models: GpuModels) -> LabelRequirements:
    """For a label that may go missing: not any of the other values that are known."""
    if pin.operator in ("NotIn", "DoesNotExist") or not is_discovered(pin.key):
        return (pin,)
    known = {
        value for of in (models.context.cluster, *models.context.spares) for value in of.nodes.label_values(pin.key)
    }
    known.update(
        value for selector in models.selectors for one in selector if one.key == pin.key for value in one.values
    )
    others = tuple(sorted(value for value in known if not pin.accepts(value)))
    return (Requirement(pin.key, "NotIn", others),) if others else ()
