"""Works out which parts of a device a selector depends on, so that alike devices need only one evaluation."""

from collections.abc import Mapping

from webhook.cel.tree import Expr
from webhook.model.budget import Budget

# The keys that lead from `device` to a value, which may be wrapped in an optional.
_KeyPath = tuple[str, ...]
_PathScope = Mapping[str, _KeyPath | None]

_SECTIONS = ("attributes", "capacity")
_ENTRY = 3  # section, domain, name


class DeviceReads:
    """Follows each path from `device` to where it is used. Any use not recognized here counts as a full read."""

    def __init__(self, tree: Expr, budget: Budget) -> None:
        self._budget = budget
        self._unbounded = False
        self._compared: dict[_KeyPath, set[str]] = {}
        self._used: set[_KeyPath] = set()
        self._use(self._follow(tree, {"device": ()}))

    def entries(self) -> tuple[tuple[str, str], ...] | None:
        if self._unbounded:
            return None
        paths = {*self._used, *self._compared}
        return tuple(sorted({(section, f"{domain}/{name}") for section, domain, name in paths}))

    def literals(self) -> dict[str, frozenset[str]]:
        compared = [path for path in self._compared if path not in self._used and not self._unbounded]
        return {f"{path[1]}/{path[2]}": frozenset(self._compared[path]) for path in compared if path[0] == "attributes"}

    def _use(self, path: _KeyPath | None) -> None:
        if path is not None and len(path) == _ENTRY:
            self._used.add(path)
        elif path is not None:
            self._unbounded = True

    def _compare(self, path: _KeyPath | None, strings: list[str]) -> None:
        if path is not None and len(path) == _ENTRY:
            self._compared.setdefault(path, set()).update(strings)
        else:
            self._use(path)

    def _test_presence(self, path: _KeyPath | None) -> None:
        # Sections and domains are always found, whatever the device has.
        if path is not None and len(path) == _ENTRY:
            self._compare(path, [])

    def _step(self, path: _KeyPath | None, key: str | None) -> _KeyPath | None:
        if path is None or key is None or len(path) == _ENTRY:
            self._use(path)
            return None
        if (not path and key not in _SECTIONS) or (len(path) == 1 and "/" in key):
            return None  # the driver, allowMultipleAllocations, or a domain that no device can have
        return (*path, key)

    def _follow(self, node: Expr, scope: _PathScope) -> _KeyPath | None:
        """Return the path from `device` that the node stands for, or None. The caller must record its use."""
        self._budget.spend(2)
        if node.kind == "variable":
            return scope[node.value]
        if node.kind == "macro":
            subject = self._follow(node.children[0], scope)
            if node.value == "cel.bind":
                return self._follow(node.children[1], {**scope, node.names[0]: subject})
            self._use(subject)
            for body in node.children[1:]:
                self._use(self._follow(body, {**scope, **dict.fromkeys(node.names)}))
            return None
        return self._combine(node, [self._follow(child, scope) for child in node.children])

    def _combine(self, node: Expr, paths: list[_KeyPath | None]) -> _KeyPath | None:
        match node.kind, node.value, node.children:
            case "select" | "index", _, [_, key]:
                self._use(paths[1])
                return self._step(paths[0], key.string)
            case "has", _, [_, key]:
                self._test_presence(self._step(paths[0], key.string))
            case "method", "hasValue", _:
                self._test_presence(paths[0])
            case "method", "value" | "orValue", _:
                for default in paths[1:]:
                    self._use(default)
                return paths[0]
            case "call", "==" | "!=", [_, Expr(string=str(text))]:
                self._compare(paths[0], [text])
            case "call", "==" | "!=", [Expr(string=str(text)), _]:
                self._compare(paths[1], [text])
            case "call", "in", [Expr(string=str(name)), _] if len(paths[1] or ()) == _ENTRY - 1:
                self._test_presence(self._step(paths[1], name))
            case "call", "in", [_, Expr(kind="list", children=items)] if (strings := _strings(items)) is not None:
                self._compare(paths[0], strings)
            case _:
                for path in paths:
                    self._use(path)
        return None


def _strings(elements: list[Expr]) -> list[str] | None:
    strings = [text for element in elements if (text := element.children[0].string) is not None]
    return strings if len(strings) == len(elements) else None
