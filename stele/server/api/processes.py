"""Orrery's routes for the runs of processes, and for their messages and signals."""

import asyncio
import time
from typing import Annotated, TypeVar

from aiohttp import web
from msgspec import Meta, Raw, Struct

from broker.catalog.registry import Registry
from broker.processes.instances import ProcessMessage, ProcessService, no_match
from journal.journal import Journal
from stele.server.api.request import ApiRequest, DeferredResponse, Routes, reply, takes
from stele.server.http.errors import HttpError
from stele.views.instances import instance
from stele.views.records import View
from stele_core.errors import SteleError
from stele_core.text import quote, suggest

Body = TypeVar("Body", bound=Struct)

ROOTS = "/v1/process-instances", "/v1/process-definitions", "/v1/messages", "/v1/signals"
# Orrery moves a run before it replies, so its clients send the next request at once. Here a worker
# does that, so a new run gets this long to reach its first wait, and a message to find its own.
GRACE_SECONDS = 0.5
MAX_KEYS_CHECKED = 20
_FIRST_PAUSE = 0.002

_Text = Annotated[str, Meta(min_length=1, max_length=20_000)]
_Key = Annotated[str, Meta(max_length=20_000)] | int | None


class _Variables(Struct, kw_only=True):
    variables: Raw = Raw(b"{}")

    def json(self) -> bytes:
        given = bytes(self.variables)
        if given != b"null" and not given.startswith(b"{"):
            raise HttpError(422, "invalid_request", "The body's variables must be an object.")
        return b"{}" if given == b"null" else given


class _Start(_Variables, kw_only=True):
    process_definition_id: _Text
    business_key: _Key = None


class _Message(_Variables, kw_only=True):
    message_name: _Text
    correlation_key: _Key = None
    business_key: _Key = None
    process_instance_id: _Text | None = None


class ProcessRoutes:
    """Starts and shows the runs of processes, and sends them messages and signals."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read = journal.read
        self._service = ProcessService(journal, registry)

    def routes(self) -> Routes:
        return {
            "POST /v1/process-instances": self._start,
            "GET /v1/process-instances/:id": self._show,
            "POST /v1/process-definitions": self._refuse_deploy,
            "POST /v1/messages": self._send_message,
            "POST /v1/signals/:name": self._send_signal,
        }

    @takes(body=True)
    async def _start(self, request: ApiRequest) -> web.Response:
        body = _read_body(request, _Start)
        business_key = _text(body.business_key)
        id = await self._service.start(body.process_definition_id, body.json(), business_key)
        return reply(await self._once_waiting(id), 201)

    async def _show(self, request: ApiRequest) -> web.Response:
        return reply(await instance(self._read, request.path_params["id"]))

    @takes(body=True)
    async def _refuse_deploy(self, request: ApiRequest) -> web.Response:
        message = "The API's token may not deploy. Run `stele deploy FILE.bpmn`."
        raise HttpError(403, "forbidden", message)

    @takes(body=True)
    async def _send_message(self, request: ApiRequest) -> web.Response:
        body = _read_body(request, _Message)
        keys = _text(body.correlation_key), _text(body.business_key)
        message = ProcessMessage(body.message_name, body.json(), *keys, body.process_instance_id)
        deadline = time.monotonic() + GRACE_SECONDS
        pause = _FIRST_PAUSE
        while (id := await self._service.send_message(message)) is None:
            if time.monotonic() + pause > deadline:
                raise no_match(message.name)
            await asyncio.sleep(pause)
            pause *= 2
        state = (await instance(self._read, id))["state"]
        return reply({"process_instance_id": id, "instance_state": state})

    @takes(body=True)
    async def _send_signal(self, request: ApiRequest) -> DeferredResponse:
        variables = _read_body(request, _Variables).json() if request.body else b"{}"
        name = request.path_params["name"]

        async def send() -> web.StreamResponse:  # with no time limit, as it may wake very many
            try:
                woken, started = await self._service.send_signal(name, variables)
            except SteleError as error:
                raise HttpError.from_error(error) from None
            counts = {"woken_count": len(woken), "started_count": len(started)}
            return reply(counts | {"process_instance_ids": woken})

        return send

    async def _once_waiting(self, id: str) -> View:
        deadline = time.monotonic() + GRACE_SECONDS
        pause = _FIRST_PAUSE
        while time.monotonic() + pause < deadline and not await self._read.state(id):
            await asyncio.sleep(pause)
            pause *= 2
        return await instance(self._read, id)


def _text(key: str | int | None) -> str | None:
    return None if key is None else str(key)


def _read_body(request: ApiRequest, shape: type[Body]) -> Body:
    """Decodes a body. The protocol allows unknown keys, so only a likely typo is refused."""
    body = request.json(shape)
    given = request.json(dict[str, Raw])
    absent = [name for name in shape.__struct_fields__ if name not in given]
    unknown = [key for key in given if key not in shape.__struct_fields__]
    for key in unknown[:MAX_KEYS_CHECKED]:
        if hint := suggest(key, absent):
            raise HttpError(422, "invalid_request", f"The body has no field {quote(key)}.{hint}")
    return body
