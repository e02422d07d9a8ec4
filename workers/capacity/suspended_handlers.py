"""Limits the handlers that wait for a child. Each frees its slot, but stays in memory."""

from collections.abc import Collection
from typing import NamedTuple

from sandbox.engine.memory_budget import MemoryBudget

SHARE = 8  # they may hold an eighth of the memory budget
MIN_SIZE = 512 << 10  # the fewest bytes that a suspended handler counts for


class _Waiting(NamedTuple):
    name: str
    size: int
    awaited: Collection[str]


class SuspendedHandlers:
    """Tracks a worker's suspended handlers, their memory and the functions that they await."""

    def __init__(self, budget: MemoryBudget, max_count: int) -> None:
        self._budget = budget
        self._max_count = max(max_count, 1)
        self._waiting: dict[object, _Waiting] = {}
        self._used = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def note(self, run: object, name: str, size: int, awaited: Collection[str]) -> None:
        """Record which functions a handler awaits. With none, it is no longer suspended."""
        self.forget(run)
        if awaited:
            self._waiting[run] = _Waiting(name, max(size, MIN_SIZE), awaited)
            self._used += max(size, MIN_SIZE)

    def forget(self, run: object) -> None:
        if waiting := self._waiting.pop(run, None):
            self._used -= waiting.size

    def handlers_to_skip(self, handlers: list[str], is_full: bool) -> list[str]:
        """Return the handlers that the worker should not take now.

        Once suspended handlers are at their limit, only handlers that they await are taken. If the
        whole budget is used, those that are known to suspend too are skipped as well.
        """
        if self._used < self._budget.limit // SHARE and len(self._waiting) < self._max_count:
            return []
        wanted = {name for waiting in self._waiting.values() for name in waiting.awaited}
        if is_full:
            wanted -= {waiting.name for waiting in self._waiting.values()}
        return [name for name in handlers if name not in wanted]
