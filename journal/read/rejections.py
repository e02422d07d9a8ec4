"""Reads the rejected entries of the invocations stream, over all shards."""

from collections.abc import Sequence

from msgspec import Struct

from journal.redis.server import RedisServer

PAGE_BYTES = 8 << 20
_PAGE_SIZE = 5  # as each may be large


class RejectedEntry(Struct):
    """An entry that was rejected, with the outcome that says why."""

    shard: int
    entry: str  # its id on that shard's stream of rejections
    fields: list[tuple[bytes, bytes]]  # as they were sent
    outcome: bytes

    @property
    def at(self) -> int:
        return self.position[0]

    @property
    def position(self) -> tuple[int, ...]:
        return tuple(map(int, self.entry.split("-")))


async def rejections(
    servers: Sequence[RedisServer], limit: int, before: str | None = None
) -> list[RejectedEntry]:
    """Newest first: up to `limit`, but fewer if they are large. `before` is an earlier `entry`."""
    found: list[RejectedEntry] = []
    oldest_complete: tuple[
        int, ...
    ] = ()  # older than this, a shard may have some that were not read
    for shard, server in enumerate(servers):
        end = f"({before}" if before else "+"
        of_shard = list[RejectedEntry]()
        size = 0
        while page := await _page(server, end):
            for entry, fields in page:
                sent = list(zip(fields[:-4:2], fields[1:-4:2], strict=True))
                of_shard.append(RejectedEntry(shard, entry.decode(), sent, fields[-1]))
                size += sum(map(len, fields))
            end = f"({of_shard[-1].entry}"
            if len(of_shard) >= limit or size >= PAGE_BYTES:
                oldest_complete = max(oldest_complete, of_shard[-1].position)
                break
        found += of_shard
    return sorted(
        (rejected for rejected in found if rejected.position >= oldest_complete),
        key=lambda rejected: rejected.position,
    )[::-1][:limit]


async def _page(server: RedisServer, end: str) -> list[tuple[bytes, list[bytes]]]:
    # In a script, as redis-py would make a dict of the fields and lose any that came twice.
    script = "#!lua flags=no-writes\nreturn redis.call('XREVRANGE', KEYS[1], unpack(ARGV))"
    command = "EVAL", script, 1, server.keys.rejected, end, "-", "COUNT", _PAGE_SIZE
    return list((await server.pipeline(command))[0])
