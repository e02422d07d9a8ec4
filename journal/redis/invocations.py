"""Reading the public invocations stream, as one consumer of the dispatchers' group."""

import secrets
from typing import Any

from redis.exceptions import ResponseError

from journal.model.keys import GROUP, Keys
from journal.redis.server import BLOCK_MS, RedisServer
from stele_core.logs import log

Entry = tuple[bytes, list[bytes]]  # its id, and its names and values in turn

MIN_COUNT = 16
MAX_COUNT = 256
MAX_BYTES = 4 << 20
STRANDED_MS = 5000


class InvocationStream:
    """A dispatcher's reader of one shard's invocations stream."""

    def __init__(self, server: RedisServer, keys: Keys) -> None:
        self._server = server
        self._stream = keys.invocations
        self._connection = server.connection()
        self._count = MIN_COUNT
        self._cursor = b"0-0"
        self._has_recovered = False
        self.consumer = secrets.token_hex(6)

    async def read(self) -> list[Entry]:
        """Returns new entries, or an empty list if none come for a while."""
        reply = await self._server.with_retries(
            lambda: self._call(
                *("XREADGROUP", "GROUP", GROUP, self.consumer, "COUNT", self._count),
                *("BLOCK", BLOCK_MS, "STREAMS", self._stream, ">"),
            )
        )
        entries: list[Entry] = reply[0][1] if reply else []
        # Read more at a time while there is a backlog of small entries, and only then.
        size = sum([sum(map(len, fields)) for _, fields in entries])
        grow = len(entries) == self._count and size < MAX_BYTES
        self._count = min(self._count * 4, MAX_COUNT) if grow else max(len(entries) // 2, MIN_COUNT)
        if size > MAX_BYTES:
            self._count = max(1, len(entries) * MAX_BYTES // size)
        return entries

    async def recover(self) -> tuple[list[Entry], bool]:
        """Claims entries that a dispatcher read and never handled. Also says if more may follow."""
        # An action waits only for earlier entries that other consumers hold. Actions of the last
        # page may need to wait for entries of this one, so each page gets a new consumer name.
        if self._has_recovered:
            self.consumer = secrets.token_hex(6)
        reply = await self._server.with_retries(
            lambda: self._call(
                *("XAUTOCLAIM", self._stream, GROUP, self.consumer, STRANDED_MS, self._cursor),
                *("COUNT", MIN_COUNT * 4),
            )
        )
        self._cursor, entries, deleted = reply or (b"0-0", [], [])
        self._has_recovered = bool(entries)
        if deleted:
            log.warning("Invocations were trimmed before they were handled", count=len(deleted))
        return entries, self._cursor != b"0-0"

    async def fetch(self, ids: list[str]) -> list[Entry]:
        """Returns the entries with these ids that are still in the stream."""
        commands: list[tuple[object, ...]] = [("XRANGE", self._stream, id, id) for id in ids]
        found = await self._server.with_retries(lambda: self._connection.call_each(commands))
        return [entry for entries in found for entry in entries]

    async def _call(self, *command: object) -> Any:
        try:
            return await self._connection.call(*command)
        except ResponseError as error:
            if not str(error).startswith("NOGROUP"):
                raise
        except BaseException:
            # The reply may be lost. Under a new name, what it held counts as someone else's.
            self.consumer = secrets.token_hex(6)
            raise
        try:  # from 0, so that entries added before any dispatcher ran are read too
            await self._connection.call("XGROUP", "CREATE", self._stream, GROUP, "0", "MKSTREAM")
        except ResponseError as error:
            if not str(error).startswith("BUSYGROUP"):
                raise
        return None
