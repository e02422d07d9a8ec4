"""A shard whose time stands still until a test moves it."""

import asyncio
from collections.abc import Callable

from journal.commit import Verdict
from journal.model.transitions import Transition
from journal.read.queries import Queries
from journal.redis.server import RedisServer
from journal.shard import Shard


class _Queries(Queries):
    def __init__(self, server: RedisServer, now: Callable[[], int]) -> None:
        super().__init__(server)
        self._now = now

    async def time(self) -> int:
        return self._now()


class StoppedShard(Shard):
    """A shard that takes its time from `stopped_at`, and counts the transitions that it sends."""

    stopped_at: int

    def __init__(self, server: RedisServer, start: int) -> None:
        super().__init__([server], 0, _Queries(server, self.now))
        self.stopped_at = start
        self.transition_count = 0  # sent so far, which shows whether anything is still going on

    def now(self) -> int:
        return self.stopped_at

    def send(
        self, transition: Transition[Verdict], *, first: bool = False
    ) -> asyncio.Future[Verdict]:
        self.transition_count += 1
        return super().send(transition, first=first)

    def post(self, transition: Transition[object]) -> None:
        self.transition_count += 1
        super().post(transition)
