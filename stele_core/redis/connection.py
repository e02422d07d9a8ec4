"""A connection for one loop's use, without the costs of redis-py's client."""

import asyncio
from typing import Any

import hiredis
from redis import exceptions

from stele_core.redis.address import SOCKET_SECONDS, is_transient

_pack: Any = hiredis.pack_command


class RawConnection:
    """Replies are left as Redis sent them."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        # With a timeout of its own, redis-py writes from a new task, behind all that is runnable.
        connection.socket_timeout = None

    @property
    def is_connected(self) -> bool:
        return bool(self.connection.is_connected)

    async def call(self, *command: object) -> Any:
        return (await self.call_each([command]))[0]

    async def call_each(self, commands: list[tuple[object, ...]]) -> list[Any]:
        """In one round trip. Raises the first error, when every command has been answered."""
        connection, replies, refusal = self.connection, [], None
        try:
            async with asyncio.timeout(SOCKET_SECONDS):
                await connection.send_packed_command(b"".join(map(_pack, commands)), False)
                for _ in commands:
                    try:
                        replies.append(await connection.read_response())
                    except exceptions.ResponseError as error:
                        refusal = refusal or error
        except TimeoutError:
            await self.close()
            raise exceptions.TimeoutError("no reply") from None
        if refusal is None:
            return replies
        if is_transient(refusal):  # after a failover, this socket leads to a replica
            await self.close()
        raise refusal

    async def close(self) -> None:
        await self.connection.disconnect(nowait=True)
