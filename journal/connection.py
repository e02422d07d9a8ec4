"""Dialling Redis, and riding out the faults that pass."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis.asyncio
import structlog
from redis import exceptions
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.retry import Retry as BlockingRetry

from journal.errors import SteleError

T = TypeVar("T")

SOCKET_SECONDS = 10.0
BLOCK_MS = 5000  # every blocking read ends well before its socket times out

_PASSING = ("UNBLOCKED", "BUSY ", "MISCONF", "NOREPLICAS", "MASTERDOWN", "TRYAGAIN", "CLUSTERDOWN")
_PASSING_TYPES = (
    *(exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError, OSError),
    *(exceptions.OutOfMemoryError, exceptions.TryAgainError, exceptions.ClusterDownError),
)

log = structlog.get_logger()


def is_passing(error: BaseException) -> bool:
    return isinstance(error, _PASSING_TYPES) or str(error).startswith(_PASSING)


class Server:
    """One Redis. Until `patient` is set, a fault is an error instead of a reason to try again."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            # A password with a bare / or # in it is misread as a host or a path.
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
            pool: Any = redis.asyncio.BlockingConnectionPool.from_url(
                url,
                max_connections=8,
                timeout=None,
                protocol=2,
                socket_timeout=SOCKET_SECONDS,
                socket_connect_timeout=3,
                socket_keepalive=True,
                retry=Retry(NoBackoff(), 0),  # only we know what is safe to send twice
            )
            pool.make_connection()  # which checks the URL's options
        except (ValueError, TypeError, exceptions.RedisError):
            raise SteleError(
                "bad_url",
                "The Redis address is not valid. Write it as redis://[:password@]host[:port], "
                "with any special character in the password percent-encoded.",
            ) from None
        self.address = parts.netloc.rpartition("@")[2] or parts.path
        self.patient = False
        self.restart: Callable[[], object] | None = None  # for a Redis that is ours to run
        self._url, self._pool = url, pool
        self._client = redis.asyncio.Redis(connection_pool=self._pool)
        self._lines: list[Line] = []
        self._away = False

    def line(self) -> "Line":
        self._lines.append(Line(self._pool.make_connection()))
        return self._lines[-1]

    def blocking_client(self) -> Any:
        """For a library that has no async form. Use it on a thread, inside `persist`."""
        return redis.Redis.from_url(
            self._url,
            protocol=2,
            socket_timeout=SOCKET_SECONDS,
            retry=BlockingRetry(NoBackoff(), 0),
        )

    async def query(self, read: Callable[[Any], Awaitable[T]]) -> T:
        """Run commands that are safe to repeat, on a pooled client."""
        return await self.persist(lambda: read(self._client))

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        wait, task = 0.02, asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        while True:
            try:
                result = await attempt()
            except (exceptions.RedisError, OSError) as error:
                if not (self.patient and is_passing(error)):
                    raise self._explain(error) from None
                traceback.clear_frames(error.__traceback__)  # they hold a copy of what was sent
                if self.restart is not None:
                    await asyncio.to_thread(self.restart)
                if not self._away:
                    self._away = True
                    log.warning("Redis is away; retrying", redis=self.address, cause=str(error))
                await self._pool.disconnect(inuse_connections=False)
                await asyncio.sleep(wait)
                wait = min(wait * 2, 0.5)
            else:
                if task.cancelling() > cancels:  # redis-py can swallow one that meets its reply
                    raise asyncio.CancelledError
                if self._away and wait > 0.02:
                    self._away = False
                    log.info("Redis is back", redis=self.address)
                return result

    async def close(self) -> None:
        for line in self._lines:
            await line.close()
        await self._pool.disconnect()

    def _explain(self, error: Exception) -> SteleError:
        if isinstance(error, exceptions.AuthenticationError):
            return SteleError(
                "redis_refused",
                f"Redis at {self.address} refused the user name or password. "
                "Correct --redis or STELE_REDIS_URL.",
            )
        cause = " ".join(str(error).split()).rstrip(".")
        if is_passing(error) or isinstance(error, exceptions.InvalidResponse):
            return SteleError(
                "redis_unreachable",
                f"Cannot reach Redis at {self.address} ({cause}). "
                "Start it, or correct --redis or STELE_REDIS_URL.",
            )
        return SteleError("redis_refused", f"Redis at {self.address} refused a command: {cause}.")


class Line:
    """A connection for one loop's use, with replies left as Redis sent them."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        # With a timeout of its own, redis-py writes from a new task, behind all that is runnable.
        connection.socket_timeout = None

    async def call(self, *command: object) -> Any:
        try:
            async with asyncio.timeout(SOCKET_SECONDS):
                await self._connection.send_command(*command, check_health=False)
                return await self._connection.read_response()
        except TimeoutError:
            await self.close()
            raise exceptions.TimeoutError("no reply") from None
        except exceptions.ResponseError as error:
            if is_passing(error):  # after a failover, this socket leads to a replica
                await self.close()
            raise

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)
