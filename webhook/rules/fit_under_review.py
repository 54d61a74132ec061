"""Predicts what the object under review will ask of the scheduler, and whether it fits.

Each is computed once a review, and the object is not changed. Tolerations are only assumed here: the queue adds those
of a quota when it releases the pod (`controller/queue/gates.py`).
"""

from dataclasses import replace

import msgspec

from webhook.allocator.fit import STEPS_PER_FIT, Fit, fit
from webhook.allocator.requirements import PodClaim, PodRequirements, requirements_of
from webhook.allocator.volume_claims import without_unready_volumes
from webhook.model.budget import Budget
from webhook.model.dra.claims import Claim, ClaimSpec
from webhook.model.nodes.constraints import NodeConstraints, Toleration
from webhook.model.pods.pod import QUEUE_GATE
from webhook.rules.attributes import Attributes

_ANY_TAINT = (Toleration(operator="Exists"),)
_ANYWHERE = NodeConstraints(tolerations=_ANY_TAINT)


def requirements_under_review(attrs: Attributes) -> PodRequirements:
    """Return the scheduling requirements of the object, with the defaults that generated claims will get.

    Volumes that are not ready are left out, so that they do not hide another problem.
    """
    if attrs.requirements is None and (claim := attrs.claim):
        spec = claim.spec if claim.kind == "ResourceClaim" else _generated(claim, attrs)
        attrs.requirements = PodRequirements(claims=(PodClaim(claim.name, "", spec),), node_constraints=_ANYWHERE)
    elif attrs.requirements is None:
        assert attrs.pod
        cluster = attrs.context.cluster
        requirements = requirements_of(attrs.pod, cluster, lambda template: _generated(template, attrs))
        attrs.requirements = _tolerating(
            without_unready_volumes(requirements, cluster), attrs.hooks.tolerations_to_come(attrs)
        )
    return attrs.requirements


def tolerant_requirements(attrs: Attributes) -> PodRequirements:
    """Return the requirements with any tolerations that may be added later, or the same object if there are none."""
    return _tolerating(requirements_under_review(attrs), _later_tolerations(attrs))


def _tolerating(requirements: PodRequirements, added: tuple[Toleration, ...]) -> PodRequirements:
    if not added:
        return requirements
    constraints = requirements.node_constraints
    tolerant = msgspec.structs.replace(constraints, tolerations=constraints.tolerations + added)
    return replace(requirements, node_constraints=tolerant)


def fit_under_review(attrs: Attributes) -> Fit:
    attrs.fit = attrs.fit or fit(requirements_under_review(attrs), attrs.context.cluster, fit_budget(attrs))
    return attrs.fit


def fit_budget(attrs: Attributes) -> Budget:
    return Budget(STEPS_PER_FIT, attrs.budget.pause)


def _later_tolerations(attrs: Attributes) -> tuple[Toleration, ...]:
    """Return the tolerations that other components commonly add between this review and scheduling."""
    if (pod := attrs.pod) is None:
        return ()
    if attrs.may_gain_tolerations or any(gate != QUEUE_GATE for gate in pod.spec.gates):
        return _ANY_TAINT
    if attrs.kind == "Pod":
        return ()
    # The ExtendedResourceToleration admission plugin edits pods, but not their templates.
    return tuple(Toleration(resource, "Exists", effect="NoSchedule") for resource in pod.spec.extended)


def _generated(template: Claim, attrs: Attributes) -> ClaimSpec:
    for default in attrs.hooks.defaulters:
        template = replace(template, spec=default(template, attrs))
    return template.spec
