"""Finding top-level executions by function, outcome, time, tag and cause, without a scan."""

import sys
from collections.abc import AsyncIterator, Sequence
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from journal.model.execution import ExecutionState
from journal.model.keys import FORMAT
from journal.read.queries import Queries
from journal.read.tag_bitmaps import TagIntersection, recent_blocks
from journal.redis.server import RedisServer
from stele_core import globs

OPEN = "open"  # in place of an outcome, for what has not finished
FAILED = "err"  # in place of an outcome, for every one but ok and cancelled
MAX_PAGE_SIZE = 200
MAX_QUICK_CANDIDATES = 5000  # that can be checked against other indexes while a person waits
MAX_QUICK_PASSED_OVER = 15_000  # candidates that a page looks through for its matches
_HIGHEST_SCORE = 2**53
_ANY_TIME = 0, _HIGHEST_SCORE
_CANDIDATES_AT_ONCE = 1000  # that one script checks against other indexes

_SCRIPT = (files("journal") / "lua/listing.lua").read_text(encoding="utf-8")

# An execution's score and id. A place with no id says that the search has got down to that score.
_Place = tuple[int, str]


class Filter(Struct, frozen=True):
    """Which executions to list. An empty field matches all. Times are in epoch milliseconds."""

    functions: tuple[str, ...] = ()  # globs
    outcomes: tuple[str, ...] = ()  # ok, OPEN, FAILED, cancelled or a kind of failure
    since: int | None = None  # of creation
    until: int | None = None  # the same, and left out
    tags: tuple[str, ...] = ()  # each as name=value; a match has them all
    ended_since: int | None = None
    ended_until: int | None = None  # left out
    cause: str | None = None  # the digest of one group of failures

    @property
    def is_by_end(self) -> bool:
        """Whether it matches only what has ended, and so lists the last to end first."""
        return (self.ended_since, self.ended_until, self.cause) != (None, None, None)


class Estimate(NamedTuple):
    """A count of matches or, if counting them all would be slow, its bounds."""

    at_least: int
    at_most: int

    @property
    def is_exact(self) -> bool:
        return self.at_least == self.at_most


class QuickPage(NamedTuple):
    """Matches. If the search stopped early, `searched_since` is the earliest end that it saw."""

    executions: list[ExecutionState]
    searched_since: int | None = None


class _Range(Struct, frozen=True):
    """A range of scores in one index, with both ends included."""

    statuses: str  # the key that lists the index's statuses
    prefix: str  # of each status's key
    low: int
    high: int
    is_by_end: bool = False  # its scores are ends in milliseconds, and not starts in microseconds


class _Query(Struct, omit_defaults=True):
    """The argument of listing.lua."""

    source: _Range
    limit: int | None = None
    checks: list[_Range] | None = None
    scored_by: int | None = None
    functions: dict[str, bool] | None = None
    outcomes: dict[str, bool] | None = None


