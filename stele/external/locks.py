"""Keeps the locks of a worker's tasks, and finds out when one is cancelled or lost."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future

from stele.errors import Unreachable
from stele.external.client import Task, TaskClient, TaskRefused
from stele.external.retrying import ReportFailed, send_with_retries
from stele.external.steps import InvalidValue
from stele_core.logs import library_log

log = library_log("stele.external")

CHECK_SECONDS = 0.2
CHECKED_AT_ONCE = 100


class Lock:
    """A worker's lock on one task. Create it on the worker's loop, where `lost` is set."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.lost = asyncio.Event()
        self.in_use = True  # until the function ends, or is told to stop
        self.is_released = False
        self.heartbeat: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()

    def lose(self, cause: str) -> None:
        if self.in_use:
            log.warning("A task's lock was lost", execution=self.task.log_id, cause=cause)
            self.in_use = False
            self.task.mark_cancelled()
            self._loop.call_soon_threadsafe(self.lost.set)


class LockKeeper:
    """Extends a worker's locks, and detects cancelled tasks, on a thread of its own.

    On the worker's loop, an `async` function that blocks would let its lock run out, and its task
    would then be done again and again.
    """

    def __init__(self, client: TaskClient, worker_id: str, lock_ms: int) -> None:
        self._client = client
        self._worker_id = worker_id
        self._lock_ms = lock_ms
        self._interval = lock_ms / 1000 / 3  # the seconds between extensions
        self._locks: dict[str, Lock] = {}  # by task id
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        ended: Future[None] = Future()

        def run() -> None:
            try:
                with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                    runner.run(self._serve())
            finally:
                ended.set_result(None)

        ended.set_running_or_notify_cancel()
        threading.Thread(target=run, name="task-locks", daemon=True).start()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._closing.set)
            await asyncio.wrap_future(ended)

    def keep(self, locks: list[Lock]) -> None:
        """Extend each of these locks until `release`."""
        self._loop.call_soon_threadsafe(self._add, locks)

    def release(self, lock: Lock) -> None:
        """Stop extending a lock. The thread is not woken, which would slow short tasks."""
        lock.is_released = True

    async def _serve(self) -> None:
        async with self._client:
            watching = asyncio.create_task(self._watch())
            await self._closing.wait()
            watching.cancel()
            await asyncio.wait([watching])

    def _add(self, locks: list[Lock]) -> None:
        self._remove_released()
        for lock in locks:
            if earlier := self._locks.get(lock.task.id):
                earlier.lose("Its lock ran out, and this worker was given it again.")
            self._locks[lock.task.id] = lock
            lock.heartbeat = self._loop.call_later(self._interval, self._begin_extending, lock)

    def _remove_released(self) -> None:
        for id, lock in list(self._locks.items()):
            if lock.is_released and lock.heartbeat:
                lock.heartbeat.cancel()
                del self._locks[id]

    def _begin_extending(self, lock: Lock) -> None:
        lock.heartbeat = asyncio.create_task(self._extend(lock))

    async def _extend(self, lock: Lock) -> None:
        seconds = self._lock_ms / 1000
        try:
            async with asyncio.timeout(seconds - self._interval) as lock_end:
                while not lock.is_released:
                    await send_with_retries(
                        lambda: self._client.extend_lock(lock.task, self._lock_ms), seconds
                    )
                    lock_end.reschedule(self._loop.time() + seconds)
                    await asyncio.sleep(self._interval)
        except TimeoutError:
            lock.lose("Its lock ran out before the server could be reached to extend it.")
        except (ReportFailed, InvalidValue) as error:
            lock.lose(str(error))

    async def _watch(self) -> None:
        """Poll for cancelled and lost tasks, which a heartbeat would reveal only later."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            self._remove_released()
            locks = [lock for lock in self._locks.values() if lock.in_use]
            try:
                for start in range(0, len(locks), CHECKED_AT_ONCE):
                    await self._check(locks[start : start + CHECKED_AT_ONCE])
            except Unreachable:
                continue
            except TaskRefused as refused:
                log.warning("Only heartbeats will show cancellations", cause=str(refused))
                return

    async def _check(self, locks: list[Lock]) -> None:
        lost = await self._client.check_locks(self._worker_id, [lock.task for lock in locks])
        for lock in locks:
            if state := lost.get(lock.task.id):
                lock.lose("It was cancelled." if state == "CANCELLED" else "Its lock ran out.")
