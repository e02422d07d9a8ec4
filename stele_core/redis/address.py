"""Finds the server that holds a shard now, even after a failover, and connects to it."""

import asyncio
import contextlib
import random
import weakref
from time import monotonic
from typing import Any

import redis.asyncio
from redis import exceptions
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.retry import Retry as BlockingRetry

from stele_core.redis import internals
from stele_core.redis.primaries import (
    Node,
    PrimaryInDoubt,
    Sentinels,
    confirm_in_cluster,
    owner_of,
    slot_ranges,
)
from stele_core.redis.sharding import key_prefix, tag_of
from stele_core.redis.transient import REDIRECTS, is_transient
from stele_core.redis.url import INVALID_URL, parse_url

SOCKET_SECONDS = 10.0
FOLLOW_SECONDS = 0.5  # how often the sentinels are asked which server is the primary
MOVE_SECONDS = 30.0  # how long any caller waits for a failover, or for a cluster slot to move
ASK_SECONDS = 1.5  # the timeout for a sentinel or another node; short, as a commit waits on it
LOOKUP_SECONDS = 3.0  # for one node of a cluster to say where a shard is
SETTLE_SECONDS = 5.0  # for how long after a failover a broken connection is blamed on it

# A URL cannot override these, as our code reads replies as RESP2 bytes.
_FIXED_OPTIONS: dict[str, Any] = {"protocol": 2, "decode_responses": False}
_DEFAULT_OPTIONS: dict[str, Any] = {"socket_timeout": SOCKET_SECONDS, "socket_connect_timeout": 3}


