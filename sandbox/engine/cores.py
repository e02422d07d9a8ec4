"""Schedules guests: a quick one runs on the event loop, and a heavy one moves to a thread."""

import asyncio
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from time import monotonic

from sandbox.engine.fiber import PREEMPTED, BaseFiber, PollResult, engines
from sandbox.engine.memory_budget import GROWTH, SMALL, Claim, current_claim
from sandbox.engine.shortage import Shortage, is_shortage
from sandbox.guest import Deadline

TICK_SECONDS = 0.005
TICKS_BEFORE_IDLE = 10
IDLE_TICK_SECONDS = 0.5
INLINE_SECONDS = 0.001  # a guest that has run for less than this stays on the loop
TURN_SECONDS = 0.04  # a heavy guest's turn on a thread

_NO_THREAD = "The system refuses this process another thread. Raise `ulimit -u` or pids.max."


class _EpochTicker:
    """Advances wasmtime's epoch, which preempts guests. It slows down while none is running."""

    def __init__(self) -> None:
        self.ticks_left = 0
        self._wanted = threading.Event()
        self._thread: threading.Thread | None = None

    def wake(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._tick, name="epoch", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                self.ticks_left = 0  # so that the next guest tries again, and none runs unchecked
                raise Shortage(_NO_THREAD) from None
            self._thread = thread
        self._wanted.set()

    def _tick(self) -> None:
        while True:
            # Keep ticking slowly when idle, in case a guest starts without waking this.
            if self.ticks_left > 0:
                self.ticks_left -= 1
            elif self._wanted.wait(IDLE_TICK_SECONDS):
                self._wanted.clear()
            time.sleep(TICK_SECONDS)
            for engine in engines:
                engine.increment_epoch()


_ticker = _EpochTicker()


def run(fiber: BaseFiber, until: float) -> PollResult:
    """Run the fiber until it stops by itself, or until the first tick after `until`."""
    while True:
        is_idle = _ticker.ticks_left <= 0
        _ticker.ticks_left = TICKS_BEFORE_IDLE
        if is_idle:
            _ticker.wake()
        if (state := fiber.poll()) is not PREEMPTED or monotonic() >= until:
            return state


class Cores:
    """A pool with one thread for each core, on which heavy guests take turns.

    A guest is heavy once it has computed for longer than `INLINE_SECONDS` without a host call.
    """

    def __init__(self) -> None:
        usable = getattr(os, "sched_getaffinity", None)
        self._count = len(usable(0)) if usable else os.cpu_count() or 1
        self._pool = ThreadPoolExecutor(self._count, thread_name_prefix="guest")
        self._heavy: Counter[str] = Counter()
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._turns: dict[BaseFiber, Future[PollResult]] = {}
        self._has_thread = False
        self.on_freed: Callable[[], None] = lambda: None

    def warm(self) -> None:
        """Start the threads that no guest can do without, before a shortage can prevent it."""
        _ticker.wake()
        self._submit(lambda: PREEMPTED)

    def count_heavy(self, name: str) -> int:
        """How many of a function's guests are computing on a thread, or waiting for one."""
        return self._heavy.get(name, 0)

    def saturating_functions(self) -> list[str]:
        """The functions whose guests fill every core, or nothing while one is free."""
        return list(self._heavy) if self._heavy.total() >= self._count else []

    async def finish(self, fiber: BaseFiber, deadline: Deadline, name: str) -> PollResult:
        """Continue a heavy guest. It is left `PREEMPTED` only if its time ran out."""
        self._heavy[name] += 1
        try:
            # Each may grow to its memory limit, so start no more than one for each core.
            slots = self._slots.setdefault(name, asyncio.Semaphore(self._count))
            claim = current_claim.get()
            state = PREEMPTED
            while state is PREEMPTED and deadline.left() > 0:
                # Wait for memory outside the semaphore, or the guest that has it could not go on.
                if claim and not _has_memory_for_turn(claim, fiber):
                    await claim.grow()
                queued = monotonic()
                async with slots:
                    deadline.ends += monotonic() - queued
                    state = await self._take_turns(fiber, deadline, claim)
            return state
        finally:
            self._heavy -= Counter([name])
            if name not in self._heavy:
                del self._slots[name]
            self.on_freed()

    async def _take_turns(
        self, fiber: BaseFiber, deadline: Deadline, claim: Claim | None
    ) -> PollResult:
        """Returns `PREEMPTED` if its time has run out, or if it must wait for memory."""
        while deadline.left() > 0:
            turn = self._submit(partial(_take_turn, fiber, deadline, monotonic()))
            self._turns[fiber] = turn
            if (state := await asyncio.wrap_future(turn)) is not PREEMPTED:
                return state
            if claim and not _has_memory_for_turn(claim, fiber):
                break
        return PREEMPTED

    def _submit(self, work: Callable[[], PollResult]) -> Future[PollResult]:
        """Queues work for the pool.

        A pool that cannot add a thread raises but keeps the work queued, so this makes a future of
        its own, which an existing thread completes.
        """
        turn: Future[PollResult] = Future()
        try:
            self._pool.submit(_fulfil, turn, work)
        except RuntimeError as error:
            if not is_shortage(error):
                raise
            if not self._has_thread:
                turn.cancel()
                raise Shortage(_NO_THREAD) from None
        self._has_thread = True
        return turn

    def forget(self, fiber: BaseFiber) -> None:
        """Drops the record of a fiber's last turn, so that the fiber can be reused."""
        self._turns.pop(fiber, None)

    def discard(self, fiber: BaseFiber) -> None:
        """Close the fiber, as soon as no thread is running it."""
        if (turn := self._turns.pop(fiber, None)) is None:
            fiber.close()
        else:
            turn.add_done_callback(lambda _: fiber.close())

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _has_memory_for_turn(claim: Claim, fiber: BaseFiber) -> bool:
    """Whether a guest that is still computing has the memory for another turn."""
    claim.observe(fiber.resident_size())
    is_growing = claim.size > max(claim.granted, SMALL)
    return not claim.needs_grant() or claim.try_to_grow(GROWTH if is_growing else 0)


def _fulfil(turn: Future[PollResult], work: Callable[[], PollResult]) -> None:
    if turn.set_running_or_notify_cancel():
        try:
            turn.set_result(work())
        except BaseException as error:
            turn.set_exception(error)


def _take_turn(fiber: BaseFiber, deadline: Deadline, queued: float) -> PollResult:
    began = monotonic()
    deadline.ends += began - queued
    return run(fiber, min(began + TURN_SECONDS, deadline.ends))