class Listing:
    """Counts and lists top-level executions over all shards, from their indexes."""

    def __init__(self, read: Queries, servers: Sequence[RedisServer]) -> None:
        self._read = read
        self._servers = servers

    async def count(self, wanted: Filter) -> int:
        return (await self.estimate(wanted, sys.maxsize)).at_least

    async def estimate(self, wanted: Filter, max_candidates: int | None = None) -> Estimate:
        """Counts matches. Only a filter that needs several indexes has candidates to check."""
        if await self._lacks_index(wanted):
            return _exactly(sum([1 async for _ in self._scan(wanted, None)]))
        share = (max_candidates or MAX_QUICK_CANDIDATES) // len(self._servers)
        estimates = [await search.estimate(share) for search in await self._searches(wanted)]
        lower_bounds, upper_bounds = zip(*estimates, strict=True)
        return Estimate(sum(lower_bounds), sum(upper_bounds))

    async def page(
        self, wanted: Filter, limit: int, after: str | None = None
    ) -> list[ExecutionState]:
        found = []
        async for execution in self.each(wanted, after, min(limit, MAX_PAGE_SIZE)):
            found.append(execution)
            if len(found) == limit:
                break
        return found

    async def quick_page(self, wanted: Filter, limit: int, after: str | None = None) -> QuickPage:
        """Returns a page, or less of one if its matches are among too many that do not match."""
        if await self._lacks_index(wanted):
            return QuickPage(await self.page(wanted, limit, after))
        ids = []
        passed_over = 0
        async for score, id in await self._places(wanted, after, limit):
            if id:
                ids.append(id)
            elif (passed_over := passed_over + _CANDIDATES_AT_ONCE) >= MAX_QUICK_PASSED_OVER:
                return QuickPage(await self._read.executions(ids), score)
            if len(ids) == limit:
                break
        return QuickPage(await self._read.executions(ids))

    async def each(
        self, wanted: Filter, after: str | None = None, page_size: int = MAX_PAGE_SIZE
    ) -> AsyncIterator[ExecutionState]:
        """Yields the matching executions, newest first, starting after the id `after`."""
        if await self._lacks_index(wanted):
            async for execution in self._scan(wanted, after):
                yield execution
            return
        page = []
        async for _, id in await self._places(wanted, after, page_size):
            if id:
                page.append(id)
            if len(page) == page_size:
                for execution in await self._read.executions(page):
                    yield execution
                page = []
        for execution in await self._read.executions(page):
            yield execution

    async def functions(self) -> set[str]:
        """Returns the name of each function that has a top-level execution."""
        names: set[str] = set()
        for server in self._servers:
            [statuses] = await server.pipeline(("ZRANGE", server.keys.status_index, 0, -1))
            names.update(status.decode().partition(" ")[2] for status in statuses)
        return names

    async def _places(
        self, wanted: Filter, after: str | None, page_size: int
    ) -> AsyncIterator[_Place]:
        cursor = await self._place_of(wanted, after)
        searches = await self._searches(wanted)
        return _merged([search.places(cursor, page_size) for search in searches])

    async def _place_of(self, wanted: Filter, id: str | None) -> _Place:
        if id is None:
            return _HIGHEST_SCORE, ""
        last = await self._read.execution(id)
        if last and wanted.is_by_end:
            # If it has been retried, that is the nearest to where it was.
            return last.ended or last.retried or 0, id
        return (last and last.order) or 0, id

    async def _searches(self, wanted: Filter) -> list["_Search | _TagSearch"]:
        names = None
        if wanted.functions:  # matched here, as a Lua pattern could block Redis
            known = await self.functions()
            names = {name: True for name in known if globs.matches(wanted.functions, name)}
        search = _TagSearch if len(set(wanted.tags)) > 1 and not wanted.is_by_end else _Search
        return [search(server, wanted, names) for server in self._servers]

    async def _lacks_index(self, wanted: Filter) -> bool:
        """Whether the filter needs the index by end, which the migration has yet to make."""
        return wanted.is_by_end and ((await self._read.layout())[0] or FORMAT) < FORMAT

    async def _scan(self, wanted: Filter, after: str | None) -> AsyncIterator[ExecutionState]:
        by_start = replace(wanted, ended_since=None, ended_until=None, cause=None)
        low, high = _bounds(wanted.ended_since, wanted.ended_until, 1)
        async for execution in self.each(by_start, after):
            if execution.ended and low <= execution.ended <= high and not wanted.cause:
                yield execution


