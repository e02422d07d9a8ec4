"""The API's routes for an execution's state, and for its stream as server-sent events."""

import asyncio
import re

import msgspec
from aiohttp import web

from broker.executions.service import find
from broker.executions.streams import StreamService, parse_lifetime
from journal.journal import Journal
from stele.server.api.request import ApiRequest, DeferredResponse, Routes, reply, takes
from stele_core.streams import Page, Position, StreamItem, deleted

HEARTBEAT_SECONDS = 20.0  # so that a proxy does not close an idle stream
CROSS_ORIGIN = {"Access-Control-Allow-Origin": "*"}

_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store, no-transform",
    "X-Accel-Buffering": "no",
    "X-Content-Type-Options": "nosniff",
}
_STREAM_PATH = re.compile(r"/v1/executions/[^/]+/stream")


def is_signed(request: web.BaseRequest) -> bool:
    """Whether a request follows a signed link, which its handler checks in place of the token."""
    return (
        request.method in ("GET", "OPTIONS")
        and _STREAM_PATH.fullmatch(request.rel_url.raw_path) is not None
        and "signature" in request.query
    )


def preflight() -> web.Response:
    """Lets a page on another origin say where to resume."""
    allowed = {"Access-Control-Allow-Headers": "Last-Event-ID, Cache-Control"}
    return web.Response(status=204, headers=CROSS_ORIGIN | allowed)


class StreamRoutes:
    """Serves what executions publish."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._streams = StreamService(journal)
        self._limits: set[asyncio.Timeout] = set()  # one for each open response
        self._is_closing = False

    def routes(self) -> Routes:
        return {
            "GET /v1/executions/:id/state": self._state,
            "GET /v1/executions/:id/stream": self._stream,
            "POST /v1/executions/:id/stream-link": self._link,
        }

    def close(self) -> None:
        """Ends the open responses, so that their readers resume on another server."""
        self._is_closing = True
        for limit in self._limits:
            if not limit.expired():
                limit.reschedule(0)

    async def send_with_head(
        self, request: web.BaseRequest, head: web.StreamResponse, id: str, after: str | None
    ) -> web.StreamResponse:
        """Sends an execution's stream under the status and the headers that a webhook gave."""
        position = await self._streams.locate(id, after)
        if position.outcome_kind and request.method == "GET":  # as in `_stream`
            return web.Response(status=204, headers=head.headers)
        response = web.StreamResponse(status=head.status, headers=head.headers)
        await response.prepare(request)
        if position.outcome_kind:
            await response.write(_events([], position))
        else:
            await self._send_for(0 if self._is_closing else None, response, position)
        return response

    async def _state(self, request: ApiRequest) -> web.Response:
        found = await find(self._journal.read, request.path_params["id"])
        return reply({"ok": msgspec.Raw(await self._journal.read.state(found.id) or b"null")})

    @takes("expires_ms")
    async def _link(self, request: ApiRequest) -> web.Response:
        lifetime_ms = parse_lifetime(request.query_text("expires_ms") or "3600000")
        return request.reply_ok(await self._streams.sign(request.path_params["id"], lifetime_ms))

    @takes("after", "signature")
    async def _stream(self, request: ApiRequest) -> web.Response | DeferredResponse:
        id = request.path_params["id"]
        grant = None
        if "signature" in request.http.query:
            grant = await self._streams.verify(id, request.query_text("signature"))
        # A browser resumes with the same address, so the header is newer than the query.
        resumed = request.http.headers.get("Last-Event-ID", "").encode(errors="replace").decode()
        position = await self._streams.locate(id, resumed or request.query_text("after") or None)
        if grant and grant.epoch != position.epoch:
            raise deleted(id)
        headers = CROSS_ORIGIN if grant else {}
        if position.outcome_kind:  # this status is what stops a browser from reconnecting
            return web.Response(status=204, headers=headers | {"Cache-Control": "no-store"})

        async def send() -> web.StreamResponse:
            response = web.StreamResponse(headers=_HEADERS | headers)
            await response.prepare(request.http)
            seconds = (grant.expires - self._journal.of(id).now()) / 1000 if grant else None
            await self._send_for(0 if self._is_closing else seconds, response, position)
            return response

        return send

    async def _send_for(
        self, seconds: float | None, response: web.StreamResponse, position: Position
    ) -> None:
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                self._limits.add(limit)
                await response.write(b":\n\n")  # some clients and proxies wait for a first byte
                while not position.outcome_kind:
                    items, position = await self._next_page(response, position)
                    await response.write(_events(items, position))
        except TimeoutError:
            if not self._is_closing:
                await response.write(b"event: expired\ndata: {}\n\n")
        finally:
            self._limits.discard(limit)

    async def _next_page(self, response: web.StreamResponse, position: Position) -> Page:
        page = asyncio.create_task(self._journal.of(position.id).streams.wait(position))
        try:
            while not (await asyncio.wait([page], timeout=HEARTBEAT_SECONDS))[0]:
                await response.write(b":\n\n")
            return page.result()
        finally:
            page.cancel()


def _events(items: list[StreamItem], position: Position) -> bytes:
    events = []
    for item in items:
        if item.missed:
            events.append(b'event: missed\ndata: {"count":%d}\n\n' % item.missed)
        events.append(b"id: %s\ndata: %s\n\n" % (item.cursor.encode(), _one_line(item)))
    if position.outcome_kind:
        data = _one_line({"outcome_kind": position.outcome_kind})
        events.append(b"event: end\nid: %s\ndata: %s\n\n" % (str(position.cursor).encode(), data))
    return b"".join(events)


def _one_line(value: object) -> bytes:
    """JSON has line breaks only as white space. Without them, no value can forge an event."""
    return msgspec.json.encode(value).translate(None, b"\r\n")
