"""The page of schedules."""

from aiohttp import web

from broker.catalog.registry import Registry
from broker.schedules.service import ScheduleService, view
from journal.journal import Journal
from journal.read.queries import ScheduleProgress
from stele.server.api.request import USUAL_PAGE, ApiRequest, Routes
from stele.server.ui.rendering import page, redirect
from stele.server.ui.stale_forms import catalog_mark, require_seen


class SchedulePages:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read, self._registry = journal.read, registry
        self._schedules = ScheduleService(journal, registry)

    def routes(self) -> Routes:
        return {
            "GET /schedules?from&done": self._list,
            "POST /pause-schedule?name&paused&from&seen": self._pause,
        }

    async def _list(self, call: ApiRequest) -> web.Response:
        catalog = await self._registry.refresh()
        start, schedules = call.number("from", 0), catalog.schedules
        names, progress = sorted(schedules)[start : start + USUAL_PAGE], await self._read.progress()
        return page(
            call.request,
            "schedules",
            # Only this page's, as working out the coming ticks is slow.
            schedules=[
                view(schedules[name], progress.get(name, ScheduleProgress())) for name in names
            ],
            catalog=catalog,
            view={"from": start},
            count=len(schedules),
            page_size=USUAL_PAGE,
        )

    async def _pause(self, call: ApiRequest) -> web.Response:
        place = {"from": call.number("from", 0)}
        require_seen(
            call, catalog_mark(await self._registry.refresh()), "What is deployed or paused"
        )
        await self._schedules.pause(call.text("name"), paused := call.flag("paused"))
        return redirect("schedules", **place, done="paused" if paused else "resumed")
