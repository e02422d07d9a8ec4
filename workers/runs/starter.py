"""Begins the attempts that one batch has brought, with as few tasks as they need."""

import asyncio
from collections import deque

from workers.runs.run import BaseRun


class AttemptStarter:
    """Holds attempts that have slots, until a task is free to perform them.

    A task of its own would cost a short attempt a tenth of its time. So one task performs them in
    turn, and the others get their own tasks only if one of them has to wait.
    """

    def __init__(self) -> None:
        self._runs = deque[BaseRun]()
        self.add = self._runs.append

    def begin(self) -> None:
        """Has every attempt that was added begin within two passes of the event loop."""
        if first := self.pop():
            first.begin(may_have_expired=False)
        if self._runs:
            asyncio.get_running_loop().call_soon(self._begin_each)

    def pop(self) -> BaseRun | None:
        """Returns the next attempt, which the caller must perform."""
        while self._runs:
            if not (run := self._runs.popleft()).over:
                return run
        return None

    def _begin_each(self) -> None:
        while run := self.pop():
            run.begin(may_have_expired=False)
