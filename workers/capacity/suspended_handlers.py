"""Handlers that wait for a child. Each lends out its slot, but stays in memory."""

from collections.abc import Collection
from typing import NamedTuple

from sandbox.engine.memory_budget import MemoryBudget

SHARE = 8  # they may hold an eighth of the memory budget
LEAST = 512 << 10  # that one counts for


class _Waiting(NamedTuple):
    name: str
    size: int
    awaited: Collection[str]


class SuspendedHandlers:
    def __init__(self, budget: MemoryBudget, most: int) -> None:
        self._budget, self._most = budget, max(most, 1)
        self._waiting: dict[object, _Waiting] = {}
        self._used = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def note(self, run: object, name: str, size: int, awaited: Collection[str]) -> None:
        self.forget(run)
        if awaited:
            self._waiting[run] = _Waiting(name, max(size, LEAST), awaited)
            self._used += max(size, LEAST)

    def forget(self, run: object) -> None:
        if waiting := self._waiting.pop(run, None):
            self._used -= waiting.size

    def unwelcome(self, handlers: list[str], is_full: bool) -> list[str]:
        """Past their share, take only the handlers that are waited for.

        With the whole budget used up, leave also those of them that would only wait in turn.
        """
        if self._used < self._budget.limit // SHARE and len(self._waiting) < self._most:
            return []
        welcome = {name for waiting in self._waiting.values() for name in waiting.awaited}
        if is_full:
            welcome -= {waiting.name for waiting in self._waiting.values()}
        return [name for name in handlers if name not in welcome]
