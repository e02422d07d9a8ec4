"""What we need from aiohttp and its public API lacks. Only this file touches its private parts.

Those include the undocumented classes of its server. Importing this patches how headers are sent.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
from aiohttp import http, http_writer, web

RequestHead = http.RawRequestMessage  # a request's line and headers, as they were parsed
MalformedBody = http.HttpProcessingError  # reading a body may raise this

# aiohttp's own log quotes request lines, and a token may be in one.
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)

_serialize_as_utf8 = http_writer._serialize_headers


def header_text(value: str) -> str:
    """Convert a guest's header value, one character for each byte, to text that aiohttp will send
    as exactly those bytes. Raises `UnicodeEncodeError` for a character that is not a byte."""
    return value.encode("latin-1").decode(errors="surrogateescape")


def _serialize_headers(status_line: str, headers: Any) -> bytes:
    """Write escaped bytes back as they were. aiohttp's own writer can only write valid UTF-8."""
    if all(map(str.isascii, headers.values())):
        return _serialize_as_utf8(status_line, headers)
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(map(http_writer._safe_header, lines)).encode(errors="surrogateescape")


http_writer._serialize_headers = _serialize_headers


def count_idle(connector: aiohttp.BaseConnector) -> int:
    """Count the connections that are kept open for reuse."""
    return sum(map(len, connector._conns.values()))


def close_idle(connector: aiohttp.BaseConnector, limit: int) -> int:
    """Close up to `limit` of the connections that are kept open for reuse, and say how many."""
    closed = 0
    for key, pool in list(connector._conns.items()):
        while pool and closed < limit:
            protocol, _ = pool.popleft()
            protocol.abort()  # a graceful TLS shutdown would keep the descriptor for a while
            closed += 1
        if pool:
            break
        del connector._conns[key]
    return closed


class ServerConnection(web.RequestHandler):
    """The asyncio protocol of one client's connection. It never logs or echoes a request."""

    def __init__(self, server: web.Server, idle_seconds: float, linger_seconds: float) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            logger=_SILENT,
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=idle_seconds,
            lingering_time=linger_seconds,
            auto_decompress=False,  # a webhook's signature covers the bytes that were sent
        )

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Answer a request that cannot be parsed. aiohttp's own message would quote it."""
        message = (
            "The request is not valid HTTP, or has a line of over 8 KiB or too many headers.\n"
        )
        return super().handle_error(request, status, exc, message)


def new_server(
    handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    edit_head: Callable[[RequestHead], RequestHead] | None,
) -> web.Server:
    """Return a server that passes each request's head through `edit_head` before handling it."""
    factory = partial(_new_request, edit_head)
    return web.Server(handler, request_factory=factory, handler_cancellation=True)


def _new_request(
    edit_head: Callable[[RequestHead], RequestHead] | None, head: RequestHead, *parts: Any
) -> web.BaseRequest:
    payload, protocol, writer, task = parts
    # A request line may name a host. We use none, and aiohttp hangs on one that is malformed.
    if head.url.absolute:
        head = head._replace(url=head.url.relative())
    if edit_head:
        head = edit_head(head)
    return web.BaseRequest(head, payload, protocol, writer, task, asyncio.get_running_loop())


def with_headers(head: RequestHead, headers: Any) -> RequestHead:
    """Return a request's head with other headers, in both their parsed and their raw form."""
    raw = [(k.encode(), v.encode(errors="surrogateescape")) for k, v in headers.items()]
    return head._replace(headers=type(head.headers)(headers), raw_headers=tuple(raw))


async def shut_down(server: web.Server, seconds: float) -> None:
    """Close idle connections now, and the others when their requests end or the time is up."""
    server.pre_shutdown()
    await server.shutdown(seconds / 2)  # aiohttp waits this long twice
