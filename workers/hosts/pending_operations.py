"""The timers and requests that a guest has started and not yet been given the result of."""

import asyncio
import heapq
from collections import deque
from collections.abc import Coroutine
from time import monotonic
from typing import Any

MAX_COUNT = 100_000


class PendingOperations:
    """Runs a guest's asynchronous operations, and reports them in the order that they end."""

    def __init__(self) -> None:
        # A heap of our own, since the loop does not fire equal timers in the order they were set.
        self._timers: list[tuple[float, int, int]] = []
        self._timers_set = 0
        self._tasks: dict[int, asyncio.Task[object]] = {}
        self._open: set[int] = set()
        self._ended: deque[tuple[float, int, asyncio.Task[object]]] = deque()
        self._changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, operation_id: int) -> bool:
        return operation_id in self._open

    @property
    def full(self) -> bool:
        return len(self._open) >= MAX_COUNT

    def set_timer(self, operation_id: int, seconds: float) -> None:
        self._open.add(operation_id)
        self._timers_set += 1
        heapq.heappush(self._timers, (monotonic() + seconds, self._timers_set, operation_id))

    def start(self, operation_id: int, work: Coroutine[Any, Any, object]) -> None:
        self.abandon(operation_id)
        self._open.add(operation_id)
        task = asyncio.create_task(work)
        self._tasks[operation_id] = task
        task.add_done_callback(lambda _: self._end(operation_id, task))

    def abandon(self, operation_id: int) -> None:
        self._open.discard(operation_id)
        if task := self._tasks.pop(operation_id, None):
            task.cancel()
        if len(self._timers) > 2 * len(self._open) + 64:
            self._timers = sorted(timer for timer in self._timers if timer[2] in self._open)

    async def next(self, deadline: float) -> tuple[int, object] | None:
        """The next operation to end and its result, or nothing if the deadline comes first."""
        while (now := monotonic()) <= deadline:
            result = None
            # Oldest first, or an interval that is always due would starve every request.
            first_end = self._ended[0][0] if self._ended else now
            if self._timers and self._timers[0][0] <= first_end:
                operation_id = heapq.heappop(self._timers)[2]
            elif self._ended:
                _, operation_id, task = self._ended.popleft()
                result = task.result()
            else:
                await self._sleep(
                    min(self._timers[0][0] if self._timers else deadline, deadline) - now
                )
                continue
            if operation_id in self._open:
                self.abandon(operation_id)
                return operation_id, result
        return None

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def _end(self, operation_id: int, task: asyncio.Task[object]) -> None:
        if not task.cancelled():
            self._ended.append((monotonic(), operation_id, task))
            self._changed.set()

    async def _sleep(self, seconds: float) -> None:
        self._changed.clear()
        alarm = asyncio.get_running_loop().call_later(max(seconds, 0.001), self._changed.set)
        try:
            await self._changed.wait()
        finally:
            alarm.cancel()
