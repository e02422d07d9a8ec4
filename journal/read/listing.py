"""Finding top-level executions by function, outcome and time, without a scan."""

from collections.abc import AsyncIterator, Sequence
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import Struct

from journal.model.execution import ExecutionState
from journal.read.queries import Queries
from journal.redis.server import RedisServer
from stele_core import globs

OPEN = "open"  # in place of an outcome, for what has not finished
FAILED = "failed"  # every outcome but ok and cancelled
MAX_PAGE_SIZE = 200
_LATEST_ORDER = 2**53

_SCRIPT = (files("journal") / "lua/listing.lua").read_text(encoding="utf-8")


class Filter(Struct, frozen=True):
    """Which executions to list. An empty field matches all."""

    functions: tuple[str, ...] = ()  # globs
    outcomes: tuple[str, ...] = ()  # ok, OPEN, FAILED, a kind of failure, or err for all but ok
    since: int | None = None  # of creation, in epoch milliseconds
    until: int | None = None  # the same, and left out


class _Query(Struct, omit_defaults=True):
    since: int
    before: int  # in microseconds, both included
    functions: dict[str, bool] | None = None
    outcomes: dict[str, bool] | None = None
    limit: int | None = None


class Listing:
    """Counts and lists top-level executions over all shards, from the status index."""

    def __init__(self, read: Queries, servers: Sequence[RedisServer]) -> None:
        self._read = read
        self._servers = servers

    async def count(self, wanted: Filter) -> int:
        return sum(await self._run_script(await self._query(wanted)))

    async def page(
        self, wanted: Filter, limit: int, after: str | None = None
    ) -> list[ExecutionState]:
        found = []
        async for execution in self.each(wanted, after, min(limit, MAX_PAGE_SIZE)):
            found.append(execution)
            if len(found) == limit:
                break
        return found

    async def each(
        self, wanted: Filter, after: str | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> AsyncIterator[ExecutionState]:
        """Yields the matching executions, newest first, starting after the id `after`."""
        query = await self._query(wanted)
        cursor = (_LATEST_ORDER, "")
        if after is not None:
            last = await self._read.execution(after)
            cursor = (last and last.order) or 0, after
        # Each shard may repeat one execution at the cursor's instant.
        query.limit = page_size + len(self._servers)
        while True:
            query.before = min(query.before, cursor[0])
            pages = await self._run_script(query)
            places = [(order, id.decode()) for page in pages for order, id in page]
            places = sorted((place for place in places if place < cursor), reverse=True)[:page_size]
            for execution in await self._read.executions([id for _, id in places]):
                yield execution
            if len(places) < page_size:
                return
            cursor = places[-1]

    async def _query(self, wanted: Filter) -> _Query:
        return _Query(
            (wanted.since or 0) * 1000,
            _LATEST_ORDER if wanted.until is None else wanted.until * 1000 - 1,
            await self._matching(wanted.functions) if wanted.functions else None,
            dict.fromkeys(wanted.outcomes, True) or None,
        )

    async def _matching(self, patterns: Sequence[str]) -> dict[str, bool]:
        """Expands globs to function names in Python, as a Lua pattern could block Redis."""
        names: set[str] = set()
        for server in self._servers:
            [statuses] = await server.pipeline(("ZRANGE", server.keys.status_index, 0, -1))
            names.update(status.decode().partition(" ")[2] for status in statuses)
        return {name: True for name in names if globs.matches(patterns, name)}

    async def _run_script(self, query: _Query) -> list[Any]:
        text = msgspec.json.encode(query)
        answers = []
        for server in self._servers:
            keys = server.keys  # the tag is named for the reason that commit.py gives
            answers += await server.pipeline(
                ("EVAL", _SCRIPT, 2, keys.status_index, keys.tag, keys.by_status, text)
            )
        return answers
