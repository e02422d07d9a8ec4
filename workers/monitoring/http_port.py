"""One listening port. Every request gets an answer, and no request line reaches a log."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from aiohttp import web

from stele_core import aiohttp_internals
from stele_core.aiohttp_internals import RequestHead
from stele_core.errors import SteleError
from stele_core.text import quote

IDLE_SECONDS = 75.0  # for a connection between requests, or one that never finishes its headers
LINGER_SECONDS = 2.0  # reading the rest of a refused body, so that its sender hears why
SEND_SECONDS = 60.0  # that a client may leave a response unread
MAX_UNSENT = 256 << 20  # on one port. Past it, those who have stalled longest are cut off.
BACKLOG = 2048


Answer = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
Screen = Callable[[RequestHead], RequestHead]


class _Connection(aiohttp_internals.ServerConnection):
    """An HTTP connection that is cut off if its client stops reading the response."""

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


class HttpPort:
    """An HTTP server on one port, which passes every request to `answer`."""

    def __init__(self, answer: Answer, screen: Screen | None = None) -> None:
        """`screen` may remove from a request what `answer` must not see."""
        self._http = aiohttp_internals.new_server(answer, screen)
        self._listener: asyncio.Server | None = None
        self._stalled: dict[_Connection, tuple[int, asyncio.TimerHandle]] = {}
        self.url = ""

    async def open(self, host: str, port: int, option: str) -> None:
        """Start listening. `option` names the flag that chooses the port, for error messages."""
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
        await aiohttp_internals.shut_down(self._http, seconds)

    def _connect(self) -> _Connection:
        connection = _Connection(self._http, IDLE_SECONDS, LINGER_SECONDS)
        connection.stalled = self._stalled
        return connection
