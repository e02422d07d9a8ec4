"""Where guests compute: on the event loop while they are quick, on a thread once they are not."""

import asyncio
import functools
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from time import monotonic

from sandbox.fiber import Poll, Pollable, engines
from sandbox.guest import Allowance

TICK = 0.005
QUICK = 0.001  # a guest that a tick catches sooner than this stays on the loop
TURN = 0.04  # a heavy guest's turn on a thread


class Ticker:
    """Advances the epoch while guests run, and sleeps otherwise so that an idle worker is idle."""

    def __init__(self) -> None:
        self._wanted = threading.Event()
        self._polls: list[None] = []  # a counter that threads can change without a lock
        self._used = self._ticking = False
        threading.Thread(target=self._tick, name="epoch", daemon=True).start()

    def poll(self, fiber: Pollable, until: float) -> Poll:
        """Run the fiber until it stops by itself, or until the first tick after `until`."""
        self._polls.append(None)
        self._used = True
        if not self._ticking:
            self._wanted.set()
        try:
            while (state := fiber.poll()) is Poll.SLICED and monotonic() < until:
                pass
            return state
        finally:
            self._polls.pop()

    def _tick(self) -> None:
        while self._wanted.wait():
            self._ticking = True
            while self._polls or self._used:
                self._used = False
                time.sleep(TICK)
                for engine in engines:
                    engine.increment_epoch()
            self._wanted.clear()
            self._ticking = False
            if self._polls:  # one began just now, and may have seen us still ticking
                self._wanted.set()


@functools.cache
def ticker() -> Ticker:
    return Ticker()


class Cores:
    """One thread for each core, on which heavy guests take turns."""

    def __init__(self) -> None:
        usable = getattr(os, "sched_getaffinity", None)
        self._count = len(usable(0)) if usable else os.cpu_count() or 1
        self._pool = ThreadPoolExecutor(self._count, thread_name_prefix="guest")
        self._heavy: Counter[str] = Counter()
        self._going: dict[str, asyncio.Semaphore] = {}
        self._turns: dict[Pollable, Future[Poll]] = {}
        self.on_freed: Callable[[], None] = lambda: None

    def crowding(self) -> list[str]:
        """The functions whose guests fill every core, or nothing while one is free."""
        return list(self._heavy) if self._heavy.total() >= self._count else []

    async def finish(self, fiber: Pollable, allowance: Allowance, name: str) -> Poll:
        """Continue a heavy guest. It is left `SLICED` only if its time ran out."""
        self._heavy[name] += 1
        try:
            # Each may grow to its memory limit, so one function gets no more going than can run.
            queued = monotonic()
            async with self._going.setdefault(name, asyncio.Semaphore(self._count)):
                allowance.ends += monotonic() - queued
                return await self._take_turns(fiber, allowance)
        finally:
            self._heavy -= Counter([name])
            if name not in self._heavy:
                del self._going[name]
            self.on_freed()

    async def _take_turns(self, fiber: Pollable, allowance: Allowance) -> Poll:
        while allowance.left() > 0:
            turn = self._pool.submit(_take_turn, fiber, allowance, monotonic())
            self._turns[fiber] = turn
            if (state := await asyncio.wrap_future(turn)) is not Poll.SLICED:
                return state
        return Poll.SLICED

    def forget(self, fiber: Pollable) -> None:
        self._turns.pop(fiber, None)

    def discard(self, fiber: Pollable) -> None:
        """Close the fiber, as soon as no thread is running it."""
        if (turn := self._turns.pop(fiber, None)) is None:
            fiber.close()
        else:
            turn.add_done_callback(lambda _: fiber.close())

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _take_turn(fiber: Pollable, allowance: Allowance, queued: float) -> Poll:
    began = monotonic()
    allowance.ends += began - queued
    return ticker().poll(fiber, min(began + TURN, allowance.ends))
