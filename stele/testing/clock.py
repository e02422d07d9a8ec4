"""A journal whose time stands still until a test moves it."""

import asyncio
from collections.abc import Callable

from journal.commit import Verdict
from journal.journal import Journal
from journal.model.transitions import Transition
from journal.read.queries import Queries
from journal.redis.server import RedisServer


class _Queries(Queries):
    def __init__(self, server: RedisServer, now: Callable[[], int]) -> None:
        super().__init__(server)
        self._now = now

    async def time(self) -> int:
        return self._now()


class StoppedJournal(Journal):
    stopped_at: int

    def __init__(self, server: RedisServer, start: int) -> None:
        super().__init__(server)
        self.read, self.stopped_at = _Queries(server, self.now), start
        self.steps = 0  # sent so far, which shows whether anything is still going on

    def now(self) -> int:
        return self.stopped_at

    def send(self, step: Transition[Verdict], *, first: bool = False) -> asyncio.Future[Verdict]:
        self.steps += 1
        return super().send(step, first=first)

    def post(self, step: Transition[object]) -> None:
        self.steps += 1
        super().post(step)
