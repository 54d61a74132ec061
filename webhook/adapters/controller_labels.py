"""The labels that controllers add to the pods of a template, and what peer rules mean before those pods exist."""

from collections.abc import Mapping

from msgspec.structs import replace

from webhook.adapters.table import WORKLOAD_KINDS
from webhook.model.affinity.peers import PeerRules, PodAffinityTerm

_ADAPTERS = dict.fromkeys(row.adapter for row in WORKLOAD_KINDS.values())
_NAME_LABELS = (
    "job-name",
    "batch.kubernetes.io/job-name",
    *(key for adapter in _ADAPTERS for key in adapter.name_labels),
)
"""Their value is the name of the workload."""
_REVISION_LABELS = (
    "pod-template-hash",
    "controller-revision-hash",
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
)
"""All pods of one template get the same value, and no earlier pod has it."""
_CONTROLLER_PREFIXES = (
    "apps.kubernetes.io/",
    "batch.kubernetes.io/",
    "statefulset.kubernetes.io/",
    *(prefix for adapter in _ADAPTERS for prefix in adapter.label_prefixes),
)


def with_foreseen_labels(labels: Mapping[str, str], rules: PeerRules, workload: str) -> Mapping[str, str]:
    """Return a template's labels, plus those that its rules read and whose value follows from the workload."""
    read = {key for term in (*rules.hard_terms(), *rules.soft_terms()) for key in term.label_keys()}
    foreseen = {key: workload for key in _NAME_LABELS if key in read}
    foreseen |= {key: f"(new revision of {workload})" for key in _REVISION_LABELS if key in read}
    return {**foreseen, **labels} if foreseen else labels


def without_unforeseeable_rules(rules: PeerRules, labels: Mapping[str, str]) -> PeerRules:
    """Return a template's rules without those that might be milder once a controller has added its labels."""

    def is_unknown(key: str) -> bool:
        return key not in labels and key.startswith(_CONTROLLER_PREFIXES)

    def may_select_fewer(term: PodAffinityTerm) -> bool:
        excluding = (requirement.key for requirement in term.labels if requirement.operator not in ("In", "Exists"))
        return any(map(is_unknown, (*excluding, *term.match_label_keys, *term.mismatch_label_keys)))

    # With the label, the pod might be its own partner, and then it may start anywhere.
    may_be_own_partner = any(is_unknown(key) for term in rules.affinity for key in term.label_keys())
    return replace(
        rules,
        affinity=() if may_be_own_partner else rules.affinity,
        anti_affinity=tuple(term for term in rules.anti_affinity if not may_select_fewer(term)),
        spread=() if any(may_select_fewer(constraint.term) for constraint in rules.spread) else rules.spread,
    )
