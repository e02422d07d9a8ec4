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
    bars: list[tuple[int, int]]  # when each begins, and its count

    @classmethod
    def of(cls, minutes: list[tuple[int, int]], each: int) -> "Chart":
        groups = (minutes[at : at + each] for at in range(0, len(minutes), each))
        return cls([(group[0][0], sum(count for _, count in group)) for group in groups])

    @property
    def total(self) -> int:
        return sum(count for _, count in self.bars)

    @property
    def top(self) -> int:
        """The least round number that no bar passes, and whose half is whole."""
        most = max(count for _, count in self.bars)
        tops: list[int] = [step * 10**power for power in range(18) for step in (2, 4, 6, 10)]
        return next(top for top in tops if top >= most)


class OverviewPage:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry = journal, registry

    def routes(self) -> Routes:
        return {"GET /?period": self._show}

    async def _show(self, call: ApiRequest) -> web.Response:
        if (period := call.text("period") or "1h") not in PERIODS:
            raise bad_query("period", period, f"one of {', '.join(PERIODS)}")
        journal, read, (length, each) = self._journal, self._journal.read, PERIODS[period]
        now, catalog = await read.time(), await self._registry.refresh()
        minutes = await journal.statistics.minutes(now, length)
        backlogs, workers = await read.backlogs(), await read.workers()
        return page(
            call.request,
            "overview",
            now=now,
            period=period,
            periods=PERIODS,
            each=each,
            throughput=Chart.of([(it.at, it.ok + it.failed) for it in minutes], each),
            failures=Chart.of([(it.at, it.failed) for it in minutes], each),
            counts=await read.counts(),
            unfinished=await journal.listing.count(Filter(outcomes=(OPEN,))),
            backlogs=sorted(backlogs, key=lambda it: -it.oldest_seconds),
            workers=sorted(workers, key=lambda it: (it.host, it.pid)),
            unrunnable=blocked_reasons.unrunnable(catalog.functions.values(), backlogs, workers),
            catalog=catalog,
            promise=await journal.promise(),
        )
