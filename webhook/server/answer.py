"""The HTTP response to a review."""

from aiohttp import web

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: %s\r\nContent-Length: %d\r\n\r\n%s"


class Answer(web.StreamResponse):
    """A response with fixed headers, which `web.Response` would build afresh each time. See docs/design/server.md."""

    def __init__(self, body: bytes, keep_open: bool) -> None:
        super().__init__()
        self._keep_open = keep_open
        self._bytes = _HEAD % (b"keep-alive" if keep_open else b"close", len(body), body)

    @property
    def keep_alive(self) -> bool:
        return self._keep_open

    async def prepare(self, request: web.BaseRequest) -> None:
        await request.writer.write(self._bytes)

    async def write_eof(self, data: bytes = b"") -> None:
        """Do nothing, since `prepare` has written everything."""
