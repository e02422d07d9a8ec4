"""Work that the passing of time calls for. Every dispatcher does it, and none needs a lock."""

import asyncio
import contextlib

from journal.journal import Journal
from journal.signals import Signal
from journal.transitions import Expire, Fire, Tidy, Transition

PULSE_SECONDS = 1.0
TIDY_SECONDS = 30.0


class Upkeep:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._timer_set = asyncio.Event()
        journal.signals.listeners.append(self._hear)

    async def fire_timers(self) -> None:
        while True:
            self._timer_set.clear()
            verdict = await self._journal.send(Fire())
            wait = PULSE_SECONDS if verdict == "none" else verdict["wait_ms"] / 1000
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(wait, PULSE_SECONDS)):
                    await self._timer_set.wait()

    async def reclaim(self) -> None:
        await self._repeat(Expire(), PULSE_SECONDS)

    async def tidy(self) -> None:
        await self._repeat(Tidy(gone_ms=60_000), TIDY_SECONDS)

    async def _repeat(self, step: Transition, seconds: float) -> None:
        while True:
            if await self._journal.send(step, first=True) != "more":
                await asyncio.sleep(seconds)

    def _hear(self, signal: Signal) -> None:
        if signal.timer:
            self._timer_set.set()
