"""The API's routes for what is deployed, and the API's own description."""

from importlib.resources import files

from aiohttp import web

from broker.catalog.registry import Registry
from stele.server.api.request import PAGING, ApiRequest, Routes, takes
from stele.views import records


class CatalogRoutes:
    """Lists the deployed functions, and serves the OpenAPI file."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._description = (files("stele.server.api") / "openapi.yaml").read_bytes()

    def routes(self) -> Routes:
        return {"GET /v1/functions": self._functions, "GET /v1/openapi.yaml": self._describe}

    @takes(*PAGING)
    async def _functions(self, request: ApiRequest) -> web.Response:
        catalog = await self._registry.refresh()
        functions = catalog.functions.values()
        return request.page_by_name(
            records.function(function, function.name in catalog.paused) for function in functions
        )

    async def _describe(self, _: ApiRequest) -> web.Response:
        return web.Response(body=self._description, content_type="application/yaml")
