"""Refusals that need not hold for the pods of a template which a runtime, a patch or a queue has yet to finish."""

from webhook.policy.common import Spec
from webhook.rules.attributes import Attributes, Finding

_ABOUT_CARDS = ("share-too-small", "namespace-total", "cluster-total")
_REMEDY = "its pods may still be given a nodeSelector or labels, so they are judged when they are created"


def as_warning_if_in_doubt(finding: Finding, attrs: Attributes) -> Finding:
    """Return a warning in place of a refusal that another nodeSelector, or more labels, could lift."""
    if not (finding.refuses and attrs.may_gain_selector):
        return finding
    in_doubt = _turns_on_node(finding, attrs) or (attrs.may_gain_labels and _turns_on_labels(finding.policy.spec))
    return finding._replace(refuses=False, remedy=_REMEDY) if in_doubt else finding


def _turns_on_node(finding: Finding, attrs: Attributes) -> bool:
    assert attrs.pod
    scope, cluster = attrs.context.scope(finding.policy.spec.devices), attrs.context.cluster
    if scope.nodes and scope.nodes.is_open_for(attrs.pod):
        return True
    if finding.code not in _ABOUT_CARDS or not scope.counts_fractions:
        return False
    # It was counted on the costliest of the nodes that it could get.
    allowed = cluster.nodes.allowed_by(attrs.pod.spec.node_constraints)
    offers = (
        units for resource, units in cluster.shared_units.nodes_with.items() if resource in attrs.pod.spec.extended
    )
    return any(len({unit.cards or 1 for unit, nodes in units.items() if nodes & allowed}) > 1 for units in offers)


def _turns_on_labels(spec: Spec) -> bool:
    """Return whether a label could take a pod out of the policy."""
    asked = spec.match.selector.requirements if spec.match and spec.match.selector else ()
    is_negative = any(requirement.operator in ("NotIn", "DoesNotExist") for requirement in asked)
    return is_negative or any(exclusion.selector for exclusion in spec.exclude)
