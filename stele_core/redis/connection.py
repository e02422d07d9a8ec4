"""Sends commands over one Redis connection, without the overhead of redis-py's client.

redis-py dials and logs in. After that the socket is used directly, as its streams and timeouts
would be a tenth of what a worker spends on a round trip.
"""

import asyncio
from time import monotonic
from typing import Any

import hiredis
from redis import exceptions

from stele_core.redis import internals
from stele_core.redis.address import SOCKET_SECONDS
from stele_core.redis.transient import is_transient

_pack: Any = hiredis.pack_command
_CLOSED = "Connection closed by server."


class _Exchanges(asyncio.Protocol):
    """Takes over a connected socket, and gathers the replies to one write at a time."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(exceptions.InvalidResponse, internals.parse_error)
        self._replies: list[Any] = []
        self._expected = 0
        self._answered: asyncio.Future[list[Any]] | None = None
        self._deadline = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._stream_protocol = transport.get_protocol()
        transport.set_protocol(self)

    def send(self, commands: list[tuple[object, ...]]) -> asyncio.Future[list[Any]]:
        if self._transport.is_closing():
            raise exceptions.ConnectionError(_CLOSED)
        self._transport.write(b"".join(map(_pack, commands)))
        self._replies = []
        self._expected = len(commands)
        self._answered = self._loop.create_future()
        self._deadline = monotonic() + SOCKET_SECONDS
        if self._timer is None:  # one timer serves many round trips
            self._check_deadline()
        return self._answered

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while (reply := self._reader.gets()) is not False:
                self._replies.append(reply)
        except exceptions.InvalidResponse as error:
            self._fail(error)
        if len(self._replies) >= self._expected and (answered := self._take_unanswered()):
            answered.set_result(self._replies)
            self._replies = []

    def connection_lost(self, error: Exception | None) -> None:
        self._stream_protocol.connection_lost(None)
        if self._timer is not None:
            self._timer.cancel()
        self._fail(exceptions.ConnectionError(str(error or _CLOSED)))

    def _check_deadline(self) -> None:
        self._timer = None
        left = self._deadline - monotonic()
        if left > 0:
            self._timer = self._loop.call_later(left, self._check_deadline)
        else:
            self._fail(exceptions.TimeoutError("no reply"))

    def _fail(self, error: Exception) -> None:
        if answered := self._take_unanswered():
            answered.set_exception(error)

    def _take_unanswered(self) -> asyncio.Future[list[Any]] | None:
        answered = self._answered
        self._answered = None
        return None if answered is None or answered.done() else answered


class RawConnection:
    """A Redis connection that one task uses at a time. Replies are not decoded or converted."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        connection.socket_timeout = None  # the timeouts are applied here
        self._exchanges: _Exchanges | None = None

    @property
    def is_connected(self) -> bool:
        return self._exchanges is not None

    async def call(self, *command: object) -> Any:
        return (await self.call_each([command]))[0]

    async def call_each(self, commands: list[tuple[object, ...]]) -> list[Any]:
        """Send commands in one round trip. Reads every reply before raising the first error."""
        if not commands:
            return []
        try:
            exchanges = self._exchanges or await self._connect()
            replies = await exchanges.send(commands)
        except BaseException:
            await self.close()  # or the next call could get this one's replies
            raise
        for reply in replies:
            if isinstance(reply, exceptions.RedisError):
                # After a failover, this socket leads to a replica.
                if is_transient(reply) or isinstance(reply, exceptions.ConnectionError):
                    await self.close()
                raise reply
        return replies

    async def close(self) -> None:
        self._exchanges = None
        await self.connection.disconnect(nowait=True)

    async def _connect(self) -> _Exchanges:
        try:
            async with asyncio.timeout(SOCKET_SECONDS):
                await self.connection.connect_check_health(check_health=False)
        except TimeoutError:
            raise exceptions.TimeoutError("no reply") from None
        if (writer := internals.writer_of(self.connection)) is None:
            raise exceptions.ConnectionError(_CLOSED)
        self._exchanges = _Exchanges(writer.transport)
        return self._exchanges
