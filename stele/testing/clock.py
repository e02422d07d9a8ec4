"""A journal whose time stands still until a test moves it."""

import asyncio
from collections.abc import Callable
from time import time_ns

from journal.connection import Server
from journal.journal import Journal
from journal.private import Timers
from journal.queries import Queries
from journal.transitions import Fire, Settle, Transition, Verdict


class _Queries(Queries):
    def __init__(self, server: Server, now: Callable[[], int]) -> None:
        super().__init__(server)
        self._now = now

    async def time(self) -> int:
        return self._now()


class StoppedJournal(Journal):
    """Redis's clock cannot be stopped, only shifted. So it runs on from wherever it was last set,
    and is set again just before timers fire.
    """

    def __init__(self, server: Server, start: int) -> None:
        super().__init__(server)
        self.read = _Queries(server, self.now)
        self.steps = 0  # sent so far, which shows whether anything is still going on
        self._timers = Timers(server)
        self._retries: dict[str, int] = {}
        self.set_time(start)

    def now(self) -> int:
        return self._time

    def set_time(self, time: int) -> None:
        self._time, self.skew_ms = time, time - time_ns() // 1_000_000

    def send(self, step: Transition, *, first: bool = False) -> asyncio.Future[Verdict]:
        self._note(step)
        return super().send(step, first=first)

    def post(self, step: Transition) -> None:
        self._note(step)
        super().post(step)

    async def next_timer(self) -> int | None:
        """Call when every step has been committed."""
        while self._retries:  # Redis counted these waits from its own clock, which had run on
            await self._timers.move(*self._retries.popitem())
        return await self._timers.soonest()

    async def fire_timers(self) -> None:
        self.set_time(self._time)
        await self.send(Fire())

    def _note(self, step: Transition) -> None:
        self.steps += 1
        if isinstance(step, Settle) and step.wait_ms:
            self._retries[step.id] = self._time + step.wait_ms
