"""YAML as kubectl reads it, with the line of any field on demand.

Values are built from the parser's events: PyYAML's own loaders follow other rules for scalars,
let a duplicate key win silently, share aliased objects and recurse without a limit.
"""

import base64
import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import yaml

from webhook.manifests.syntax import MAX_DEPTH, TOO_DEEP, ParseError, duplicate_key, height
from webhook.model.errors import FieldPath

ALIAS_BYTES = 4 << 20
ALIAS_GROWTH = 20  # A large file may grow this many times instead.

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_TAG + name for name in ("null", "bool", "int", "float")}
_WORDS = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_NO_BREAK_SPACE = "replace the no-break space U+00A0 with a plain one"
_HINTS = {
    "\xa0": _NO_BREAK_SPACE,
    r"\n *\t": "indent with spaces, not tabs",
    "\n```": "remove the Markdown fence",
    r"/expect: +denied: ": 'put the value in quotes, as in "denied: pod-cap"',
}


class _Place(NamedTuple):
    line: int
    members: dict[str | int, "_Place"]


class YamlText:
    def __init__(self, text: str) -> None:
        self._text = text

    def documents(self) -> list[Any]:
        events = self._events()
        builder = _Builder(events, alias_limit=max(ALIAS_BYTES, ALIAS_GROWTH * len(self._text)))
        try:
            return [builder.document() for event in events if type(event) is yaml.DocumentStartEvent]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = " ".join(filter(None, (error.problem, error.context)))
            # The scanner reads ahead, so it can reach its own, higher limit first.
            raise ParseError(line, TOO_DEEP if "nesting depth" in problem else problem + self._hint(line)) from None
        except yaml.reader.ReaderError as error:
            raise ParseError(self._text.encode().count(b"\n", 0, error.position) + 1, error.reason) from None

    def line(self, document: int, path: FieldPath) -> int:
        place = self._places[document]
        for part in path:
            if part not in place.members:
                break
            place = place.members[part]
        return place.line

    def _hint(self, line: int) -> str:
        """Return a hint at what an editor or a web page left in the text, which is hard to see, or "".

        It looks at two lines, since the parser may be a line late.
        """
        near = "\n" + "\n".join(self._text.split("\n", line)[max(line - 2, 0) : line])
        return next((f" ({hint})" for pattern, hint in _HINTS.items() if re.search(pattern, near)), "")

    @cached_property
    def _places(self) -> list[_Place]:
        events = self._events()
        return [_place(next(events), events) for event in events if type(event) is yaml.DocumentStartEvent]

    def _events(self) -> Iterator[Any]:
        return iter(yaml.parse(self._text, Loader=yaml.CSafeLoader))


class _Builder:
    def __init__(self, events: Iterator[Any], alias_limit: int) -> None:
        self._events = events
        self._alias_limit = alias_limit
        self._alias_bytes = 0
        # Held as JSON, which both measures an alias and copies it. None while still being read.
        self._anchors: dict[str, bytes | None] = {}

    def document(self) -> Any:
        self._anchors.clear()
        return self._value(next(self._events), 0)

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = None
        if type(event) is yaml.ScalarEvent:
            value = _scalar(event)
        elif depth == MAX_DEPTH:
            raise ParseError(_line(event), TOO_DEEP)
        elif type(event) is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = [self._value(item, depth + 1) for item in _members(self._events)]
        if event.anchor:
            self._anchors[event.anchor] = msgspec.json.encode(value)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written = set()
        for event in _members(self._events):
            key = _key(self._value(event, depth), event)
            value = self._value(next(self._events), depth)
            if key == "<<" and type(event) is yaml.ScalarEvent and not event.style:
                # As in kubectl, a merge also overrides the keys written above it.
                for merged in reversed(value) if type(value) is list else [value]:
                    if type(merged) is not dict:
                        raise ParseError(_line(event), '"<<" takes a mapping or a list of mappings')
                    mapping.update(merged)
            elif key in written:
                raise duplicate_key(_line(event), key)
            else:
                written.add(key)
                mapping[key] = value
        return mapping

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise ParseError(_line(event), f"alias *{event.anchor} has no anchor; quote it if it is text")
        if (encoded := self._anchors[event.anchor]) is None:
            raise ParseError(_line(event), f"alias *{event.anchor} contains itself")
        self._alias_bytes += len(encoded)
        if self._alias_bytes > self._alias_limit:
            raise ParseError(_line(event), f"aliases expand past the limit of {self._alias_limit >> 20} MiB")
        value = msgspec.json.decode(encoded)
        if depth + height(value) > MAX_DEPTH:
            raise ParseError(_line(event), TOO_DEEP)
        return value


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.tag == _TAG + "binary":
        try:
            return base64.b64decode(text).decode(errors="replace")
        except ValueError:
            raise ParseError(_line(event), "!!binary takes base64") from None
    if event.tag not in _TYPED_TAGS and (event.tag or event.style):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ParseError(_line(event), f"{text} is not a finite number")
    digits = text.replace("_", "")
    if (match := _INTEGER.fullmatch(digits)) and -(2**63) <= (whole := int(digits, 8 if match["octal"] else 0)) < 2**64:
        return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # kubectl sends JSON, in which 2.0 and 1e3 are integers.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def _key(value: Any, event: Any) -> str:
    if isinstance(value, str):
        # Indented with these, a field would become an unknown one of an outer mapping, and be passed over.
        if value.startswith("\xa0") and type(event) is yaml.ScalarEvent and not event.style:
            raise ParseError(_line(event), _NO_BREAK_SPACE)
        return value
    if value is None or isinstance(value, dict | list):
        raise ParseError(_line(event), "a key must be text or a number; is this a template that was not rendered?")
    return str(value).lower()


def _place(event: Any, events: Iterator[Any]) -> _Place:
    members: dict[str | int, _Place] = {}
    if type(event) is yaml.SequenceStartEvent:
        members.update(enumerate(_place(item, events) for item in _members(events)))
    elif type(event) is yaml.MappingStartEvent:
        for key in _members(events):
            value = _place(next(events), events)
            if type(key) is yaml.ScalarEvent:
                members[_key(_scalar(key), key)] = _Place(_line(key), value.members)
    return _Place(_line(event), members)


def _members(events: Iterator[Any]) -> Iterator[Any]:
    """Yield the first event of each member of the open collection. The caller consumes the rest."""
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
