"""One process's handle on one engine."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from journal.commit import Committer
from journal.errors import NewerFormat, OtherShards
from journal.model.keys import FORMAT, Keys
from journal.model.transitions import Transition
from journal.read.listing import Listing
from journal.read.queries import Queries
from journal.read.rejections import RejectedEntry, rejections
from journal.read.shards import ShardedQueries
from journal.read.statistics import Statistics
from journal.redis import durability, migration
from journal.redis.invocations import InvocationStream
from journal.redis.memory import MemoryGuard
from journal.redis.notifications import Notifications
from journal.redis.server import RedisServer
from stele_core import ids
from stele_core.redis.address import MAX_SHARDS, shard_of, tag_of
from stele_core.tasks import running

if TYPE_CHECKING:
    from journal.redis.cron_ticks import TickStore


class Journal(Committer):
    """One shard's. Writes go through `send`, and reads through `read`, which spans all shards."""

    durability: durability.Durability

    def __init__(self, server: RedisServer) -> None:
        super().__init__(server, keys := server.keys)
        self.server = server
        self.shards = [self]
        self.stream = keys.invocations
        self.read = Queries(server)
        self.room = MemoryGuard(server, keys)
        self.signals = Notifications(server, keys, self.holder)
        self.on_older_format = self._migrate_for

    @property
    def listing(self) -> Listing:
        return Listing(self.read, self._servers)

    @property
    def statistics(self) -> Statistics:
        return Statistics(self._servers)

    async def rejections(self, most: int, before: str | None = None) -> list[RejectedEntry]:
        return await rejections(self._servers, most, before)

    @property
    def _servers(self) -> list[RedisServer]:
        return [shard.server for shard in self.shards]

    def of(self, id: str) -> "Journal":
        """The shard that has this execution or delay, or would have."""
        return self.shards[shard_of(id, len(self.shards))]

    def new_id(self, stem: str | None = None) -> str:
        """One that belongs on this shard: random, or the same each time for one `stem`."""
        numbered = (f"{stem}~{n}" if n else str(stem) for n in itertools.count())
        candidates = numbered if stem else iter(ids.generate, None)
        return next(id for id in candidates if self.of(id) is self)

    async def listen(self) -> None:
        """Keep the signals of every shard coming."""
        async with running(*(shard.signals.run() for shard in self.shards)):
            await asyncio.Future()

    def invocations(self) -> InvocationStream:
        return InvocationStream(self.server, self._keys)

    def ticks(self) -> "TickStore":
        from journal.redis.cron_ticks import TickStore

        return TickStore(self.server, self._keys)

    async def promise(self) -> str:
        """What the engine can lose as of now, in sentences."""
        return await durability.current_promise(self._servers)

    async def stray_invocations(self) -> dict[str, int]:
        """How many entries wait in the stream of each shard that this engine does not have."""
        if self.server.address.is_cluster:  # where those streams would be on other nodes
            return {}
        streams = [Keys(tag_of(n)).invocations for n in range(len(self.shards), MAX_SHARDS)]
        lengths = await self.server.pipeline(*(("XLEN", stream) for stream in streams))
        return {stream: length for stream, length in zip(streams, lengths, strict=True) if length}

    async def migrate(self, wait: bool) -> None:
        """Bring every shard to the current format. Older processes are waited for, or an error."""
        await migration.migrate(self._servers, wait)

    async def _migrate_for(self, steps: list[Transition[object]]) -> bool:
        """Migrate for these steps, unless they only read. Returns whether it did."""
        if steps and all(migration.only_reads(step) for step in steps):
            return False
        await self.migrate(wait=self.server.retry_forever)
        return True


@contextlib.asynccontextmanager
async def open_journal(url: str) -> AsyncIterator[Journal]:
    """The first shard, from which the others are reached. Opening writes nothing."""
    async with contextlib.AsyncExitStack() as stack:
        shards = [await stack.enter_async_context(_open_shard(url, 0))]
        for number in range(1, shards[0].server.address.shards):
            shards.append(await stack.enter_async_context(_open_shard(url, number)))
        own = [shard.read for shard in shards]
        for shard in shards if len(shards) > 1 else ():
            shard.shards, shard.read = shards, ShardedQueries(shard.read, own)
        yield shards[0]


@contextlib.asynccontextmanager
async def _open_shard(url: str, number: int) -> AsyncIterator[Journal]:
    server = RedisServer(url, number)
    try:
        journal = Journal(server)
        journal.durability = await durability.inspect(server)
        format, shards, migrating = await journal.read.layout()
        if format:
            migration.check_supported(format, migrating)
            if format > FORMAT:
                raise NewerFormat(format, FORMAT)
            if shards != server.address.shards:
                raise OtherShards(shards)
        try:
            async with running(journal.run(), server.address.follow()):
                yield journal
        finally:
            await journal.close()
    finally:
        await server.close()
