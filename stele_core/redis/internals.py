"""What we need from redis-py and its public API lacks. Only this file touches its private parts.

redis-py has no hook that runs before each dial, and no way to break a connection in mid-read.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import redis
import redis.asyncio
from redis._parsers import BaseParser

from stele_core.redis.primaries import Node

# Returns the exception for the text of an error reply.
parse_error: Callable[[str], redis.RedisError] = BaseParser.parse_error


def async_options(
    options: dict[str, Any],
    find: Callable[[], Awaitable[Node | None]],
    on_dialled: Callable[[asyncio.StreamWriter, Node | None], None],
) -> dict[str, Any]:
    """Return a pool's options, changed so that each connection dials the node that `find` gives.

    If that is None, it dials the server in the options. `on_dialled` is given each new socket.
    """
    base = options.get("connection_class", redis.asyncio.Connection)

    class Connection(base):  # type: ignore[misc,valid-type]
        async def _connect(self) -> None:
            if node := await find():
                self.host, self.port = node
            await super()._connect()
            on_dialled(self._writer, node)

    return options | {"connection_class": Connection}


def blocking_options(options: dict[str, Any], find: Callable[[], Node | None]) -> dict[str, Any]:
    """Do what `async_options` does, for a pool of blocking connections."""
    base = options.get("connection_class", redis.Connection)

    class Connection(base):  # type: ignore[misc,valid-type]
        def _connect(self) -> Any:
            if node := find():
                self.host, self.port = node
            return super()._connect()

    return options | {"connection_class": Connection}


def writer_of(connection: Any) -> asyncio.StreamWriter | None:
    """Return the socket of an async connection, or None if it is not connected."""
    writer: asyncio.StreamWriter | None = connection._writer
    return writer
