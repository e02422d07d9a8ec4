"""Finding top-level executions by function, outcome and time, without a scan."""

from collections.abc import AsyncIterator, Sequence
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import Struct

from journal.read.queries import Execution, Queries
from journal.redis.server import RedisServer
from stele_core import globs

OPEN = "open"  # in place of an outcome, for what has not finished
FAILED = "failed"  # every outcome but ok and cancelled
MAX_PAGE_SIZE = 200
_NEVER = 2**53

_SCRIPT = (files("journal") / "lua/listing.lua").read_text(encoding="utf-8")


class Filter(Struct, frozen=True):
    functions: tuple[str, ...] = ()  # globs
    outcomes: tuple[str, ...] = ()  # ok, OPEN, FAILED, a kind of failure, or err for all but ok
    since: int | None = None  # of creation, in epoch milliseconds
    until: int | None = None  # the same, and left out


class _Query(Struct, omit_defaults=True):
    since: int
    before: int  # in microseconds, both included
    functions: dict[str, bool] | None = None
    outcomes: dict[str, bool] | None = None
    most: int | None = None


class Listing:
    def __init__(self, read: Queries, servers: Sequence[RedisServer]) -> None:
        self._read, self._servers = read, servers

    async def count(self, wanted: Filter) -> int:
        return sum(await self._ask(await self._query(wanted)))

    async def page(self, wanted: Filter, most: int, after: str | None = None) -> list[Execution]:
        found = []
        async for execution in self.each(wanted, after, min(most, MAX_PAGE_SIZE)):
            found.append(execution)
            if len(found) == most:
                break
        return found

    async def each(
        self, wanted: Filter, after: str | None = None, at_once: int = MAX_PAGE_SIZE
    ) -> AsyncIterator[Execution]:
        """Newest first: all, or those that come after the id `after`."""
        query, cursor = await self._query(wanted), (_NEVER, "")
        if after is not None:
            last = await self._read.execution(after)
            cursor = (last and last.order) or 0, after
        query.most = at_once + len(self._servers)  # each shard may have one at the cursor's instant
        while True:
            query.before = min(query.before, cursor[0])
            pages = await self._ask(query)
            places = [(order, id.decode()) for page in pages for order, id in page]
            places = sorted((place for place in places if place < cursor), reverse=True)[:at_once]
            for execution in await self._read.executions([id for _, id in places]):
                yield execution
            if len(places) < at_once:
                return
            cursor = places[-1]

    async def _query(self, wanted: Filter) -> _Query:
        return _Query(
            (wanted.since or 0) * 1000,
            _NEVER if wanted.until is None else wanted.until * 1000 - 1,
            await self._matching(wanted.functions) if wanted.functions else None,
            dict.fromkeys(wanted.outcomes, True) or None,
        )

    async def _matching(self, patterns: Sequence[str]) -> dict[str, bool]:
        """Here, as a Lua pattern with many stars could hold up Redis."""
        names: set[str] = set()
        for server in self._servers:
            [statuses] = await server.pipeline(("ZRANGE", server.keys.status_index, 0, -1))
            names.update(status.decode().partition(" ")[2] for status in statuses)
        return {name: True for name in names if globs.matches(patterns, name)}

    async def _ask(self, query: _Query) -> list[Any]:
        text = msgspec.json.encode(query)
        answers = []
        for server in self._servers:
            keys = server.keys  # the tag is named for the reason that commit.py gives
            answers += await server.pipeline(
                ("EVAL", _SCRIPT, 2, keys.status_index, keys.tag, keys.by_status, text)
            )
        return answers
