"""Whether Redis has the memory for new executions. Those that have begun may always commit."""

import asyncio
from time import monotonic
from typing import Any

from journal.connection import Server
from journal.keys import Keys
from journal.logs import log

FULL_AT = 0.9  # of maxmemory
RECHECK_SECONDS = 0.25

FULL = (
    "Redis is near its maxmemory, so no new execution is started. Raise maxmemory, or shorten "
    "the retention with `stele config set retention`."
)


class Room:
    def __init__(self, server: Server, keys: Keys) -> None:
        self._server, self._keys = server, keys
        self._full = False
        self._unlimited_until = 0.0

    async def is_full(self) -> bool:
        if monotonic() < self._unlimited_until:
            return False
        self._full, was_full = await self._server.query(self._measure), self._full
        if self._full and not was_full and self._server.patient:
            log.warning(FULL)
        elif was_full and not self._full:
            log.info("Redis has room again")
        return self._full

    async def wait(self) -> None:
        while await self.is_full():
            await asyncio.sleep(RECHECK_SECONDS)

    async def _measure(self, client: Any) -> bool:
        memory = await client.info("memory")
        if not memory.get("maxmemory"):
            self._unlimited_until = monotonic() + 1
            return False
        over = memory["used_memory"] - memory.get("mem_not_counted_for_evict", 0)
        over -= FULL_AT * memory["maxmemory"]
        # Waiting invocations do not count: only starting them can make them go.
        return bool(over > 0 and over > (await client.memory_usage(self._keys.invocations) or 0))
