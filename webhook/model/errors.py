"""Errors that a user can fix by editing their input."""

from collections.abc import Iterable
from difflib import get_close_matches

FieldPath = tuple[str | int, ...]


class InputError(Exception):
    """Bad input. The message is complete and is shown without a traceback."""


class FieldError(InputError, ValueError):
    """Bad input at one field of an object. A ValueError, so that a schema validator can raise it."""

    def __init__(self, path: FieldPath, problem: str) -> None:
        super().__init__(f"{dotted(path)}: {problem}" if path else problem)
        self.path = path
        self.problem = problem


def dotted(path: FieldPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def nearest(word: str, known_words: Iterable[str]) -> str | None:
    """Return the known word that `word` is most likely a misspelling of, or None."""
    by_lowercase = {candidate.lower(): candidate for candidate in sorted(known_words)}
    matches = get_close_matches(word.lower(), by_lowercase, n=1)
    return by_lowercase[matches[0]] if matches else None


def did_you_mean(word: str, known_words: Iterable[str]) -> str:
    match = nearest(word, known_words)
    return f'; did you mean "{match}"?' if match else ""
