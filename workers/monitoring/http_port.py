"""One listening port. Every request gets an answer, and no request line reaches a log."""

import asyncio
import functools
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.http import RawRequestMessage

from stele_core.errors import SteleError
from stele_core.text import quote

IDLE_SECONDS = 75.0  # for a connection between requests, or one that never finishes its headers
LINGER_SECONDS = 2.0  # reading the rest of a refused body, so that its sender hears why
SEND_SECONDS = 60.0  # that a client may leave a response unread
MAX_UNSENT = 256 << 20  # on one port. Past it, those who have stalled longest are cut off.
BACKLOG = 2048

# aiohttp's own log quotes request lines, and a token may be in one.
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)

Answer = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
Screen = Callable[[RawRequestMessage], RawRequestMessage]


class _Connection(web.RequestHandler):
    stalled: dict["_Connection", tuple[int, asyncio.TimerHandle]]  # its port's, oldest first

    def pause_writing(self) -> None:
        super().pause_writing()
        assert self.transport is not None
        deadline = asyncio.get_running_loop().call_later(SEND_SECONDS, self._cut_off)
        self.stalled[self] = self.transport.get_write_buffer_size(), deadline
        while len(self.stalled) > 1 and sum(n for n, _ in self.stalled.values()) > MAX_UNSENT:
            next(iter(self.stalled))._cut_off()

    def resume_writing(self) -> None:
        self._unstall()
        super().resume_writing()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._unstall()
        super().connection_lost(exc)

    def _unstall(self) -> None:
        if stall := self.stalled.pop(self, None):
            stall[1].cancel()

    def _cut_off(self) -> None:
        self._unstall()
        if self.transport:
            self.transport.abort()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """For what aiohttp cannot parse. Its own message would quote the request."""
        message = (
            "The request is not valid HTTP, or has a line of over 8 KiB or too many headers.\n"
        )
        return super().handle_error(request, status, exc, message)


def _request(screen: Screen | None, message: RawRequestMessage, *parts: Any) -> web.BaseRequest:
    """A request line may name a host. None is used, and aiohttp hangs on one that is malformed."""
    payload, protocol, writer, task = parts
    if message.url.absolute:
        message = message._replace(url=message.url.relative())
    if screen:
        message = screen(message)
    return web.BaseRequest(message, payload, protocol, writer, task, asyncio.get_running_loop())


class Port:
    def __init__(self, answer: Answer, screen: Screen | None = None) -> None:
        """`screen` may take from a request what `answer` must not see."""
        request = functools.partial(_request, screen)
        self._http = web.Server(answer, request_factory=request, handler_cancellation=True)
        self._listener: asyncio.Server | None = None
        self._stalled: dict[_Connection, tuple[int, asyncio.TimerHandle]] = {}
        self.url = ""

    async def open(self, host: str, port: int, option: str) -> None:
        """`option` is how the user would choose another port."""
        loop = asyncio.get_running_loop()
        try:
            self._listener = await loop.create_server(self._connect, host, port, backlog=BACKLOG)
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else "The host is not known"
            message = f"Cannot listen on {quote(host)}, port {port}: {cause}. Change {option}."
            raise SteleError("cannot_listen", message) from None
        address, port = self._listener.sockets[0].getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()

    async def close(self, seconds: float) -> None:
        """Give requests in progress some time, and then cut them off."""
        self.stop_listening()
        self._http.pre_shutdown()
        await self._http.shutdown(seconds / 2)  # which it waits twice

    def _connect(self) -> _Connection:
        connection = _Connection(
            self._http,
            loop=asyncio.get_running_loop(),
            logger=_SILENT,
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=IDLE_SECONDS,
            lingering_time=LINGER_SECONDS,
            auto_decompress=False,  # a signature is of the bytes that were sent
        )
        connection.stalled = self._stalled
        return connection
