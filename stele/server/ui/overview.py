"""The first page: how the whole engine is doing."""

from typing import NamedTuple

from aiohttp import web

from broker.catalog.registry import Registry
from journal.journal import Journal
from journal.read.listing import OPEN, Filter
from stele.server.api.request import ApiRequest, Routes, bad_query
from stele.server.ui.rendering import page
from stele.views import blocked_reasons

PERIODS = {"1h": (60, 1), "6h": (360, 5), "24h": (1440, 20)}  # in minutes: all of it, and one bar


class Chart(NamedTuple):
    """A bar chart of counts over time."""

    bars: list[tuple[int, int]]  # when each begins, and its count

    @classmethod
    def of(cls, minutes: list[tuple[int, int]], bar_minutes: int) -> "Chart":
        groups = (minutes[at : at + bar_minutes] for at in range(0, len(minutes), bar_minutes))
        return cls([(group[0][0], sum(count for _, count in group)) for group in groups])

    @property
    def total(self) -> int:
        return sum(count for _, count in self.bars)

    @property
    def top(self) -> int:
        """The top of the axis: the least even, round number that no bar exceeds."""
        highest = max(count for _, count in self.bars)
        tops: list[int] = [step * 10**power for power in range(18) for step in (2, 4, 6, 10)]
        return next(top for top in tops if top >= highest)


class OverviewPage:
    """Shows throughput, failures, backlogs and workers."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry

    def routes(self) -> Routes:
        return {"GET /?period": self._show}

    async def _show(self, request: ApiRequest) -> web.Response:
        if (period := request.query_text("period") or "1h") not in PERIODS:
            raise bad_query("period", period, f"one of {', '.join(PERIODS)}")
        journal = self._journal
        read = self._journal.read
        (length, bar_minutes) = PERIODS[period]
        now = await read.time()
        catalog = await self._registry.refresh()
        minutes = await journal.statistics.minutes(now, length)
        backlogs = await read.backlogs()
        workers = await read.workers()
        return page(
            request.http,
            "overview",
            now=now,
            period=period,
            periods=PERIODS,
            bar_minutes=bar_minutes,
            throughput=Chart.of(
                [(minute.at, minute.ok + minute.failed) for minute in minutes], bar_minutes
            ),
            failures=Chart.of([(minute.at, minute.failed) for minute in minutes], bar_minutes),
            counts=await read.counts(),
            unfinished=await journal.listing.count(Filter(outcomes=(OPEN,))),
            backlogs=sorted(backlogs, key=lambda backlog: -backlog.oldest_seconds),
            workers=sorted(workers, key=lambda worker: (worker.host, worker.pid)),
            unrunnable=blocked_reasons.unrunnable(
                catalog.functions.values(), backlogs, workers, catalog
            ),
            catalog=catalog,
            promise=await journal.promise(),
        )
