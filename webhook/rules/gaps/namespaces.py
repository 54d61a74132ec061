"""Gaps in the namespaces that a policy names. Pods come and go, so their labels and conditions are not checked."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from webhook.model.budget import Budget
from webhook.model.decoding import Reference
from webhook.model.errors import FieldPath
from webhook.model.nodes.constraints import Requirement
from webhook.policy.common import Spec
from webhook.policy.matching import Exclusion, Match
from webhook.rules.gaps.gap import Gap, Labels, hint, is_pattern, matching, unknown_labels
from webhook.rules.gaps.known_names import KnownNames

_CODE = "unknown-namespace"


def namespace_gaps(spec: Spec, known_names: KnownNames, now: datetime, pace: Budget) -> Iterator[Gap]:
    matches: Mapping[FieldPath, Match | None] = {**spec.own_matches(), **spec.stored_pod_matches()}
    for path, match in matches.items():
        if match is None or (isinstance(match, Exclusion) and not match.in_force(now)):
            continue
        is_clean = True
        for gap in _unknown_in(match, path, known_names, pace):
            is_clean = False
            yield gap
        if is_clean and (match.namespaces or match.namespace_selector):
            yield from _as_a_whole(spec, match, path, known_names, now, pace)


def _unknown_in(match: Match, path: FieldPath, known_names: KnownNames, pace: Budget) -> Iterator[Gap]:
    names = known_names.context.cluster.namespace_labels
    for position, name in enumerate(match.namespaces):
        field = (*path, "namespaces", position)
        if not is_pattern(name) and known_names.context.exempts(name):
            if path == ("match",):
                yield Gap("exempt-namespace", field, f'no policy applies to the namespace "{name}"')
        elif not any(matching(name, names, pace)):
            # It is usual to exclude what may be installed one day. That does harm only if another was meant.
            if not (meant := hint(name, names, pace)) and isinstance(match, Exclusion):
                continue
            problem = f'no namespace {"matches" if is_pattern(name) else "is named"} "{name}"{meant}'
            yield Gap(_CODE, field, problem, missing=None if is_pattern(name) else Reference("Namespace", "", name))
    if match.namespace_selector:
        by_label = known_names.namespaces_by_label(pace)

        def exists(requirement: Requirement) -> bool:
            return requirement.key in by_label and all(
                value in by_label[requirement.key] for value in requirement.values
            )

        labels = Labels("namespace", exists, by_label.keys, by_label.__getitem__)
        for problem in unknown_labels(match.namespace_selector, labels, pace):
            yield Gap(_CODE, (*path, "namespaceSelector"), problem)


def _as_a_whole(
    spec: Spec, match: Match, path: FieldPath, known_names: KnownNames, now: datetime, pace: Budget
) -> Iterator[Gap]:
    context, selects_any = known_names.context, False
    for name in _candidates(match, known_names, pace):
        pace.spend(3 + len(match.namespaces))
        if match.covers_namespace(name, labels := context.cluster.labels_of_namespace(name)):
            if path != ("match",) or (not context.exempts(name) and spec.covers_namespace(name, labels, now)):
                return
            selects_any = True
    if selects_any:
        yield Gap("limits-nothing", path, "every namespace that it selects is excluded or exempt")
    elif match.namespace_selector:
        yield Gap(_CODE, path, "no namespace meets all of it")


def _candidates(match: Match, known_names: KnownNames, pace: Budget) -> Iterator[str]:
    """Yield the namespaces that the match could select, without a walk over all of them where possible."""
    names = known_names.context.cluster.namespace_labels
    requirements = match.namespace_selector.requirements if match.namespace_selector else ()
    if match.namespaces:
        return (name for pattern in match.namespaces for name in matching(pattern, names, pace))
    if requirement := next((requirement for requirement in requirements if requirement.operator == "In"), None):
        by_value = known_names.namespaces_by_label(pace).get(requirement.key, {})
        return (name for value in requirement.values for name in by_value.get(value, ()))
    return iter(list(names))
