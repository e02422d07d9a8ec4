"""Takes back the expired leases of workers that have died or stalled."""

import asyncio

from broker.catalog.registry import Registry
from journal.model.transitions import ReclaimLeases
from journal.shard import Shard

INTERVAL_SECONDS = 1.0


async def reclaim_expired_leases(shard: Shard, registry: Registry) -> None:
    """Once a second, requeue the executions whose leases were not renewed in time."""
    while True:
        await registry.current()
        # At the front of the queue, so that a busy process does not delay recovery.
        if await shard.send(ReclaimLeases(), first=True) != "more":
            await asyncio.sleep(INTERVAL_SECONDS)
