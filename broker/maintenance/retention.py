"""Deletes what has outlived the `retention` and `results_retention` settings."""

import asyncio

from broker.catalog.registry import Registry
from journal.model.transitions import PurgeExpired, TrimExpired
from journal.shard import Shard
from stele_core import durations

PURGE_SECONDS = 1.0
TRIM_SECONDS = 5.0
GONE_MS = durations.MINUTE  # a process that is silent for this long is forgotten


async def purge_executions(shard: Shard, registry: Registry) -> None:
    """Keep deleting the finished executions whose retention has passed, with their children."""
    while True:
        settings = (await registry.current()).settings
        if await shard.send(PurgeExpired(settings.retention)) != "more":
            await asyncio.sleep(PURGE_SECONDS)


async def trim_records(shard: Shard, registry: Registry) -> None:
    """Keep trimming old results, rejected entries and the records of processes that have gone."""
    while True:
        settings = (await registry.current()).settings
        step = TrimExpired(GONE_MS, settings.results_retention, settings.retention)
        if await shard.send(step) != "more":
            await asyncio.sleep(TRIM_SECONDS)
