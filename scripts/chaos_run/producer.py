"""A client that sends an entry until the primary and its replica have both taken it."""

import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

import redis.asyncio

import stele
from scripts.chaos_run.evidence import REPLY_TO, TAG, Evidence
from scripts.chaos_run.plan import API, REPAIR, Entry, Job, Sender
from scripts.chaos_run.servers import Servers
from stele.errors import Unreachable

STUCK_SECONDS = 60
REPLICA_MS = 2000
OVERLAP = 5000  # replies that are read again, as a failover may drop the last few and redo them
_UNFINISHED = "workflows", "leases", "timers", "lines:activity", "lines:workflow"


class Stuck(Exception):
    """Raised when the fleet has not finished its work in time."""


class Producer:
    """Sends the jobs of a run, and records which entries were acknowledged."""

    def __init__(self, servers: Servers, evidence: Evidence) -> None:
        self._servers = servers
        self._evidence = evidence
        self._connections = {port: _connect(port) for port in servers.ports}
        self._primary = servers.ports[0]
        self._client = stele.AsyncClient(servers.url)
        self._unanswered: set[str] = set()
        self._answered: set[str] = set()  # a reply may be read before its XADD has returned
        self._replies_read = 0

    async def close(self) -> None:
        await self._client.close()
        for connection in self._connections.values():
            await connection.aclose()

    async def send(self, job: Job) -> None:
        await (self._submit(job.entry) if job.by_client else self._add(job.entry))
        await asyncio.sleep(job.follow_up_seconds)
        for entry in job.follow_ups:
            await self._add(entry)
        async with asyncio.TaskGroup() as group:
            for sender in job.senders:
                group.create_task(self._send_messages(sender))

    async def catch_up(self, most_unanswered: int) -> None:
        deadline = monotonic() + STUCK_SECONDS
        while (before := len(self._unanswered)) > most_unanswered:
            await self._read_replies()
            if len(self._unanswered) < before:
                deadline = monotonic() + STUCK_SECONDS
            elif monotonic() > deadline:
                raise Stuck
            else:
                self._replies_read = max(0, self._replies_read - OVERLAP)
                await asyncio.sleep(0.2)

    async def await_stragglers(self) -> None:
        """Wait for the work that sends no reply here, such as a retried or a scheduled run."""

        async def is_busy(connection: Any) -> bool:
            waiting = await connection.xlen(TAG + "invocations")
            return bool(waiting or await connection.exists(*(TAG + key for key in _UNFINISHED)))

        deadline = monotonic() + STUCK_SECONDS
        while await self._insist(is_busy):
            if monotonic() > deadline:
                raise Stuck
            await asyncio.sleep(0.1)

    async def has_failures_to_retry(self) -> bool:
        return bool(await self._insist(lambda it: it.exists(f"{TAG}shelf:err {API}{REPAIR}")))

    async def _send_messages(self, sender: Sender) -> None:
        for pause, entry in sender:
            await asyncio.sleep(pause)
            await self._add(entry)

    async def _read_replies(self) -> None:
        key = f"{TAG}reply:{REPLY_TO}"
        replies = await self._insist(lambda it: it.lrange(key, self._replies_read, -1))
        self._replies_read += len(replies)
        self._answered |= {json.loads(reply)["invocation"] for reply in replies}
        self._unanswered -= self._answered

    async def _submit(self, entry: Entry) -> None:
        """Submit with the Python client, and drop the handle so that it never resends the entry."""
        deadline = monotonic() + STUCK_SECONDS
        while monotonic() < deadline:
            with contextlib.suppress(Unreachable):
                params = json.loads(entry["params"])
                await self._client.submit(entry["function"], params, id=entry["id"])
                return self._evidence.submitted.append(entry["id"])
            await asyncio.sleep(0.2)
        raise Stuck

    async def _add(self, entry: Entry) -> None:
        async def add(connection: Any) -> str:
            pipeline = connection.pipeline(transaction=False)
            pipeline.xadd(TAG + "invocations", entry | {"reply_to": REPLY_TO})
            invocation, replicas = await pipeline.wait(1, REPLICA_MS).execute()
            if not replicas:
                raise redis.TimeoutError
            return str(invocation)

        began = time.time_ns() // 1_000_000
        invocation = await self._insist(add)
        self._evidence.accepted[invocation] = entry
        self._evidence.first_sent[invocation] = began
        self._unanswered.add(invocation)

    async def _insist(self, command: Callable[[Any], Awaitable[Any]]) -> Any:
        deadline = monotonic() + STUCK_SECONDS
        while monotonic() < deadline:
            with contextlib.suppress(redis.RedisError):
                return await command(self._connections[self._primary])
            await asyncio.sleep(0.2)
            self._primary = await self._servers.primary()
        raise Stuck


def _connect(port: int) -> redis.asyncio.Redis:
    pool = redis.asyncio.BlockingConnectionPool(
        host="127.0.0.1", port=port, protocol=2, decode_responses=True, timeout=None, retry=None
    )
    return redis.asyncio.Redis.from_pool(pool)
