"""Strict JSON, with the line of any field on demand.

This uses the standard library's parser, because msgspec cannot report a duplicate key.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from webhook.manifests.syntax import MAX_DEPTH, TOO_DEEP, ParseError, duplicate_key, height
from webhook.model.errors import FieldPath

_SPACE = re.compile(r"\s*")
_SEPARATORS = re.compile(r"[\s,:]*")
_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*:)?|[][{}]|(?P<word>[-+.\w]+)')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


_STRICT = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
_PLAIN = json.JSONDecoder(parse_int=len)
"""This decoder only finds where values end, also in text that has yet to be checked."""


class JsonText:
    """One JSON value, or several in a row. Raises JSONDecodeError if the text is not JSON."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._starts = [self._skip(_SPACE, 0)]
        self._members: dict[int, dict[str | int, tuple[int, int]]] = {}

    def documents(self) -> list[Any]:
        values = []
        while (position := self._starts[-1]) < len(self._text):
            try:
                value, end = _STRICT.raw_decode(self._text, position)
            except json.JSONDecodeError:
                raise
            except (ValueError, RecursionError):
                too_deep = ParseError(self._line_at(position), TOO_DEEP)
                raise next(self._faults(position, len(self._text)), too_deep) from None
            suspect = height(value) > MAX_DEPTH or _SURROGATE_ESCAPE.search(self._text, position, end)
            if suspect and (fault := next(self._faults(position, end), None)):
                raise fault
            values.append(value)
            self._starts.append(self._skip(_SPACE, end))
        return values

    def line(self, document: int, path: FieldPath) -> int:
        label = value = self._starts[document]
        for part in path:
            if value not in self._members:
                self._members[value] = dict(self._scan(value))
            if part not in self._members[value]:
                break
            label, value = self._members[value][part]
        return self._line_at(label)

    def _scan(self, start: int) -> Iterator[tuple[str | int, tuple[int, int]]]:
        """Yield each member of the container at `start`, with the offsets of its key and its value."""
        text = self._text
        if text[start] not in "{[":
            return
        position, index = start + 1, 0
        while text[label := self._skip(_SEPARATORS, position)] not in "}]":
            key, end = _PLAIN.raw_decode(text, label) if text[start] == "{" else (index, label)
            value = self._skip(_SEPARATORS, end)
            yield key, (label, value)
            position, index = _PLAIN.raw_decode(text, value)[1], index + 1

    def _faults(self, start: int, end: int) -> Iterator[ParseError]:
        """Yield the faults in this part of the text. This slow pass finds where the fast one gave up."""
        open_keys: list[set[str]] = []
        for token in _TOKEN.finditer(self._text, start, end):
            if token["string"]:
                string = json.loads(token["string"])
                if _SURROGATE.search(string):
                    yield ParseError(self._line_at(token.start()), "a string holds half of a surrogate pair")
                if token["colon"]:
                    if string in open_keys[-1]:
                        yield duplicate_key(self._line_at(token.start()), string)
                    open_keys[-1].add(string)
            elif token["word"]:
                try:
                    _STRICT.raw_decode(token["word"])
                except ValueError:
                    yield ParseError(self._line_at(token.start()), f"{token['word'][:20]} is not a finite number")
            elif token[0] in "{[":
                open_keys.append(set())
                if len(open_keys) > MAX_DEPTH:
                    yield ParseError(self._line_at(token.start()), TOO_DEEP)
            else:
                open_keys.pop()

    def _skip(self, pattern: re.Pattern[str], position: int) -> int:
        match = pattern.match(self._text, position)
        return match.end() if match else position

    def _line_at(self, position: int) -> int:
        return self._text.count("\n", 0, position) + 1
