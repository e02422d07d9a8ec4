"""Sends commands over one Redis connection, without the overhead of redis-py's client."""

import asyncio
from typing import Any

import hiredis
from redis import exceptions

from stele_core.redis.address import SOCKET_SECONDS
from stele_core.redis.transient import is_transient

_pack: Any = hiredis.pack_command


class RawConnection:
    """A Redis connection that one task uses at a time. Replies are not decoded or converted."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        # With a socket timeout, redis-py writes from a new task, which waits for every other
        # runnable task. `call_each` applies the timeout instead.
        connection.socket_timeout = None

    @property
    def is_connected(self) -> bool:
        return bool(self.connection.is_connected)

    async def call(self, *command: object) -> Any:
        return (await self.call_each([command]))[0]

    async def call_each(self, commands: list[tuple[object, ...]]) -> list[Any]:
        """Send commands in one round trip. Reads every reply before raising the first error."""
        connection = self.connection
        replies = []
        first_error = None
        try:
            async with asyncio.timeout(SOCKET_SECONDS):
                await connection.send_packed_command(b"".join(map(_pack, commands)), False)
                for _ in commands:
                    try:
                        replies.append(await connection.read_response())
                    except exceptions.ResponseError as error:
                        first_error = first_error or error
        except TimeoutError:
            await self.close()
            raise exceptions.TimeoutError("no reply") from None
        if first_error is None:
            return replies
        if is_transient(first_error):  # after a failover, this socket leads to a replica
            await self.close()
        raise first_error

    async def close(self) -> None:
        await self.connection.disconnect(nowait=True)
