"""The page of schedules."""

from aiohttp import web

from broker.catalog import Registry
from broker.schedules import Schedules, view
from journal.journal import Journal
from journal.queries import Progress
from stele.http.calls import USUAL_PAGE, Call, Routes
from stele.web.rendering import page, redirect


class SchedulePages:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read, self._registry = journal.read, registry
        self._schedules = Schedules(journal, registry)

    def routes(self) -> Routes:
        return {"GET /schedules": self._list, "POST /pause-schedule": self._pause}

    async def _list(self, call: Call) -> web.Response:
        start, schedules = call.number("from", 0), (await self._registry.refresh()).schedules
        names, progress = sorted(schedules)[start : start + USUAL_PAGE], await self._read.progress()
        return page(
            call.request,
            "schedules",
            # Only this page's, as working out the coming ticks is slow.
            schedules=[view(schedules[name], progress.get(name, Progress())) for name in names],
            view={"from": start},
            count=len(schedules),
            page_size=USUAL_PAGE,
        )

    async def _pause(self, call: Call) -> web.Response:
        place = {"from": call.number("from", 0)}
        await self._schedules.pause(call.text("name"), paused := call.flag("paused"))
        return redirect("schedules", **place, done="paused" if paused else "resumed")
