"""The annotation in which an object says what verdict it should get."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from webhook.admission.decision import Decision
from webhook.model.decoding import Json
from webhook.model.errors import FieldError, FieldPath

EXPECT = "gpuwarden.dev/expect"
EXPECT_PATH = ("metadata", "annotations", EXPECT)

_CODE = r"[a-z0-9][-a-z0-9]*"
_VERDICT = re.compile(rf"allowed|denied(?:\s*:\s*(?P<codes>{_CODE}(?:\s*,\s*{_CODE})*))?")


class Expectation(NamedTuple):
    allowed: bool
    codes: frozenset[str]

    @classmethod
    def of(cls, decision: Decision) -> "Expectation":
        return cls(decision.allowed, frozenset(finding.code for finding in decision.violations))

    def is_met_by(self, actual: "Expectation") -> bool:
        """Return whether the actual verdict is the expected one.

        Codes that are named must be all that there are, since a second refusal could hide that the first is gone.
        """
        return self == actual if self.codes else self.allowed == actual.allowed

    def __str__(self) -> str:
        return "allowed" if self.allowed else f"denied: {', '.join(sorted(self.codes))}".removesuffix(": ")


def expectation_of(obj: Json) -> Expectation | None:
    value: Any = obj
    for step in EXPECT_PATH:
        if not isinstance(value, dict) or step not in value:
            return None
        value = value[step]
    if not isinstance(value, str) or not (match := _VERDICT.fullmatch(value.strip())):
        raise FieldError(EXPECT_PATH, f'must be "allowed", "denied" or "denied: CODE, ...", not {value!r:.60}')
    return Expectation(match[0] == "allowed", frozenset(re.findall(_CODE, match["codes"] or "")))


def stray_expectations(value: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the keys that were probably meant as the annotation: misspelled, among the labels, or in a pod template."""
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        if isinstance(key, str) and get_close_matches(key.lower(), [EXPECT], cutoff=0.85):
            yield (*path, key)
        yield from stray_expectations(member, (*path, key))
