"""Handlers that wait for a child. Each lends out its slot, but stays in memory."""

from collections.abc import Collection

BUDGET = 128 << 20
LEAST = 512 << 10  # that one counts for


class Lenders:
    def __init__(self) -> None:
        self._waiting: dict[object, tuple[int, Collection[str]]] = {}
        self._used = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def note(self, run: object, size: int, awaited: Collection[str]) -> None:
        self.forget(run)
        if awaited:
            self._waiting[run] = max(size, LEAST), awaited
            self._used += max(size, LEAST)

    def forget(self, run: object) -> None:
        self._used -= self._waiting.pop(run, (0,))[0]

    def unwelcome(self, handlers: list[str]) -> list[str]:
        """Past the budget, take only handlers that are waited for. Past twice that, take none."""
        if self._used < BUDGET:
            return []
        if self._used >= 2 * BUDGET:
            return handlers
        awaited = {name for _, names in self._waiting.values() for name in names}
        return [name for name in handlers if name not in awaited]
