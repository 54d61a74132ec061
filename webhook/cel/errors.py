"""The ways in which an expression fails."""

from collections.abc import Callable


class CelError(Exception):
    """An expression gave no answer."""


class CompileError(CelError):
    """The expression is wrong, whatever it is evaluated on."""


class Unsupported(CelError):
    """Kubernetes may well have an answer: this is unknown to us, or past a limit of ours."""


class EvalError(CelError):
    """Evaluation failed. In a selector, this aborts scheduling."""

    def __init__(self, message: str, missing_key: str | None = None) -> None:
        super().__init__(message)
        self.missing_key = missing_key


class Panic(Exception):
    """Go would panic here. Unlike an EvalError, no `||` or `exists` can absorb it."""


def excerpt(text: object) -> str:
    """Return a user's value, shortened to fit into a message."""
    shown = str(text)
    return shown if len(shown) <= 100 else f"{shown[:100]}..."


def succeeds(function: Callable[..., object], *arguments: object) -> bool:
    try:
        function(*arguments)
    except EvalError:
        return False
    return True