class _Search:
    """A filter on one shard. Its matches are the executions that are in all of some ranges."""

    def __init__(self, server: RedisServer, wanted: Filter, names: dict[str, bool] | None) -> None:
        self._server = server
        self._names = names
        self._outcomes = dict.fromkeys(wanted.outcomes, True) or None
        self._is_by_end = wanted.is_by_end
        keys = server.keys
        starts = _bounds(wanted.since, wanted.until, 1000)
        self._ranges = [
            _Range(keys.tag_index + tag, f"{keys.by_tag}{tag} ", *starts) for tag in wanted.tags
        ]
        if not wanted.tags and (starts != _ANY_TIME or not wanted.is_by_end):
            self._ranges.append(_Range(keys.status_index, keys.by_status, *starts))
        if wanted.is_by_end:
            prefix = f"{keys.by_cause}{wanted.cause} " if wanted.cause else keys.by_end
            ends = _bounds(wanted.ended_since, wanted.ended_until, 1)
            self._ranges.append(_Range(keys.status_index, prefix, *ends, is_by_end=True))

    async def estimate(self, max_candidates: int) -> Estimate:
        size, smallest = await self._smallest()
        if len(self._ranges) == 1:
            return _exactly(size)
        matches = 0
        candidates = 0
        async for page, _ in self._pages(smallest, _CANDIDATES_AT_ONCE):
            matches += len(page)
            candidates += _CANDIDATES_AT_ONCE
            if size > candidates >= max_candidates:
                return Estimate(matches, matches + size - candidates)
        return _exactly(matches)

    async def places(self, cursor: _Place, page_size: int) -> AsyncIterator[_Place]:
        """Yields the places of the matches that are below the cursor, highest first."""
        async for page in self._ordered_pages(cursor[0], page_size):
            for place in sorted(page, reverse=True):
                if place < cursor:
                    yield place

    async def _ordered_pages(self, high: int, page_size: int) -> AsyncIterator[list[_Place]]:
        """Yields pages of matches, each with lower scores than the one before."""
        source = self._ranges[-1]  # which is in the listing's order
        if len(self._ranges) > 1:
            page_size = _CANDIDATES_AT_ONCE
            size, smallest = await self._smallest()
            if smallest.is_by_end == self._is_by_end:
                source = smallest
            elif size <= MAX_QUICK_CANDIDATES:  # in another order, so it is read whole
                pages = self._pages(smallest, page_size)
                yield [place async for page, _ in pages for place in page]
                return
        async for page, lowest in self._pages(source, page_size, high):
            yield page
            if len(self._ranges) > 1 and lowest > source.low:
                yield [(lowest, "")]

    async def _smallest(self) -> tuple[int, _Range]:
        sizes = {each: await self._run(_Query(each)) for each in self._ranges}
        smallest = min(sizes, key=sizes.__getitem__)
        return sizes[smallest], smallest

    async def _pages(
        self, source: _Range, limit: int, high: int = _HIGHEST_SCORE
    ) -> AsyncIterator[tuple[list[_Place], int]]:
        """Yields pages of the matches in one range, each with the lowest score that it looked at.

        The matches' own scores are in the listing's order.
        """
        checks = [each for each in self._ranges if each != source]
        scored_by = len(checks) if source.is_by_end != self._is_by_end else None
        high = min(high, source.high)
        while high >= source.low:
            query = _Query(replace(source, high=high), limit, checks, scored_by)
            found, lowest = await self._run(query)
            yield [(score, id.decode()) for score, id in found], lowest
            high = lowest - 1

    async def _run(self, query: _Query) -> Any:
        json = msgspec.json.encode(replace(query, functions=self._names, outcomes=self._outcomes))
        # The hash tag is passed as a key for the reason that script_runner.py gives.
        keys = query.source.statuses, self._server.keys.tag
        [answer] = await self._server.pipeline(("EVAL", _SCRIPT, len(keys), *keys, json))
        return answer


class _TagSearch:
    """A filter with several tags on one shard, which bitmaps answer faster than sorted sets."""

    def __init__(self, server: RedisServer, wanted: Filter, names: dict[str, bool] | None) -> None:
        self._server = server
        outcomes = wanted.outcomes or None
        self._read = partial(TagIntersection.read, server, list(set(wanted.tags)), names, outcomes)
        self._starts = _bounds(wanted.since, wanted.until, 1000)

    async def estimate(self, max_candidates: int) -> Estimate:
        matches = await self._read()
        if self._starts == _ANY_TIME:
            return _exactly(matches.count())
        return _exactly(await matches.count_between(*self._starts))

    async def places(self, cursor: _Place, page_size: int) -> AsyncIterator[_Place]:
        async for matches, low, high in self._parts(cursor[0]):
            while page := await matches.newest(low, high, page_size + 1):  # one may be the cursor's
                for score, id in page:
                    if (place := (score, id.decode())) < cursor:
                        yield place
                high = page[-1][0] - 1

    async def _parts(self, before: int) -> AsyncIterator[tuple[TagIntersection, int, int]]:
        """Yields matches with the starts that they cover. The newest often fill a page alone."""
        low, high = self._starts
        high = min(high, before)
        blocks, older = await recent_blocks(self._server) or (None, high)
        if older < high:
            yield await self._read(blocks), max(low, older + 1), high
        if low <= older:
            yield await self._read(), low, min(high, older)


def _exactly(count: int) -> Estimate:
    return Estimate(count, count)


def _bounds(since: int | None, until: int | None, scale: int) -> tuple[int, int]:
    return (since or 0) * scale, _HIGHEST_SCORE if until is None else until * scale - 1


async def _merged(streams: Sequence[AsyncIterator[_Place]]) -> AsyncIterator[_Place]:
    """Merges streams that each have their highest place first."""
    heads = {stream: head for stream in streams if (head := await anext(stream, None))}
    while heads:
        stream = max(heads, key=heads.__getitem__)
        yield heads.pop(stream)
        if head := await anext(stream, None):
            heads[stream] = head
