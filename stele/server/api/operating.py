"""The API's routes for those who run the fleet: pausing functions, metrics and health."""

from functools import partial

from aiohttp import web

from broker.catalog.pausing import pause_functions
from broker.catalog.registry import Registry
from broker.executions import filters
from journal.journal import Journal
from stele.server.api.request import ApiRequest, Routes, reply
from workers.monitoring.metrics import Monitor


class OperatingRoutes:
    """Pauses and resumes functions, and serves metrics and health checks."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry
        self._monitor = Monitor(journal, registry)

    def routes(self) -> Routes:
        return {
            "PUT /v1/functions/:glob/pause": partial(self._set_paused, True),
            "PUT /v1/functions/:glob/resume": partial(self._set_paused, False),
            "GET /metrics": lambda _: self._monitor.metrics(),
            "GET /healthz": lambda _: self._monitor.health(),
        }

    async def _set_paused(self, paused: bool, request: ApiRequest) -> web.Response:
        glob = filters.glob(request.path_params["glob"])
        return reply({"ok": await pause_functions(self._journal, self._registry, glob, paused)})
