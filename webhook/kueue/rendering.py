"""Policies as YAML with comments.

PyYAML writes no comments, and leaves text such as `y` and `1e3` unquoted, which kubectl reads as other types.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from webhook.model.decoding import Json
from webhook.model.text import printable
from webhook.policy.common import API_VERSION

_WIDTH = 116
_PLAIN = re.compile(r"[A-Za-z][-\w./]*|[0-9]+([MGT]|[MGTPE]i)", re.ASCII)
_NOT_TEXT = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}


class ImportedPolicy(NamedTuple):
    kind: str
    name: str
    spec: Json
    comment: Sequence[str]


def rendered(preface: Sequence[str], policies: Sequence[ImportedPolicy]) -> str:
    """Return the policies as one YAML stream, after a comment."""
    lines = _comment(preface) if policies else []
    for policy in policies:
        lines += ["---", *_comment(policy.comment), f"apiVersion: {API_VERSION}", f"kind: {policy.kind}"]
        lines.append(f"metadata: {_flow({'name': policy.name})}")
        lines += ["spec:", *_block(policy.spec, "  ")] if policy.spec else ["spec: {}"]
    return "".join(f"{line}\n" for line in lines)


def _comment(lines: Sequence[str]) -> list[str]:
    return [f"# {printable(line)}".rstrip() for line in lines]


def _block(mapping: Json, indent: str) -> Iterator[str]:
    """Yield the lines of a mapping. A value stays on its key's line if it fits and is not a list of mappings."""
    for key, value in mapping.items():
        head, is_table = f"{indent}{_flow(key)}:", isinstance(value, list) and value and isinstance(value[0], dict)
        if not isinstance(value, dict | list) or (not is_table and len(head) + len(_flow(value)) < _WIDTH):
            yield f"{head} {_flow(value)}"
        else:
            yield head
            yield from _block(value, indent + "  ") if isinstance(value, dict) else _items(value, indent)


def _items(items: list[Any], indent: str) -> Iterator[str]:
    for item in items:
        if len(line := f"{indent}- {_flow(item)}") <= _WIDTH or not isinstance(item, dict):
            yield line
        else:
            first, *rest = _block(item, indent + "  ")
            yield from (f"{indent}- {first.lstrip()}", *rest)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    is_plain = isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT
    return value if is_plain else json.dumps(value)
