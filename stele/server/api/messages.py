"""The API's routes that send a workflow a message, and list those that it has not read."""

from functools import partial
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Raw, Struct

from broker.catalog.registry import Registry
from broker.executions.options import read_options
from broker.executions.rejection import Rejection
from broker.executions.requests import MAX_TEXT_LENGTH, Invocation
from broker.executions.service import ExecutionService, find
from journal.journal import Journal
from stele.server.api.request import ApiRequest, Routes, reply, takes
from stele.server.api.stale_catalog import retrying_if_stale
from stele_core.text import moment

MAX_LISTED = 100

_Text = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_LENGTH)]


class _Send(Struct, forbid_unknown_fields=True):
    name: _Text
    value: Raw = Raw(b"{}")
    key: _Text | None = None
    function: _Text | None = None
    params: Raw = Raw()
    tags: Any = None
    priority: Any = None


class MessageRoutes:
    """Sends messages, and reads inboxes."""

    def __init__(
        self, journal: Journal, registry: Registry, execution_service: ExecutionService
    ) -> None:
        self._read = journal.read
        self._registry = registry
        self._execution_service = execution_service

    def routes(self) -> Routes:
        return {
            "POST /v1/executions/:id/messages": self._send,
            "GET /v1/executions/:id/messages": self._list,
        }

    @takes(body=True)
    async def _send(self, request: ApiRequest) -> web.Response:
        body = request.json(_Send)
        options = read_options(body.tags, body.priority)
        if (body.params or options is not None) and body.function is None:
            message = (
                "To start or send, give a function. To only send, give no params, tags or priority."
            )
            raise Rejection("invalid_request", message)
        invocation = Invocation("send", body.function or "", request.path_params["id"])
        invocation.name = body.name
        invocation.value = bytes(body.value)
        invocation.key = body.key or request.http.headers.get("Idempotency-Key")
        invocation.options = options
        invocation.params = bytes(body.params) or None
        send = partial(self._execution_service.send_checked, invocation)
        verdict = await retrying_if_stale(self._registry, send)
        return request.reply_ok(verdict, 201 if verdict == "started" else 200)

    @takes("after")
    async def _list(self, request: ApiRequest) -> web.Response:
        after = request.query_number("after", 0)
        execution = await find(self._read, request.path_params["id"])
        messages = await self._read.unread(execution.id, after, MAX_LISTED)
        return reply(
            [
                {"number": message.number, "name": message.name, "value": message.value}
                | {"at": moment(message.at), "key": message.key}
                for message in messages
            ]
        )
