"""One way in which a policy does less than it seems to."""

import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from webhook.allocator.hints import is_typo
from webhook.model.budget import Budget
from webhook.model.decoding import Reference
from webhook.model.errors import FieldPath, dotted
from webhook.model.nodes.constraints import Requirement, spelled
from webhook.policy.common import Policy, Spec
from webhook.policy.matching import LabelSelector
from webhook.rules.attributes import Finding
from webhook.rules.gaps.known_names import nearest_of

_WILDCARD = re.compile(r"[*?\[]")


class Gap(NamedTuple):
    code: str
    path: FieldPath
    """Under `spec`."""
    problem: str
    is_hardware: bool = False
    """A passing fault could have caused it."""
    missing: Reference | None = None
    """An object that may have been made a moment ago."""

    def __str__(self) -> str:
        return f"{dotted(('spec', *self.path))}: {self.problem}"

    def as_finding(self, policy: Policy[Spec]) -> Finding:
        return Finding(policy, self.code, str(self), path=("spec", *self.path), refuses=False)


class Labels(NamedTuple):
    """The labels of all nodes, or of all namespaces."""

    noun: str
    exists: Callable[[Requirement], bool]
    keys: Callable[[], Collection[str]]
    values: Callable[[str], Collection[str]]


def is_pattern(name: str) -> bool:
    return bool(_WILDCARD.search(name))


def matching(pattern: str, names: Collection[str], pace: Budget) -> Iterator[str]:
    for name in list(names) if is_pattern(pattern) else [pattern] * (pattern in names):
        pace.spend()
        if fnmatchcase(name, pattern):
            yield name


def hint(word: str, candidates: Collection[str], pace: Budget) -> str:
    return f'; did you mean "{match}"?' if (match := nearest_of(word, candidates, pace)) else ""


def unknown_labels(selector: LabelSelector, labels: Labels, pace: Budget) -> Iterator[str]:
    for requirement in selector.requirements:
        pace.spend(10 + 10 * len(requirement.values))
        if not labels.exists(Requirement(requirement.key, "Exists")):
            unknown = [(requirement.key, requirement.key, labels.keys())]
        else:
            present = [
                value for value in requirement.values if labels.exists(Requirement(requirement.key, "In", (value,)))
            ]
            absent = (value for value in requirement.values if value not in present and not _is_variant(value, present))
            unknown = [
                (spelled([Requirement(requirement.key, "In", (v,))]), v, labels.values(requirement.key)) for v in absent
            ]
        for label, word, known_words in unknown:
            match = nearest_of(word, known_words, pace)
            # It is usual to rule out what is not there, so that takes a near miss.
            if requirement.operator in ("In", "Exists") or (match and is_typo(word, match)):
                yield f"no {labels.noun} has the label {label}" + (f'; did you mean "{match}"?' if match else "")


def _is_variant(value: str, present: list[str]) -> bool:
    """Return whether the value names the same product as one that is present.

    NVIDIA adds `-SHARED` or `-MIG-...` to a product as a node is set up, so a policy lists all variants.
    """
    return any(_product(value) == _product(present_value) for present_value in present)


def _product(value: str) -> str:
    return value.removesuffix("-SHARED").partition("-MIG-")[0]
