"""Connects to one Redis server, retries transient faults, and explains the others."""

import asyncio
import contextlib
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from time import monotonic
from typing import Any, TypeVar

import redis.asyncio
from redis import exceptions

from journal.model.keys import Keys
from stele_core.errors import SteleError
from stele_core.logs import log
from stele_core.redis.address import MOVE_SECONDS, Address
from stele_core.redis.connection import RawConnection
from stele_core.redis.primaries import Node, PrimaryInDoubt
from stele_core.redis.replication import Command, Replicas, ReplicatedConnection
from stele_core.redis.transient import is_transient

T = TypeVar("T")

ANSWER_SECONDS = 10.0
BLOCK_MS = 5000  # every blocking read ends well before its socket times out

# Redis refuses a script that may write whenever it would refuse a commit, without running it.
_WRITE_PROBE = "#!lua flags=allow-oom\nreturn 1"
_WRITE_REFUSALS = {
    "MISCONF": "it cannot save to its disk. Free some space, or fix what its log names",
    "NOREPLICAS": "it has fewer replicas than min-replicas-to-write. Bring one back",
}


@contextlib.asynccontextmanager
async def with_timeout() -> AsyncIterator[None]:
    """Bounds a wait for Redis, for an HTTP request on a server that has `retry_forever` set."""
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            yield
    except TimeoutError:
        raise SteleError(
            "unavailable",
            f"Redis did not finish this request in {ANSWER_SECONDS:g} s, so it may or may not "
            "take effect. Check Redis, and try again.",
        ) from None


async def if_allowed(command: Awaitable[T]) -> T | None:
    """A command's reply, or None if the host has taken the command away."""
    try:
        return await command
    except exceptions.ResponseError as error:
        if is_transient(error):
            raise
        return None


