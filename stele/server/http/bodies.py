"""Reading a request's body, within limits on its size, its pace and all bodies together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from time import monotonic

from aiohttp import web

from broker.catalog.registry import Registry
from stele.server.http.errors import HttpError, unavailable
from stele_core.aiohttp_internals import MalformedBody
from stele_core.text import size

STALL_SECONDS = 5.0
UPLOAD_SECONDS = 60.0
MAX_HELD = 256 << 20  # by one port


class Bodies:
    """Reads request bodies for one port, and limits the memory that they hold together."""

    def __init__(self, registry: Registry, envelope: int = 0) -> None:
        """A body may be `envelope` bytes more than a value, for the fields around that."""
        self._registry = registry
        self._envelope = envelope
        self._held = 0

    @contextlib.asynccontextmanager
    async def hold(self, request: web.BaseRequest) -> AsyncIterator[bytes]:
        """Read a request's body, which counts towards the total until the block ends."""
        body = bytearray()
        taken = 0
        deadline = monotonic() + UPLOAD_SECONDS
        try:
            self._check_size(request.content_length or 0)
            if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            while not request.content.at_eof():
                body += await _next_chunk(request, deadline)
                self._held += len(body) - taken
                taken = len(body)
                self._check_size(taken)
                if self._held > MAX_HELD:
                    raise unavailable(
                        f"The server holds {size(MAX_HELD)} of request bodies, which is its "
                        "limit. Try again shortly."
                    )
            whole = bytes(body)
            body.clear()
            yield whole
        finally:
            self._held -= taken

    def _check_size(self, count: int) -> None:
        settings = self._registry.catalog.settings
        if count > settings.value_limit + self._envelope:
            message = settings.excess("The request's body is at least", count, "value_limit")
            raise HttpError(413, "too_large", message)


async def _next_chunk(request: web.BaseRequest, deadline: float) -> bytes:
    try:
        if chunk := request.content.read_nowait():
            return chunk
        async with asyncio.timeout(min(STALL_SECONDS, deadline - monotonic())):
            return await request.content.readany()
    except TimeoutError:
        raise HttpError(
            408,
            "stalled",
            f"The request's body stopped for {STALL_SECONDS:g} s, or took over "
            f"{UPLOAD_SECONDS:g} s. Send it all, and check its Content-Length.",
        ) from None
    except (web.RequestPayloadError, MalformedBody, ConnectionError):
        message = "The request's body is cut short or badly chunked. Send it again."
        raise HttpError(400, "invalid_request", message) from None
