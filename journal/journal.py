"""A process's connection to a whole engine, which has one or more shards."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

from journal.model.keys import Keys
from journal.read.causes import Causes
from journal.read.listing import Listing
from journal.read.rejections import RejectedEntry, rejections
from journal.read.shards import ShardedQueries
from journal.read.statistics import Statistics
from journal.read.waiting import Waiting
from journal.redis import durability, migration
from journal.redis.server import RedisServer
from journal.shard import Shard
from stele_core.redis.sharding import MAX_SHARDS, shard_of, tag_of
from stele_core.tasks import running


class Journal:
    """All the shards of an engine. `read` spans them, and `of` finds the one to write to."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        self.first = shards[0]  # has the code, the schedules and the original of the catalog
        queries = [shard.read for shard in shards]
        self.read = ShardedQueries(queries) if len(shards) > 1 else queries[0]
        self._servers = [shard.server for shard in shards]

    @property
    def listing(self) -> Listing:
        return Listing(self.read, self._servers)

    @property
    def causes(self) -> Causes:
        return Causes(self.read, self._servers)

    @property
    def waiting(self) -> Waiting:
        return Waiting(self.read, self._servers)

    @property
    def statistics(self) -> Statistics:
        return Statistics(self._servers)

    async def rejections(self, limit: int, before: str | None = None) -> list[RejectedEntry]:
        return await rejections(self._servers, limit, before)

    def of(self, id: str) -> Shard:
        """Return the shard on which the execution or delay with this id belongs."""
        return self.shards[shard_of(id, len(self.shards))]

    def now(self) -> int:
        """Estimate the first shard's time in milliseconds, without a round trip."""
        return self.first.now()

    async def listen(self) -> None:
        """Deliver every shard's notifications to their listeners, until cancelled."""
        async with running(*(shard.notifications.run() for shard in self.shards)):
            await asyncio.Future()

    @contextlib.contextmanager
    def failing_fast(self) -> Iterator[None]:
        """Within the block, a transient fault of Redis is an error despite `retry_forever`."""
        with contextlib.ExitStack() as stack:
            for server in self._servers:
                stack.enter_context(server.retrying(forever=False))
            yield

    async def promise(self) -> str:
        """What the engine can lose as of now, in sentences."""
        return await durability.current_promise(self._servers)

    async def stray_invocations(self) -> dict[str, int]:
        """How many entries wait in the stream of each shard that this engine does not have."""
        address = self.first.server.address
        if address.is_cluster:  # where those streams would be on other nodes
            return {}
        tags = [tag_of(n, address.namespace) for n in range(len(self.shards), MAX_SHARDS)]
        streams = [Keys(tag).invocations for tag in tags]
        lengths = await self.first.server.pipeline(*(("XLEN", stream) for stream in streams))
        return {stream: length for stream, length in zip(streams, lengths, strict=True) if length}

    async def migrate(self, wait: bool) -> None:
        """Bring every shard to the current format. Older processes are waited for, or an error."""
        await migration.migrate(self._servers, wait)


@contextlib.asynccontextmanager
async def open_journal(
    url: str, *, retry_forever: bool = False, restart: Callable[[], object] | None = None
) -> AsyncIterator[Journal]:
    """Connect to every shard. Opening writes nothing, and fails at once if Redis is away.

    `retry_forever` and `restart` say how later faults are handled: see `RedisServer`.
    """
    servers = [RedisServer(url, 0, retry_forever, restart)]
    for number in range(1, servers[0].address.shards):
        servers.append(RedisServer(url, number, retry_forever, restart))
    shards = [Shard(servers, number) for number in range(len(servers))]
    async with contextlib.AsyncExitStack() as stack:
        for shard in shards:
            stack.push_async_callback(shard.server.close)
            await stack.enter_async_context(shard.open())
        yield Journal(shards)
