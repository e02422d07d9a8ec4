"""Whether Redis has the memory for new executions. Those that have begun may always commit."""

import asyncio
from time import monotonic
from typing import Any

from journal.model.keys import Keys
from journal.redis.server import RedisServer, if_allowed
from stele_core.logs import log

FULL_AT = 0.9  # of maxmemory
RECHECK_SECONDS = 0.25
SAMPLED_ENTRIES = 3
ENTRY_OVERHEAD_BYTES = 24

FULL = (
    "Redis is near its maxmemory, so no new execution is started. Raise maxmemory, or shorten "
    "the retention with `stele config set retention`."
)


class MemoryGuard:
    """Holds back new executions while Redis is near its maxmemory."""

    def __init__(self, server: RedisServer, keys: Keys) -> None:
        self._server = server
        self._keys = keys
        self._full = False
        self._unlimited_until = 0.0

    @property
    def was_full(self) -> bool:
        """What `is_full` last found. It asks Redis nothing."""
        return self._full

    async def is_full(self) -> bool:
        if monotonic() < self._unlimited_until:
            return False
        is_full = await self._server.query(self._measure)
        was_full = self._full
        self._full = is_full
        if self._full and not was_full and self._server.retry_forever:
            log.warning(FULL)
        elif was_full and not self._full:
            log.info("Redis has room again")
        return self._full

    async def wait(self) -> None:
        while await self.is_full():
            await asyncio.sleep(RECHECK_SECONDS)

    async def _measure(self, client: Any) -> bool:
        memory = await if_allowed(client.info("memory")) or {}
        if not memory.get("maxmemory"):
            self._unlimited_until = monotonic() + 1
            return False
        excess = memory["used_memory"] - memory.get("mem_not_counted_for_evict", 0)
        excess -= FULL_AT * memory["maxmemory"]
        # Waiting invocations do not count: only starting them can make them go.
        return bool(excess > 0 and excess > await self._waiting_bytes(client))

    async def _waiting_bytes(self, client: Any) -> int:
        """The size of the invocations stream, estimated from its ends if Redis will not say."""
        stream = self._keys.invocations
        if not (length := await client.xlen(stream)):
            return 0
        if size := await if_allowed(client.memory_usage(stream)):
            return int(size)
        sample = await client.xrange(stream, count=SAMPLED_ENTRIES)
        sample += await client.xrevrange(stream, count=SAMPLED_ENTRIES)
        sampled_bytes = sum(len(value) for _, fields in sample for value in fields.values())
        return int(length * (sampled_bytes / max(len(sample), 1) + ENTRY_OVERHEAD_BYTES))
