"""Work that the passing of time calls for. Every dispatcher does it, and none needs a lock."""

import asyncio
import contextlib
from collections.abc import Callable

from broker.catalog.registry import Registry
from broker.catalog.settings import Settings
from broker.maintenance.unused_code import UnusedCodeCollector
from journal.journal import Journal
from journal.model.transitions import (
    FireTimers,
    FollowUp,
    Progress,
    PurgeExpired,
    ReclaimLeases,
    TimerStatus,
    Transition,
    TrimExpired,
)
from journal.redis.notifications import Notification
from journal.shard import Shard
from stele_core import durations
from stele_core.errors import SteleError

PULSE_SECONDS = 1.0
TIDY_SECONDS = 5.0
SWEEP_SECONDS = 30.0
GONE_MS = durations.MINUTE


class Maintenance:
    def __init__(self, shard: Shard, registry: Registry) -> None:
        self._shard = shard
        self._registry = registry
        self._timer_set = asyncio.Event()
        self._follow_ups_wait = asyncio.Event()
        self.expedited = asyncio.Event()  # set when entries wait to overtake a backlog of submits
        shard.notifications.listeners.append(self._hear)

    async def fire_timers(self) -> None:
        while True:
            self._timer_set.clear()
            verdict = await self._shard.send(FireTimers())
            status = TimerStatus() if verdict == "none" else verdict
            if status.overtake:
                self.expedited.set()
            if status.follow_up:
                self._follow_ups_wait.set()
            wait = PULSE_SECONDS if status.wait_ms is None else status.wait_ms / 1000
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(wait, PULSE_SECONDS)):
                    await self._timer_set.wait()

    async def follow_up(self) -> None:
        while await self._follow_ups_wait.wait():
            self._follow_ups_wait.clear()
            while await self._shard.send(FollowUp()) == "more":
                pass

    async def reclaim(self) -> None:
        await self._repeat(lambda _: ReclaimLeases(), PULSE_SECONDS, first=True)

    async def purge(self) -> None:
        await self._repeat(lambda settings: PurgeExpired(settings.retention), PULSE_SECONDS)

    async def tidy(self) -> None:
        await self._repeat(
            lambda it: TrimExpired(GONE_MS, it.results_retention, it.retention), TIDY_SECONDS
        )

    async def sweep(self, journal: Journal) -> None:
        collector = UnusedCodeCollector(journal, self._registry)
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with contextlib.suppress(SteleError):  # another dispatcher deleted what we were reading
                await collector.sweep()

    async def _repeat(
        self, step: Callable[[Settings], Transition[Progress]], seconds: float, first: bool = False
    ) -> None:
        while True:
            settings = (await self._registry.current()).settings
            if await self._shard.send(step(settings), first=first) != "more":
                await asyncio.sleep(seconds)

    def _hear(self, signal: Notification) -> None:
        if signal.timer:
            self._timer_set.set()
