"""The API's routes for schedules."""

from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Raw, Struct

from broker.catalog.definitions import CronSchedule
from broker.schedules.service import ScheduleService
from stele.server.api.request import PAGING, ApiRequest, Routes, reply, takes

_Text = Annotated[str, Meta(max_length=1000)]


class _Declared(Struct, forbid_unknown_fields=True):
    cron: _Text
    function: _Text
    params: Raw = Raw()
    timezone: _Text = "UTC"
    overlap: Literal["skip", "allow"] = "skip"


class ScheduleRoutes:
    """Lists, adds, removes, pauses and resumes schedules."""

    def __init__(self, schedules: ScheduleService) -> None:
        self._schedules = schedules

    def routes(self) -> Routes:
        return {
            "GET /v1/schedules": self._list,
            "GET /v1/schedules/:name": self._show,
            "PUT /v1/schedules/:name": self._add,
            "DELETE /v1/schedules/:name": self._remove,
            "PUT /v1/schedules/:name/pause": self._pause,
            "PUT /v1/schedules/:name/resume": self._resume,
        }

    @takes(*PAGING)
    async def _list(self, request: ApiRequest) -> web.Response:
        return request.page_by_name(await self._schedules.list())

    async def _show(self, request: ApiRequest) -> web.Response:
        return reply(await self._schedules.show(request.path_params["name"]))

    @takes(body=True)
    async def _add(self, request: ApiRequest) -> web.Response:
        declared = request.json(_Declared)
        await self._schedules.add(
            CronSchedule(
                name=request.path_params["name"],
                function=declared.function,
                cron=declared.cron,
                timezone=declared.timezone,
                params=bytes(declared.params).decode() or None,
                overlap=declared.overlap == "allow",
            )
        )
        return await self._show(request)

    async def _remove(self, request: ApiRequest) -> web.Response:
        await self._schedules.remove(request.path_params["name"])
        return request.reply_ok("removed")

    async def _pause(self, request: ApiRequest) -> web.Response:
        await self._schedules.pause(request.path_params["name"], True)
        return await self._show(request)

    async def _resume(self, request: ApiRequest) -> web.Response:
        await self._schedules.pause(request.path_params["name"], False)
        return await self._show(request)
