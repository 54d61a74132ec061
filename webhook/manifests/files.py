"""Kubernetes objects from files, folders and standard input."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from webhook.manifests.json_list import Doubtful, JsonList
from webhook.manifests.json_text import JsonText
from webhook.manifests.syntax import ParseError
from webhook.manifests.yaml_text import YamlText
from webhook.model.errors import FieldPath, InputError

STDIN, STDIN_SOURCE = "-", "<stdin>"
SUFFIXES = (".yaml", ".yml", ".json")
IGNORE_FILE = ".gpuwardenignore"

_OPENS_LIKE_JSON = re.compile(r"\s*[{[]")
_SURELY_JSON = 1 << 20  # A text that is JSON for this long is not YAML in flow style.


@dataclass(frozen=True, slots=True)
class Document:
    body: dict[str, Any]
    source: str
    _text: JsonList | JsonText | YamlText = field(repr=False, compare=False)
    _index: int = field(repr=False, compare=False)
    _prefix: FieldPath = field(repr=False, compare=False)

    def line(self, path: FieldPath = ()) -> int:
        """Return the line of a field, or of its nearest parent that exists."""
        return self._text.line(self._index, (*self._prefix, *path))

    def where(self, path: FieldPath = ()) -> str:
        return f"{self.source}:{self.line(path)}"


def read_documents(paths: Iterable[str]) -> list[Document]:
    """Return every object in the given files and folders, with lists flattened."""
    return [document for path in paths for document in documents_in(path)]


def documents_in(path: str) -> Iterator[Document]:
    """Yield the objects of one path. An error may come after some of them, so act on none before the end."""
    if path == STDIN:
        yield from documents_of(STDIN_SOURCE, sys.stdin.buffer.read())
    for file in expand([path]):
        try:
            data = file.read_bytes()
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}") from None
        yield from documents_of(str(file), data)


def expand(paths: Iterable[str]) -> list[Path]:
    """Return the files that `read_documents` would read. Standard input is not one."""
    files: list[Path] = []
    try:
        for path in (Path(name) for name in paths if name != STDIN):
            path.stat()
            files += _walk(path, set()) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return files


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    ignored = _ignored_names(folder)
    for entry in sorted(folder.iterdir()):
        # A mounted ConfigMap holds each file a second time under "..data".
        if entry.name.startswith(".") or entry.name in ignored:
            continue
        if entry.is_dir():
            if entry.resolve() not in visited:
                yield from _walk(entry, visited)
        elif entry.suffix.lower() in SUFFIXES:
            yield entry


def _ignored_names(folder: Path) -> set[str]:
    """Return the files and subfolders that the folder's ignore file names, one on each line."""
    listing = folder / IGNORE_FILE
    lines = listing.read_text("utf-8-sig", "replace").splitlines() if listing.is_file() else ()
    return {line.strip().removesuffix("/") for line in lines}


def documents_of(source: str, data: bytes) -> Iterator[Document]:
    """Yield the objects in YAML or JSON text. `source` names it in errors."""
    done = 0
    try:
        listing = JsonList(data)
        if not listing.header["kind"].endswith("List"):
            raise Doubtful
        implied = _item_type(listing.header)
        for position, item in enumerate(listing.items()):
            for document in _flatten(item, source, listing, 0, ("items", position), implied):
                yield document
                done += 1
    except Doubtful:
        yield from islice(_read_whole(source, data), done, None)


def _read_whole(source: str, data: bytes) -> Iterator[Document]:
    try:
        text, values = _parse(source, data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}:{line}: not valid {error.encoding.upper()} text") from None
    except ParseError as error:
        raise InputError(f"{source}:{error.line}: {error}") from None
    for index, value in enumerate(values):
        yield from _flatten(value, source, text, index, (), {})


def _flatten(
    value: Any, source: str, text: JsonList | JsonText | YamlText, index: int, path: FieldPath, implied: dict[str, Any]
) -> Iterator[Document]:
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from _flatten(item, source, text, index, (*path, position), implied)
    elif isinstance(value, dict):
        if _is_list(value):
            yield from _flatten(value["items"], source, text, index, (*path, "items"), _item_type(value))
        elif value:
            yield Document(implied | value if implied else value, source, text, index, path)
    elif value is not None:
        raise InputError(f"{source}:{text.line(index, path)}: expected a Kubernetes object, found {value!r:.40}")


def _is_list(value: dict[str, Any]) -> bool:
    """Return whether an object is a list of objects. kubectl goes by `items` alone, so the objects in a list whose kind
    is miswritten are applied all the same.
    """
    kind, items = value.get("kind"), value.get("items")
    if not isinstance(kind, str) or "items" not in value:
        return False
    members = items if isinstance(items, list) else ()
    return kind.endswith("List") or any(isinstance(item, dict) and "apiVersion" in item for item in members)


def _item_type(listing: dict[str, Any]) -> dict[str, Any]:
    """Return the apiVersion and kind of a typed list's items, which the API server leaves out of them."""
    kind = listing["kind"].removesuffix("List")
    return {"apiVersion": listing.get("apiVersion", "v1"), "kind": kind} if kind and kind != listing["kind"] else {}


def _parse(source: str, content: str) -> tuple[JsonText | YamlText, list[Any]]:
    not_json = None
    if _OPENS_LIKE_JSON.match(content) or source.endswith(".json"):
        try:
            return (as_json := JsonText(content)), as_json.documents()
        except json.JSONDecodeError as error:
            not_json = ParseError(error.lineno, f"not valid JSON: {error.msg.removesuffix(' at')}")
            if error.pos > _SURELY_JSON:
                raise not_json from None
    try:
        return (as_yaml := YamlText(content)), as_yaml.documents()
    except ParseError as error:
        raise (not_json if not_json and source.endswith(".json") else error) from None
