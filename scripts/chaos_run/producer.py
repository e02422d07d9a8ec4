"""A client that sends an entry until Redis has taken it."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

import redis.asyncio

from scripts.chaos_run.evidence import REPLY_TO, TAG
from scripts.chaos_run.plan import Entry, Job

STUCK_SECONDS = 60


class Stuck(Exception):
    pass


class Producer:
    def __init__(self, port: int, accepted: dict[str, Entry]) -> None:
        pool = redis.asyncio.BlockingConnectionPool(
            host="127.0.0.1", port=port, protocol=2, decode_responses=True, timeout=None
        )
        self._redis = redis.asyncio.Redis.from_pool(pool)
        self._accepted = accepted
        self._unanswered: set[str] = set()
        self._answered: set[str] = set()  # a reply may be read before its XADD has returned
        self._replies_read = 0

    async def close(self) -> None:
        await self._redis.aclose()

    async def send(self, job: Job) -> None:
        await self._add(job.entry)
        if job.follow_up:
            await asyncio.sleep(job.follow_up_seconds)
            await self._add(job.follow_up)

    async def catch_up(self, most_unanswered: int) -> None:
        deadline = monotonic() + STUCK_SECONDS
        while len(self._unanswered) > most_unanswered:
            replies = await self._insist(
                lambda: self._redis.lrange(f"{TAG}reply:{REPLY_TO}", self._replies_read, -1)
            )
            self._replies_read += len(replies)
            self._answered |= {json.loads(reply)["invocation"] for reply in replies}
            self._unanswered -= self._answered
            if replies:
                deadline = monotonic() + STUCK_SECONDS
            elif monotonic() > deadline:
                raise Stuck
            else:
                await asyncio.sleep(0.1)

    async def await_stragglers(self) -> None:
        """Nobody is told of the end of a workflow that another one scheduled."""
        deadline = monotonic() + STUCK_SECONDS
        while await self._insist(lambda: self._redis.exists(TAG + "workflows")):
            if monotonic() > deadline:
                raise Stuck
            await asyncio.sleep(0.1)

    async def _add(self, entry: Entry) -> None:
        fields: Any = entry | {"reply_to": REPLY_TO}
        invocation = await self._insist(lambda: self._redis.xadd(TAG + "invocations", fields))
        self._accepted[invocation] = entry
        self._unanswered.add(invocation)

    async def _insist(self, command: Callable[[], Awaitable[Any]]) -> Any:
        deadline = monotonic() + STUCK_SECONDS
        while monotonic() < deadline:
            try:
                return await command()
            except (redis.ConnectionError, redis.TimeoutError):
                await asyncio.sleep(0.2)
        raise Stuck
