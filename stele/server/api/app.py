"""The REST API's entry point."""

from urllib.parse import unquote

from aiohttp import web

from broker.catalog.registry import Registry
from journal.redis.server import with_timeout
from stele.server.api import external_tasks, processes, streams
from stele.server.api.request import (
    ApiRequest,
    DeferredResponse,
    Routes,
    inputs_of,
    reply,
    wants_text,
)
from stele.server.http.access import ApiAccess, without_token
from stele.server.http.bodies import Bodies
from stele.server.http.errors import HttpError
from stele.server.http.routing import Router
from stele_core.text import quote

ENVELOPE = 64 << 10
_ORRERY_ROOTS = external_tasks.ROOT, *processes.ROOTS  # whose errors have Orrery's shape


class Api:
    """Authorises a request, routes it to its handler, and formats errors."""

    def __init__(self, access: ApiAccess, registry: Registry, routes: Routes) -> None:
        self._access = access
        self.bodies = Bodies(registry, ENVELOPE)
        self._router = Router.of(routes)

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        answer = await self._begin(request)
        return answer if isinstance(answer, web.StreamResponse) else await answer()

    def refuse(self, request: web.BaseRequest, refused: HttpError) -> web.Response:
        response = self._error_response(request, refused)
        if streams.is_signed(request):
            response.headers.update(streams.CROSS_ORIGIN)
        return response

    def _error_response(self, request: web.BaseRequest, refused: HttpError) -> web.Response:
        error = {"code": refused.code, "message": refused.message}
        if without_token(request.rel_url.raw_path).startswith(_ORRERY_ROOTS):
            return reply(error | {"code": refused.code.upper()}, refused.status)
        if wants_text(request):
            return web.Response(text=refused.message, status=refused.status)
        return reply({"rejected": error, "err": refused.message}, refused.status)

    async def _begin(self, http: web.BaseRequest) -> web.StreamResponse | DeferredResponse:
        if not streams.is_signed(http):
            self._access.admit(http.rel_url.raw_path, http.headers)
        elif http.method == "OPTIONS":
            return streams.preflight()
        elif http.body_exists:  # which anyone could send, to fill memory
            raise HttpError(400, "invalid_request", "This route takes no body. Leave it out.")
        path = without_token(http.rel_url.raw_path).encode(errors="replace").decode()
        if (found := self._router.find(http.method, path)) is None:
            raise self._no_route(path)
        handler, named = found
        async with self.bodies.hold(http) as body, with_timeout():
            request = ApiRequest(http, {k: unquote(v) for k, v in named.items()}, body)
            request.check_inputs(inputs_of(handler))
            return await handler(request)

    def _no_route(self, path: str) -> HttpError:
        if methods := ", ".join(self._router.methods(path)):
            message = f"{quote(path)} takes only {methods}."
            return HttpError(405, "method_not_allowed", message, {"Allow": methods})
        # The path is not repeated, as a misplaced token may be in it.
        return HttpError(
            404, "not_found", "There is no such route. GET /v1/openapi.yaml lists them."
        )
