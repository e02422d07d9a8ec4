"""A process's connection to one shard: one Redis hash slot, with its own executions."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

from journal.commit import Committer
from journal.errors import NewerFormat, OtherShards
from journal.model.keys import FORMAT
from journal.model.transitions import Transition
from journal.read.queries import Queries
from journal.redis import durability, migration
from journal.redis.invocations import Entry, InvocationStream
from journal.redis.memory import MemoryGuard
from journal.redis.notifications import Notifications
from journal.redis.server import RedisServer
from stele_core import ids
from stele_core.errors import SteleError
from stele_core.redis.replication import Command
from stele_core.redis.sharding import shard_of, shard_of_debounce
from stele_core.redis.stream_reader import StreamReader
from stele_core.tasks import running

if TYPE_CHECKING:
    from journal.redis.cron_ticks import TickStore


class Shard(Committer):
    """One shard. Writes go through `send` and `post`, and `read` sees only this shard's keys."""

    durability: durability.Durability  # known once the shard is open

    def __init__(
        self, servers: Sequence[RedisServer], number: int, read: Queries | None = None
    ) -> None:
        """`servers` has every shard's server, because a migration covers the whole engine."""
        server = servers[number]
        super().__init__(server, server.keys, on_older_format=self._migrate_for)
        self.number = number
        self.server = server
        self.stream = server.keys.invocations
        self.read = read or Queries(server)
        self.memory = MemoryGuard(server, server.keys)
        self.notifications = Notifications(server, server.keys, self.holder)
        self._all_servers = list(servers)
        self._changes_connection = server.connection()
        self.streams = StreamReader(server.address, self._fetch_pages, self._await_changes)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Check that this release can use the stored data, then commit until the block ends."""
        with self.server.retrying(forever=False):  # a wrong URL must be an error
            self.durability = await durability.inspect(self.server)
            await self._check_layout()
        try:
            async with running(self.run(), self.server.address.follow()):
                yield
        finally:
            await self.streams.close(SteleError("unavailable", "This process is stopping."))
            await self.close()

    def owns(self, id: str) -> bool:
        """Whether the execution or delay with this id belongs on this shard."""
        return shard_of(id, len(self._all_servers)) == self.number

    def owns_debounce(self, key: str) -> bool:
        """Whether the executions with this debounce key belong on this shard."""
        return shard_of_debounce(key, len(self._all_servers)) == self.number

    def new_id(self, stem: str | None = None) -> str:
        """Make an id that belongs on this shard. It is random, or else determined by `stem`."""
        numbered = (f"{stem}~{n}" if n else str(stem) for n in itertools.count())
        candidates = numbered if stem else iter(ids.generate, None)
        return next(id for id in candidates if self.owns(id))

    async def refresh_revision(self) -> int:
        """Read the revision of this shard's catalog now, without waiting for the next batch."""
        self._revision = await self.read.revision()
        return self._revision

    async def read_invocation(self, id: str) -> Entry | None:
        """One entry of the invocations stream, if it is still there."""
        # Through a script, as redis-py would make a dict of the fields and lose a repeated one.
        script = "#!lua flags=no-writes\nreturn redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1])"
        [entries] = await self.server.pipeline(("EVAL", script, 1, self.stream, id))
        return (entries[0][0], entries[0][1]) if entries else None

    def invocations(self) -> InvocationStream:
        return InvocationStream(self.server, self._keys)

    def ticks(self) -> "TickStore":
        from journal.redis.cron_ticks import TickStore

        return TickStore(self.server, self._keys)

    async def _fetch_pages(self, commands: list[Command]) -> list[Any]:
        # Sent as a write, so that no reader is given an item before the replicas have it.
        return await self.server.write(*commands, matters=any)

    async def _await_changes(self, commands: list[Command]) -> list[Any]:
        return await self.server.with_retries(lambda: self._changes_connection.call_each(commands))

    async def _check_layout(self) -> None:
        format, shards, migrating = await self.read.layout()
        if format:
            migration.check_supported(format, migrating)
            if format > FORMAT:
                raise NewerFormat(format, FORMAT)
            if shards != self.server.address.shards:
                raise OtherShards(shards)

    async def _migrate_for(self, steps: list[Transition[object]]) -> bool:
        """Migrate for these steps, unless they only read. Returns whether it did."""
        if steps and all(migration.only_reads(step) for step in steps):
            return False
        await migration.migrate(self._all_servers, wait=self.server.retry_forever)
        return True