class Address:
    """The location of one shard, and the source of connections to it.

    For a URL that is not valid, raises a ValueError that says how to write one.
    """

    def __init__(self, url: str, shard: int = 0) -> None:
        self._url = parse_url(url)
        self.name = self._url.name
        self.shards = self._url.shards
        self.namespace = self._url.namespace
        self.key_pattern = key_prefix(self.namespace) + "*"  # matches all shards, for an ACL
        self.tag = tag_of(shard, self.namespace)
        self._nodes = self._url.nodes
        self.is_cluster = len(self._nodes) > 1 and not self._url.service
        self.sentinels: Sentinels | None = None
        if self._url.service:
            self.sentinels = Sentinels(self._nodes, self._url.service, self._ask_sentinel)
        self._found: Node | None = None
        self._dialled: weakref.WeakKeyDictionary[asyncio.StreamWriter, object]
        self._dialled = weakref.WeakKeyDictionary()
        # Increases whenever the shard is found on a server that may lack some earlier writes.
        self.generation = 0
        self._replication_id: bytes | None = None
        self._failing_over_until = 0.0
        try:
            given = redis.asyncio.connection.parse_url(self._url.plain)
            self._options: dict[str, Any] = _DEFAULT_OPTIONS | dict(given) | _FIXED_OPTIONS
            self.pool(1).make_connection()  # redis-py checks the options only here
        except (ValueError, TypeError, exceptions.RedisError):
            raise ValueError(INVALID_URL) from None

    def pool(self, size: int) -> Any:
        """Return a connection pool whose connections look up the shard each time they dial."""
        return redis.asyncio.BlockingConnectionPool(
            **internals.async_options(self._options, self._find, self._dialled.__setitem__),
            max_connections=size,
            timeout=None,
            retry=Retry(NoBackoff(), 0),  # only the caller knows what is safe to send twice
        )

    def blocking_client(self) -> Any:
        """Return a blocking client that dials the server where a `pool` last found the shard."""
        given = redis.connection.parse_url(self._url.plain)  # type: ignore[no-untyped-call]
        options = internals.blocking_options(
            _DEFAULT_OPTIONS | dict(given) | _FIXED_OPTIONS, lambda: self._found
        )
        retry = BlockingRetry(NoBackoff(), 0)
        return redis.Redis.from_pool(redis.ConnectionPool(retry=retry, **options))

    @property
    def can_move(self) -> bool:
        """Whether Sentinel or Cluster may hand the shard to another server."""
        return self.is_cluster or self.sentinels is not None

    def is_redirect(self, error: BaseException) -> bool:
        """Whether the command was not run, as the shard is elsewhere or is being moved."""
        if not isinstance(error, REDIRECTS):
            return False
        self.is_cluster = True  # a URL with one host does not show that
        return True

    def is_moving(self, error: BaseException) -> bool:
        """Whether an error is caused by a failover or a moving slot, and so is temporary."""
        if isinstance(error, PrimaryInDoubt):
            self._failing_over_until = monotonic() + SETTLE_SECONDS
        if self.is_redirect(error):
            return True
        return is_transient(error) and monotonic() < self._failing_over_until

    async def follow(self) -> None:
        """Keep looking for the primary, as the old one goes on answering reads after a failover."""
        while self.sentinels:
            await asyncio.sleep(FOLLOW_SECONDS)
            with contextlib.suppress(exceptions.RedisError, OSError):
                await self._find()

    async def confirm(self, connection: Any, replicas_in_step: int) -> None:
        """Raises `PrimaryInDoubt` unless the sentinels or the cluster confirm this server."""
        node = connection.host, connection.port
        if self.sentinels:
            await self.sentinels.confirm(node, replicas_in_step)
        else:
            await confirm_in_cluster(self._nodes, self.ask, self.tag, node)

    def note_history(self, history: bytes | None, connection: Any = None) -> None:
        """Record the replication id that a new connection found, or None if it is hidden."""
        if history is not None and history == self._replication_id:
            return
        self.generation += 1
        if self._replication_id is not None and history is not None:
            # Other connections may still reach the old primary, and read writes that were lost.
            newest = internals.writer_of(connection)
            self._abort([writer for writer in self._dialled if writer is not newest])
        self._replication_id = history

    def rename_history(self, old: bytes, new: bytes) -> None:
        """Record that the same server, with the same data, has a new replication id."""
        if self._replication_id == old:
            self._replication_id = new

    async def ask(self, node: Node | None, commands: list[tuple[object, ...]]) -> list[Any] | None:
        """Send commands to a node, or to the URL's host, and return the replies or None."""
        options = self._options | ({"host": node[0], "port": node[1]} if node else {})
        if node and "path" in options:  # a replica is not behind our Unix socket
            return None
        return await _ask(options, commands)

    async def _ask_sentinel(
        self, node: Node, commands: list[tuple[object, ...]]
    ) -> list[Any] | None:
        login = {"username": None, "password": self._url.sentinel_password, "db": 0}
        return await _ask(self._options | login | {"host": node[0], "port": node[1]}, commands)

    async def _find(self) -> Node | None:
        if self.sentinels:
            self._found = await self.sentinels.find()
            self._abort([writer for writer, node in self._dialled.items() if node != self._found])
        elif self.is_cluster:
            self._found = await self._ask_cluster()
        return self._found

    def _abort(self, writers: list[asyncio.StreamWriter]) -> None:
        for writer in writers:
            del self._dialled[writer]
            if not writer.is_closing():
                self._failing_over_until = monotonic() + SETTLE_SECONDS
                writer.transport.abort()

    async def _ask_cluster(self) -> Node:
        """Return the shard's primary, as named by the first node that answers."""
        errors: list[Exception] = []
        # In a random order, so that a node which is down or out of date is not always asked first.
        for node in random.sample(self._nodes, len(self._nodes)):
            options = self._options | {"host": node[0], "port": node[1]}
            try:
                [ranges] = await _call(options, [("CLUSTER", "SLOTS")], LOOKUP_SECONDS)
            except (exceptions.RedisError, OSError) as error:
                errors.append(error)
                continue
            slots = slot_ranges(ranges, node)
            # Remember every node, in case those in the URL are down next time.
            known = [member for served in slots for member in served.nodes]
            self._nodes = list(dict.fromkeys(self._nodes + known))
            if owner := owner_of(self.tag, slots):
                return owner
            errors.append(exceptions.ConnectionError(f"no node of the cluster serves {self.tag}"))
        # A refusal, as of a password, says more than the silence of a node that is down.
        raise max(errors, key=_is_refusal)


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, exceptions.ResponseError | exceptions.AuthenticationError)


async def _ask(options: dict[str, Any], commands: list[tuple[object, ...]]) -> list[Any] | None:
    try:
        return await _call(options, commands, ASK_SECONDS)
    except (exceptions.RedisError, OSError):
        return None


async def _call(
    options: dict[str, Any], commands: list[tuple[object, ...]], seconds: float
) -> list[Any]:
    """Send commands over a connection of their own, and return the replies."""
    pool = redis.asyncio.ConnectionPool(**options, retry=Retry(NoBackoff(), 0))
    connection = pool.make_connection()  # type: ignore[no-untyped-call]
    try:
        async with asyncio.timeout(seconds):
            await connection.send_packed_command(connection.pack_commands(commands))
            return [await connection.read_response() for _ in commands]
    except TimeoutError:
        raise exceptions.TimeoutError("no reply") from None
    finally:
        await connection.disconnect(nowait=True)
