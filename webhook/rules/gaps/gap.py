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
    """Those of all nodes, or of all namespaces."""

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


def hint(word: str, known: Collection[str], pace: Budget) -> str:
    return f'; did you mean "{match}"?' if (match := nearest_of(word, known, pace)) else ""


def unknown_labels(selector: LabelSelector, labels: Labels, pace: Budget) -> Iterator[str]:
    for one in selector.requirements:
        pace.spend(10 + 10 * len(one.values))
        if not labels.exists(Requirement(one.key, "Exists")):
            unknown = [(one.key, one.key, labels.keys())]
        else:
            there = [value for value in one.values if labels.exists(Requirement(one.key, "In", (value,)))]
            absent = (value for value in one.values if value not in there and not _is_variant(value, there))
            unknown = [(spelled([Requirement(one.key, "In", (v,))]), v, labels.values(one.key)) for v in absent]
        for label, word, known in unknown:
            match = nearest_of(word, known, pace)
            # It is usual to rule out what is not there, so that takes a near miss.
            if one.operator in ("In", "Exists") or (match and is_typo(word, match)):
                yield f"no {labels.noun} has the label {label}" + (f'; did you mean "{match}"?' if match else "")


def _is_variant(value: str, there: list[str]) -> bool:
    """NVIDIA adds `-SHARED` or `-MIG-...` to a product as a node is set up, so a policy lists them all."""
    return any(_product(value) == _product(other) for other in there)


def _product(value: str) -> str:
    return value.removesuffix("-SHARED").partition("-MIG-")[0]