class RedisServer:
    """The connections to one shard's Redis.

    A transient fault is an error, unless `retry_forever` is set. `restart` is called before each
    retry, to bring back a Redis that Stele runs itself.
    """

    def __init__(
        self,
        url: str,
        shard: int = 0,
        retry_forever: bool = False,
        restart: Callable[[], object] | None = None,
    ) -> None:
        try:
            self.address = Address(url, shard)
        except ValueError as error:
            raise SteleError("bad_url", str(error)) from None
        self.keys = Keys(self.address.tag)
        self._retry_forever = retry_forever
        self._restart = restart
        self._pool = self.address.pool(8)
        self._client = redis.asyncio.Redis(connection_pool=self._pool)
        self._connections: list[RawConnection] = []
        self._idle_writers: list[ReplicatedConnection] = []
        self._is_unreachable = False

    @property
    def retry_forever(self) -> bool:
        return self._retry_forever

    @contextlib.contextmanager
    def retrying(self, *, forever: bool) -> Iterator[None]:
        """Override `retry_forever` for the length of a block."""
        before = self._retry_forever
        self._retry_forever = forever
        try:
            yield
        finally:
            self._retry_forever = before

    def connection(self) -> RawConnection:
        self._connections.append(RawConnection(self._pool.make_connection()))
        return self._connections[-1]

    def replicated_connection(self) -> ReplicatedConnection:
        return ReplicatedConnection(self.address, self.connection())

    async def write(
        self, *commands: Command, matters: Callable[[list[Any]], object] = bool
    ) -> list[Any]:
        """Run writes that are safe to repeat, and wait for the replicas. Replies are left raw."""
        connection = (
            self._idle_writers.pop() if self._idle_writers else self.replicated_connection()
        )
        try:
            return await self.with_retries(lambda: connection.write(list(commands), matters))
        finally:
            self._idle_writers.append(connection)

    async def check_writable(self) -> None:
        """Raises, with the cause, if Redis would refuse a commit now."""
        await self.once(lambda client: client.eval(_WRITE_PROBE, 1, self.keys.meta))

    async def count_replicas(self) -> Replicas:
        connection = ReplicatedConnection(self.address, RawConnection(self._pool.make_connection()))
        try:
            return await self.with_retries(connection.count_replicas, may_wait=False)
        finally:
            await connection.close()

    def warn_of_lost_replica(self, replica: Node) -> None:
        if self._retry_forever:
            log.warning(
                "A replica has fallen out of step, so commits go on without it",
                redis=self.address.name,
                replica=f"{replica[0]}:{replica[1]}",
            )

    async def query(self, read: Callable[[Any], Awaitable[T]]) -> T:
        """Run commands that are safe to repeat, on a pooled client."""
        return await self.with_retries(lambda: read(self._client))

    async def once(self, read: Callable[[Any], Awaitable[T]]) -> T:
        """Does as `query`, but raises on a fault even if `retry_forever` is set."""
        return await self.with_retries(lambda: read(self._client), may_wait=False)

    async def pipeline(self, *commands: tuple[object, ...]) -> list[Any]:
        async def run(client: Any) -> list[Any]:
            if len(commands) == 1:
                return [await client.execute_command(*commands[0])]
            pipeline = client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return list(await pipeline.execute())

        return await self.query(run)

    async def with_retries(self, attempt: Callable[[], Awaitable[T]], may_wait: bool = True) -> T:
        wait = 0.02
        task = asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        began = monotonic()
        name = self.address.name
        while True:
            try:
                result = await attempt()
            except (exceptions.RedisError, OSError) as error:
                moving = self.address.is_moving(error) and monotonic() - began < MOVE_SECONDS
                if not (moving or (self._retry_forever and may_wait and is_transient(error))):
                    if is_transient(error):  # the next attempt must look for the primary again
                        await self._disconnect(busy_too=False)
                    raise self._explain(error) from None
                traceback.clear_frames(error.__traceback__)  # they hold a copy of what was sent
                if self._restart is not None:
                    await asyncio.to_thread(self._restart)
                if self._retry_forever and not (
                    self._is_unreachable or self.address.is_redirect(error)
                ):
                    self._is_unreachable = True
                    log.warning("Redis is away; retrying", redis=name, cause=str(error))
                await self._disconnect(busy_too=False)
                await asyncio.sleep(wait)
                wait = min(wait * 2, 0.5)
            else:
                if task.cancelling() > cancels:  # redis-py can swallow one that meets its reply
                    raise asyncio.CancelledError
                if self._is_unreachable and wait > 0.02:
                    self._is_unreachable = False
                    log.info("Redis is back", redis=name)
                return result

    async def close(self) -> None:
        for connection in self._connections:
            await connection.close()
        await self._disconnect(busy_too=True)

    async def _disconnect(self, *, busy_too: bool) -> None:
        # The sockets are closed even if this times out, as it does when the process was frozen.
        with contextlib.suppress(exceptions.TimeoutError):
            await self._pool.disconnect(inuse_connections=busy_too)

    def _explain(self, error: Exception) -> SteleError:
        if isinstance(error, exceptions.AuthenticationError):
            return SteleError(
                "redis_refused",
                f"Redis at {self.address.name} refused the user name or password. "
                "Correct --redis or STELE_REDIS_URL.",
            )
        cause = " ".join(str(error).split()).rstrip(".")
        if isinstance(error, exceptions.OutOfMemoryError):
            return SteleError(
                "no_room",
                f"Redis at {self.address.name} is at its maxmemory. Raise that, or shorten the "
                "retention with `stele config set retention`.",
            )
        if isinstance(error, exceptions.NoPermissionError):
            return SteleError(
                "redis_refused",
                f"Redis at {self.address.name} refused a command: {cause}. "
                "Give this user the rights that docs/guides/production.md lists.",
            )
        if why := _why_unwritable(error):
            return SteleError(
                "redis_unreachable", f"Redis at {self.address.name} cannot write: {why}."
            )
        if is_transient(error) or isinstance(error, exceptions.InvalidResponse):
            return SteleError(
                "redis_unreachable",
                f"Cannot reach Redis at {self.address.name} ({cause}). "
                "Start it, or correct --redis or STELE_REDIS_URL.",
            )
        return SteleError(
            "redis_refused", f"Redis at {self.address.name} refused a command: {cause}."
        )


def _why_unwritable(error: Exception) -> str | None:
    if isinstance(error, exceptions.ReadOnlyError):
        return "it is a read-only replica. Point --redis or STELE_REDIS_URL at the primary"
    if isinstance(error, PrimaryInDoubt):
        return f"{error}. Check the failover, and try again"
    return _WRITE_REFUSALS.get(str(error).partition(" ")[0])
