"""Closes a run's async generators at moments that do not depend on the garbage collector."""

import sys
import weakref
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from stele.app.workflow.active import thread
from stele.app.workflow.futures import Task
from stele.app.workflow.step import is_discarding

if TYPE_CHECKING:
    from stele.app.workflow.loop import EventLoop

Generator = AsyncGenerator[Any, Any]


class AsyncGenerators:
    """One that a `break` or `return` drops is closed at once, and any other when the run ends."""

    __slots__ = ("_loop", "_open")

    def __init__(self, loop: "EventLoop") -> None:
        self._loop = loop
        self._open: dict[int, weakref.ref[Generator] | Generator] = {}  # by id, oldest first

    def on_first_iteration(self, generator: Generator) -> None:
        if thread.run is self._loop:
            key = id(generator)
            self._open.pop(key, None)  # a finished one that had the same address
            self._open[key] = weakref.ref(generator)
            self._loop.sweep_if_due()

    def on_dropped(self, generator: Generator) -> None:
        if thread.run is self._loop and is_discarding(sys._getframe().f_back):
            self.close(generator)
        elif id(generator) in self._open:
            self._open[id(generator)] = generator

    def close(self, generator: Generator) -> Task:
        self._open.pop(id(generator), None)
        task = self._loop.create_task(generator.aclose())
        task.must_finish = True
        return task

    def unfinished(self) -> list[Generator]:
        """Returns them oldest first, and forgets the others."""
        found = []
        for key in list(self._open):
            # A collection during the first look-up replaces the weak reference that it has read.
            generator = self._find(key) or self._find(key)
            if getattr(generator, "ag_frame", None) is None:
                del self._open[key]
            else:
                found.append(generator)
        return found

    def take_all(self) -> list[Generator]:
        generators = self.unfinished()
        self._open.clear()
        return generators

    def _find(self, key: int) -> Any:
        entry = self._open[key]
        return entry() if isinstance(entry, weakref.ref) else entry
