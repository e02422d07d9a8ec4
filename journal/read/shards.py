"""Reading an engine that has several shards. The first has the code and the schedules' progress."""

import heapq
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from journal.model.events import Created
from journal.model.execution import ExecutionState
from journal.model.reports import Backlog
from journal.read.queries import Queries
from stele_core.redis.sharding import shard_of


def _by_id(name: str) -> Any:
    """Returns a method that passes a query on to the shard that has its first argument, an id."""

    def method(self: "ShardedQueries", id: str, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._shard_of(id), name)(id, *args, **kwargs)

    return method


class ShardedQueries(Queries):
    """Queries over all shards. A method that is not overridden here reads the first shard."""

    def __init__(self, shards: Sequence[Queries]) -> None:
        super().__init__(shards[0]._server)
        self._shards = shards

    execution = _by_id("execution")
    outcome = _by_id("outcome")
    state = _by_id("state")
    history = _by_id("history")
    events = _by_id("events")
    responses = _by_id("responses")
    history_lengths = _by_id("history_lengths")
    some_events = _by_id("some_events")
    some_responses = _by_id("some_responses")
    events_at = _by_id("events_at")
    responses_at = _by_id("responses_at")
    logs = _by_id("logs")
    first_logs = _by_id("first_logs")
    unread = _by_id("unread")
    earlier_runs = _by_id("earlier_runs")

    def _shard_of(self, id: str) -> Queries:
        return self._shards[shard_of(id, len(self._shards))]

    async def executions(self, ids: Sequence[str]) -> list[ExecutionState]:
        found = {
            execution.id: execution
            for shard, own in self._split(ids).items()
            for execution in await shard.executions(own)
        }
        return [found[id] for id in ids if id in found]

    async def created(self, ids: Sequence[str]) -> list[Created | None]:
        found: dict[str, Created | None] = {}
        for shard, own in self._split(ids).items():
            found |= zip(own, await shard.created(own), strict=True)
        return [found[id] for id in ids]

    async def unfinished(self) -> AsyncIterator[ExecutionState]:
        for shard in self._shards:
            async for execution in shard.unfinished():
                yield execution

    async def waiting_tasks(self) -> list[tuple[str, str]]:
        return [queue for shard in self._shards for queue in await shard.waiting_tasks()]

    async def backlogs(self) -> list[Backlog]:
        merged: dict[str, Backlog] = {}
        for backlog in [item for shard in self._shards for item in await shard.backlogs()]:
            total = merged.setdefault(backlog.function, Backlog(backlog.function, 0, 0))
            total.waiting += backlog.waiting
            total.begun += backlog.begun
            total.oldest_seconds = max(total.oldest_seconds, backlog.oldest_seconds)
        return list(merged.values())

    async def faults(self, limit: int) -> dict[str, str]:
        return {
            id: item for shard in self._shards for id, item in (await shard.faults(limit)).items()
        }

    async def counts(self) -> dict[str, int]:
        total = Counter[str]()
        for shard in self._shards:
            total.update(await shard.counts())
        return dict(total)

    async def version_usage(self) -> tuple[set[str], set[str]]:
        each = [await shard.version_usage() for shard in self._shards]
        return each[0][0], {version for _, used in each for version in used}

    async def _placed_tasks(self) -> AsyncIterator[tuple[float, ExecutionState]]:
        streams = [shard._placed_tasks() for shard in self._shards]
        heads: list[tuple[float, int, ExecutionState]] = []
        moved: Sequence[int] = range(len(streams))
        while True:
            for number in moved:
                if head := await anext(streams[number], None):
                    heapq.heappush(heads, (-head[0], number, head[1]))
            if not heads:
                return
            place, number, execution = heapq.heappop(heads)
            yield -place, execution
            moved = [number]

    def _split(self, ids: Sequence[str]) -> Mapping[Queries, list[str]]:
        split: dict[Queries, list[str]] = {}
        for id in ids:
            split.setdefault(self._shard_of(id), []).append(id)
        return split
