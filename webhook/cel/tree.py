"""The syntax tree that the checker, the analysis and the compiler walk."""

from collections.abc import Iterator, Sequence
from typing import Any

from webhook.cel.errors import CompileError

MAX_DEPTH = 250


class Expr:
    """One operation.

    | kind                  | value            | children                    |
    |-----------------------|------------------|-----------------------------|
    | literal               | the constant     |                             |
    | variable              | its name         |                             |
    | select, index         | is it optional   | operand, key                |
    | has                   |                  | operand, key                |
    | call, method          | function's name  | arguments, receiver first   |
    | logic                 | `&&` or `||`     | two or more terms           |
    | choice                |                  | test, then, otherwise       |
    | list, map             |                  | element or entry nodes      |
    | element, entry        | is it optional   | value, or key and value     |
    | macro                 | its name         | subject, bodies (see names) |
    """

    __slots__ = ("children", "column", "depth", "kind", "names", "size", "value")

    def __init__(
        self, kind: str, value: Any, children: Sequence["Expr"] = (), column: int = 0, names: Sequence[str] = ()
    ) -> None:
        self.kind = kind
        self.value = value
        self.children = list(children)
        self.names = names
        self.column: int = column or (children[0].column if children else 1)
        self.size: int = 1 + sum(child.size for child in children)
        self.depth: int = (kind not in ("element", "entry")) + max((child.depth for child in children), default=0)
        if self.depth > MAX_DEPTH:
            raise CompileError(f"expression is nested more than {MAX_DEPTH} levels deep")

    @property
    def string(self) -> str | None:
        """Return the text if this is a string literal, or else None."""
        return self.value if self.kind == "literal" and type(self.value) is str else None

    def fields_of(self, variable: str) -> Iterator[str]:
        """Yield the fields of a variable that are read. `*` stands for any other use of it."""
        first = self.children[0] if self.children else None
        if self.kind == "variable" and self.value == variable:
            yield "*"
        elif first and self.kind in ("select", "index", "has") and (first.kind, first.value) == ("variable", variable):
            yield self.children[1].string or "*"
        else:
            for child in self.children[:1] if variable in self.names else self.children:
                yield from child.fields_of(variable)

    def error(self, problem: str) -> CompileError:
        return CompileError(f"column {self.column}: {problem}")
