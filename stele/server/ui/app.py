"""The web UI's entry point."""

from importlib.resources import files
from typing import NamedTuple

from aiohttp import web

from broker.catalog.registry import Registry
from journal.journal import Journal
from journal.redis.server import with_timeout
from stele.server.api.app import Api
from stele.server.api.request import MAY_BE_REPEATED, ApiRequest, Handler, Routes
from stele.server.http.access import ApiAccess
from stele.server.http.errors import HttpError
from stele.server.http.routing import Router
from stele.server.ui import sessions
from stele.server.ui.execution import ExecutionPages
from stele.server.ui.execution_actions import ExecutionActions
from stele.server.ui.failures import FailuresPage
from stele.server.ui.functions import FunctionPages
from stele.server.ui.listing import ListingPages
from stele.server.ui.overview import OverviewPage
from stele.server.ui.realms import RealmPages
from stele.server.ui.rejected import RejectedPages
from stele.server.ui.rendering import HEADERS, NAMESPACE, NOTICE_KEY, SIGNED_IN, page
from stele.server.ui.schedules import SchedulePages
from stele.server.ui.waiting import WaitingPage
from stele_core.text import quote, suggest

_STATIC = {
    "/diagram.css": "text/css",
    "/guard.js": "text/javascript",
    "/stele.css": "text/css",
    "/stele.js": "text/javascript",
    "/stele.svg": "image/svg+xml",
}


class _Target(NamedTuple):
    handler: Handler
    keys: list[str]  # that its query may have


class WebUi:
    """Serves the pages on the API port, and passes every other request on to the API."""

    def __init__(self, api: Api, access: ApiAccess, journal: Journal, registry: Registry) -> None:
        self._api = api
        self._namespace = journal.first.server.address.namespace
        self._sessions = sessions.Sessions(access)
        waiting_page = WaitingPage(journal, registry)
        self._router = _router(
            {
                **{f"GET {path}": _static for path in _STATIC},
                **self._sessions.routes(),
                **OverviewPage(journal, registry, waiting_page).routes(),
                **FailuresPage(journal).routes(),
                **waiting_page.routes(),
                **ListingPages(journal, registry).routes(),
                **ExecutionPages(journal, registry).routes(),
                **ExecutionActions(journal, registry).routes(),
                **FunctionPages(journal, registry).routes(),
                **SchedulePages(journal, registry).routes(),
                **RealmPages(journal, registry).routes(),
                **RejectedPages(journal).routes(),
            }
        )

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if not self._is_ours(request):
            return await self._api.answer(request)
        if (found := self._router.find(request.method, request.rel_url.raw_path)) is None:
            methods = ", ".join(self._router.methods(request.rel_url.raw_path))
            message = f"This address takes only {methods}. Start from the overview."
            raise HttpError(405, "method_not_allowed", message, {"Allow": methods})
        handler, keys = found[0]
        if handler is _static:  # the sign-in page needs these too
            return await _static(ApiRequest(request, {}, b""))
        self._sessions.admit(request)
        request[SIGNED_IN] = self._sessions.is_signed_in(request)
        request[NAMESPACE] = self._namespace or ""
        _check_query(request, keys)
        async with self._api.bodies.hold(request) as body, with_timeout():
            answer = await handler(ApiRequest(request, {}, body))
        return answer if isinstance(answer, web.StreamResponse) else await answer()

    def refuse(self, request: web.BaseRequest, refused: HttpError) -> web.Response:
        if not self._is_ours(request):
            return self._api.refuse(request, refused)
        if refused.status != 401:
            return page(request, "error", refused.status, refused=refused)
        # A link from another site arrives without the cookie, though the browser may have one.
        linked = request.headers.get("Sec-Fetch-Site") == "cross-site"
        wanted = sessions.next_page(request)
        return page(request, "sign-in", 401, refused=refused, wanted=wanted, linked=linked)

    def _is_ours(self, request: web.BaseRequest) -> bool:
        return bool(self._router.methods(request.rel_url.raw_path))


def _router(routes: Routes) -> Router[_Target]:
    """Build the router. A route lists its query keys, as in "GET /execution?id&show"."""
    targets = {}
    for route, handler in routes.items():
        address, _, keys = route.partition("?")
        targets[address] = _Target(handler, keys.split("&") if keys else [])
    return Router.of(targets)


def _check_query(request: web.BaseRequest, keys: list[str]) -> None:
    """Refuse unknown and repeated keys, which would look like filters that had been applied."""
    for key in request.query:
        if key not in keys and key != NOTICE_KEY:
            known = f" Its keys are {', '.join(keys)}." if keys else " Leave the query out."
            problem = f"This page has no query key {quote(key)}.{suggest(key, keys) or known}"
            raise HttpError(400, "invalid_request", problem)
        if len(request.query.getall(key)) > 1 and key not in MAY_BE_REPEATED:
            raise HttpError(400, "invalid_request", f"The query has {key} twice. Give it once.")


async def _static(request: ApiRequest) -> web.Response:
    path = request.http.path
    body = (files("stele.server.ui") / f"static{path}").read_bytes()
    return web.Response(body=body, content_type=_STATIC[path], charset="utf-8", headers=HEADERS)
