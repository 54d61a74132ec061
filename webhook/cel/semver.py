"""Semantic versions 2.0.0."""

import re
from dataclasses import dataclass

from webhook.cel.errors import EvalError, excerpt
from webhook.cel.values import UINT_MAX, Opaque

_SYNTAX = re.compile(r"([0-9]+)\.([0-9]+)\.([0-9]+)(?:-([0-9A-Za-z.-]+))?(?:\+([0-9A-Za-z.-]+))?")


@dataclass(frozen=True, slots=True, order=True)
class Semver(Opaque):
    """A semantic version, whose fields sort in order of precedence. Build metadata plays no part."""

    type_name = "kubernetes.Semver"
    major: int
    minor: int
    patch: int
    is_stable: bool
    prerelease: tuple[tuple[int, str], ...]


def parse_semver(text: str, normalize: bool = False) -> Semver:
    match = _SYNTAX.fullmatch(_normalized(text) if normalize else text)
    try:
        if not match or (match[5] and "" in match[5].split(".")):
            raise ValueError(text)
        prerelease = tuple(map(_identifier, match[4].split("."))) if match[4] else ()
        return Semver(_number(match[1]), _number(match[2]), _number(match[3]), not prerelease, prerelease)
    except ValueError:
        raise EvalError(f'"{excerpt(text)}" is not a semantic version such as 1.2.3') from None


def _number(digits: str) -> int:
    if len(digits) > 20 or str(number := int(digits)) != digits or number > UINT_MAX:
        raise ValueError(digits)
    return number


def _identifier(text: str) -> tuple[int, str]:
    """Return the sort key of a prerelease identifier. Numbers sort before words."""
    return (_number(text), "") if text.isdigit() or not text else (UINT_MAX + 1, text)


def _normalized(text: str) -> str:
    """Drop a leading v and leading zeros, and fill in a missing minor and patch."""
    parts = text.removeprefix("v").split(".", 2)
    for position, part in enumerate(parts):
        if len(part) > 1:
            stripped = part.lstrip("0")
            parts[position] = stripped if stripped[:1].isdigit() else f"0{stripped}"
    return ".".join(parts + ["0"] * (3 - len(parts)))
