"""The page of schedules."""

from aiohttp import web

from broker.catalog.registry import Registry
from broker.schedules.service import ScheduleService, view
from journal.journal import Journal
from journal.read.queries import ScheduleProgress
from stele.server.api.request import DEFAULT_PAGE_LENGTH, ApiRequest, Routes
from stele.server.ui.rendering import page, redirect
from stele.server.ui.stale_forms import catalog_mark, require_seen


class SchedulePages:
    """Lists schedules, and handles the form that pauses or resumes one."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read = journal.read
        self._registry = registry
        self._schedules = ScheduleService(journal, registry)

    def routes(self) -> Routes:
        return {
            "GET /schedules?from&done": self._list,
            "POST /pause-schedule?name&paused&from&seen": self._pause,
        }

    async def _list(self, request: ApiRequest) -> web.Response:
        catalog = await self._registry.refresh()
        start = request.query_number("from", 0)
        schedules = catalog.schedules
        names = sorted(schedules)[start : start + DEFAULT_PAGE_LENGTH]
        progress = await self._read.progress()
        return page(
            request.http,
            "schedules",
            # Only this page's, as working out the coming ticks is slow.
            schedules=[
                view(schedules[name], progress.get(name, ScheduleProgress())) for name in names
            ],
            catalog=catalog,
            view={"from": start},
            count=len(schedules),
            page_size=DEFAULT_PAGE_LENGTH,
        )

    async def _pause(self, request: ApiRequest) -> web.Response:
        place = {"from": request.query_number("from", 0)}
        require_seen(
            request, catalog_mark(await self._registry.refresh()), "What is deployed or paused"
        )
        paused = request.query_flag("paused")
        await self._schedules.pause(request.query_text("name"), paused)
        return redirect("schedules", **place, done="paused" if paused else "resumed")
