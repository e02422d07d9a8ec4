"""Finds the executions that have several tags, from the bitmaps of lib/executions/tag_bitmaps.lua.

The bitmaps are combined here and not in Redis, which serves everyone else in the meantime.
"""

import struct
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

import msgspec

from journal.model.keys import TAG_BLOCK_BITS
from journal.redis.server import RedisServer

_BLOCKS_AT_ONCE = 1000  # that one command reads
_RECENT_BLOCKS = 100  # in which a list looks before it reads whole bitmaps
_BITS_AT_ONCE = 5000  # that one script checks
_BLOCK_BYTES = TAG_BLOCK_BITS // 8
_FULL_BLOCK = (1 << TAG_BLOCK_BITS) - 1

_RECORD = struct.Struct(f"<IH{_BLOCK_BYTES + 1}p")  # a block, as the script reads it
_SCRIPT = (files("journal") / "lua/tag_matches.lua").read_text(encoding="utf-8")

_Bitmap = dict[bytes, int]  # the blocks that are not empty, by their numbers


class TagIntersection:
    """The executions of one shard that have all the tags, and any of the functions and outcomes.

    Their starts are in microseconds, and both `since` and `before` are included.
    """

    def __init__(self, server: RedisServer, bitmap: _Bitmap) -> None:
        self._server = server
        self._bitmap = bitmap

    @classmethod
    async def read(
        cls,
        server: RedisServer,
        tags: Sequence[str],
        functions: Iterable[str] | None,
        outcomes: Iterable[str] | None,
        blocks: Sequence[bytes] | None = None,
    ) -> "TagIntersection":
        """Reads the whole index, or only the blocks with these numbers."""
        if blocks is None:
            sizes = await server.pipeline(*(("HLEN", server.keys.tag_bits + tag) for tag in tags))
            rarest, *others = (tag for _, tag in sorted(zip(sizes, tags, strict=True)))
            bitmap = await _read_bitmap(server, rarest)
        else:
            others = list(tags)
            bitmap = dict.fromkeys(blocks, _FULL_BLOCK)
        for tag in others:
            bitmap = await _keep_any_of(server, bitmap, [tag])
        for kind, names in ("outcome", outcomes), ("function", functions):
            if names is not None:
                bitmap = await _keep_any_of(server, bitmap, [f"{kind} {name}" for name in names])
        return cls(server, bitmap)

    def count(self) -> int:
        return sum(bits.bit_count() for bits in self._bitmap.values())

    async def count_between(self, since: int, before: int) -> int:
        blocks = self._blocks()
        total = 0
        while blocks:
            count: int = await self._take(blocks, {"since": since, "before": before})
            total += count
        return total

    async def newest(self, since: int, before: int, limit: int) -> list[tuple[int, bytes]]:
        """Returns the start and the id of each of the newest."""
        blocks = self._blocks()
        found: list[tuple[int, bytes]] = []
        while blocks:
            page = await self._take(blocks, {"since": since, "before": before, "limit": limit})
            found = sorted([*found, *map(tuple, page)], reverse=True)[:limit]
            if len(found) == limit:
                since = found[-1][0]
        return found

    def _blocks(self) -> list[bytes]:
        """Later blocks come first, as they mostly hold newer executions."""
        blocks = sorted(
            ((int(number), bits) for number, bits in self._bitmap.items()), reverse=True
        )
        return [
            _RECORD.pack(number, bits.bit_count(), bits.to_bytes(_BLOCK_BYTES, "little"))
            for number, bits in blocks
        ]

    async def _take(self, blocks: list[bytes], query: dict[str, int]) -> Any:
        """Returns the script's answer for some of the first blocks, and removes those."""
        keys = self._server.keys
        arguments = keys.tag_block, msgspec.json.encode(query), b"".join(blocks[:_BLOCKS_AT_ONCE])
        command = "EVAL", _SCRIPT, 2, keys.tag_slots, keys.tag, *arguments, _BITS_AT_ONCE
        [(blocks_read, answer)] = await self._server.pipeline(command)
        del blocks[:blocks_read]
        return answer


async def recent_blocks(server: RedisServer) -> tuple[list[bytes], int] | None:
    """Returns the newest blocks and the latest start in any other, unless there is no other."""
    key = server.keys.tag_blocks
    found = await server.query(
        lambda client: client.zrevrange(key, 0, _RECENT_BLOCKS, withscores=True)
    )
    if len(found) <= _RECENT_BLOCKS:
        return None
    *recent, (_, latest_start) = found
    return [number for number, _ in recent], int(latest_start)


async def _read_bitmap(server: RedisServer, term: str) -> _Bitmap:
    bitmap: _Bitmap = {}
    cursor = 0
    while True:
        command = "HSCAN", server.keys.tag_bits + term, cursor, "COUNT", _BLOCKS_AT_ONCE
        [(cursor, blocks)] = await server.pipeline(command)
        bitmap |= {number: int.from_bytes(content, "little") for number, content in blocks.items()}
        if cursor == 0:
            return bitmap


async def _keep_any_of(server: RedisServer, bitmap: _Bitmap, terms: Sequence[str]) -> _Bitmap:
    """Returns the bits of a bitmap that at least one of the terms has too."""
    kept: _Bitmap = {}
    numbers = list(bitmap)
    for term in terms:
        for start in range(0, len(numbers), _BLOCKS_AT_ONCE):
            wanted = numbers[start : start + _BLOCKS_AT_ONCE]
            [blocks] = await server.pipeline(("HMGET", server.keys.tag_bits + term, *wanted))
            for number, content in zip(wanted, blocks, strict=True):
                if content and (bits := bitmap[number] & int.from_bytes(content, "little")):
                    kept[number] = kept.get(number, 0) | bits
    return kept
