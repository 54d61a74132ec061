"""Decodes JSON as an API server sends it, whatever tenants have put in it, and lets the event loop run meanwhile.

The API server passes on a claim's `parameters` and an object's `fieldsV1` byte for byte. They can hold what Go
reads and msgspec does not: nesting up to 10,000 levels, halves of surrogate pairs, and bytes that are not UTF-8.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import msgspec

from webhook.model.decoding import Json

T = TypeVar("T")

DEEPEST = 100
"""Of a document that is too deep to decode, what lies below this many levels becomes null."""
UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_decode_object = msgspec.json.Decoder(Json).decode
_CHUNK_BYTES = 8 << 10
_BRACKET_OR_QUOTE = re.compile(rb'([\[\]{}"])')
_LONE_SURROGATE = re.compile(rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|[c-fC-F](?<!\\u[dD][89abAB]..\\u[dD].)..)")


async def decode_sent(content: bytes | bytearray | msgspec.Raw, decode: Callable[[bytes], T]) -> T:
    """Decode JSON, and repair it first if necessary. Raises one of UNDECODABLE for what Go would not read either."""
    try:
        return decode(content)  # type: ignore[arg-type]
    except msgspec.ValidationError:
        raise
    except UNDECODABLE:
        return decode(await _repaired(bytes(content)))


async def decode_object(content: msgspec.Raw, header: Json) -> Json:
    """Decode an object. `header` has its apiVersion and kind, which a list's items lack."""
    return header | await decode_sent(content, _decode_object)


async def count_values(content: bytes, most: int) -> int:
    """Return at least as many keys and values as decoding would build, without building any. Stop past `most`."""
    count, in_string = 1, False
    async for chunk in _chunks(content):
        parts = _plain_escapes(chunk).split(b'"')
        outside = b'"'.join(parts[in_string::2])
        count += sum(map(outside.count, b",:[{"))
        count -= outside.count(b"[]") + outside.count(b"{}")
        in_string ^= len(parts) % 2 == 0
        if count > most:
            break
    return count


async def _repaired(content: bytes) -> bytes:
    """Return the JSON cut to DEEPEST levels and, as Go reads it, with U+FFFD for text that is not Unicode."""
    repaired, depth, in_string = bytearray(), 0, False
    async for chunk in _chunks(content):
        for token in _BRACKET_OR_QUOTE.split(_plain_escapes(chunk)):
            if token == b'"':
                in_string = not in_string
            elif not in_string and token in (b"[", b"{"):
                depth += 1
                repaired += b"null" if depth == DEEPEST + 1 else b""
            if depth <= DEEPEST:
                repaired += token
            if not in_string and token in (b"]", b"}"):
                depth -= 1
    await asyncio.sleep(0)
    return _LONE_SURROGATE.sub(rb"\\ufffd", repaired).decode(errors="replace").encode()


def _plain_escapes(chunk: bytes) -> bytes:
    """Return the same text, in which every quote starts or ends a string and every backslash starts an escape."""
    return chunk.replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022")


async def _chunks(content: bytes) -> AsyncIterator[bytes]:
    """Yield the content in chunks, none of which ends between a backslash and the character that it escapes."""
    start = 0
    while chunk := content[start : start + _CHUNK_BYTES]:
        if (len(chunk) - len(chunk.rstrip(b"\\"))) % 2:
            chunk = content[start : start + _CHUNK_BYTES + 1]
        yield chunk
        start += len(chunk)
        await asyncio.sleep(0)
