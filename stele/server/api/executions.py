"""The API's routes that start an execution, wait for it or change it."""

import re
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from msgspec import Meta, Raw, Struct

from broker.catalog.catalog import Catalog
from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection
from broker.executions.requests import MAX_TEXT_LENGTH, Invocation
from broker.executions.retry import RetryService
from broker.executions.service import ExecutionService, Refusal
from broker.executions.times import compact_date, parse_time
from broker.types import offloading
from journal.journal import Journal
from journal.model.transitions import Requester
from stele.server.api.request import JSON, ApiRequest, Routes, Wait, reply, takes
from stele.server.http.errors import HttpError
from stele.server.outcome_waiter import OutcomeWaiter
from stele.views import steps
from stele_core import ids
from stele_core.durations import LATEST, UNITS
from stele_core.text import moment, quote

_DELAYED = re.compile(r"([^/]+)-obelisk-schedule(/.+)-schedule")
_Count = Annotated[int, Meta(ge=0)]


class _Submit(Struct, forbid_unknown_fields=True):
    ffqn: Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
    params: Raw = Raw()
    paused: bool = False
    at: str | int | float | None = None


class _Instant(Struct, forbid_unknown_fields=True):
    seconds: _Count
    nanoseconds: Annotated[int, Meta(ge=0, lt=10**9)] = 0


class _When(Struct, forbid_unknown_fields=True, rename={"after": "in"}):
    after: dict[str, _Count] | None = None
    at: _Instant | None = None


class ExecutionRoutes:
    def __init__(
        self,
        journal: Journal,
        registry: Registry,
        execution_service: ExecutionService,
        endings: OutcomeWaiter,
    ) -> None:
        self._journal, self._registry = journal, registry
        self._execution_service, self._outcome_waiter = execution_service, endings
        self._retry_service = RetryService(journal, registry)

    def routes(self) -> Routes:
        return {
            "GET /v1/execution-id": self._new_id,
            "POST /v1/executions": self._submit,
            "PUT /v1/executions/:id": self._submit,
            "GET /v1/executions/:id": self._outcome,
            "PUT /v1/executions/:id/stub": self._stub,
            "PUT /v1/executions/:id/cancel": self._cancel,
            "PUT /v1/executions/:id/retry": self._retry,
            "PUT /v1/executions/:id/pause": self._pause,
            "PUT /v1/executions/:id/unpause": self._unpause,
            "PUT /v1/delays/:id/cancel": self._cancel_delay,
        }

    async def _new_id(self, call: ApiRequest) -> web.Response:
        if JSON in call.request.headers.get("Accept", ""):
            return call.say(ids.generate())
        return web.Response(text=ids.generate())

    @takes("follow", body=True)
    async def _submit(self, call: ApiRequest) -> web.Response | Wait:
        asked, following = call.read(_Submit), call.flag("follow")
        request = Invocation(function=asked.ffqn, id=call.named.get("id"))
        request.params = bytes(asked.params) or None
        if asked.at is not None:
            request.at = parse_time(str(asked.at), self._journal.now())
        if delayed := _DELAYED.fullmatch(asked.ffqn):
            if asked.at is not None:
                message = "A -schedule function takes its time as its first param. Leave out `at`."
                raise Rejection("invalid_request", message)
            request.function = delayed[1] + delayed[2]
            request.at, request.params = await offloading.check(
                len(asked.params), _take_time, asked.params, self._journal.now()
            )
        id, is_new = await self._start(request, asked.paused)
        status = 201 if is_new else 200
        return self._follow(call, id, status) if following else call.say(id, status)

    async def _start(self, request: Invocation, paused: bool) -> tuple[str, bool]:
        while True:
            revision = self._registry.catalog.revision
            try:
                return await self._execution_service.start(request, Requester(), paused)
            except Rejection as rejection:
                # It may have been judged by a catalog that a deploy has just replaced.
                if (catalog := await self._registry.refresh()).revision != revision:
                    continue
                if rejection.code == "invalid_request" and _is_stub(catalog, request.function):
                    raise HttpError.because(rejection, 404) from None
                raise

    @takes("follow")
    async def _outcome(self, call: ApiRequest) -> web.Response | Wait:
        id, following, read = call.named["id"], call.flag("follow"), self._journal.read
        found = await steps.outcome(read, id)
        if isinstance(found, bytes):
            return reply(Raw(found))
        if following:
            return self._follow(call, id, 200)
        message = (
            f"{quote(id, 400)} has not finished: it is {found.phase}. Add ?follow=true to wait."
        )
        raise HttpError(425, "unfinished", message)

    def _follow(self, call: ApiRequest, id: str, status: int) -> Wait:
        call = call._replace(body=b"")

        async def wait() -> web.StreamResponse:
            response = await call.begin(status)
            await response.write(await self._outcome_waiter.outcome(id))
            return response

        return wait

    @takes("join_set", "key", body=True)
    async def _stub(self, call: ApiRequest) -> web.Response:
        answer, join_set = bytes(call.read(Raw)), call.text("join_set") or None
        id, key = call.named["id"], call.text("key") or None
        try:
            return call.say(
                await self._execution_service.stub(id, answer, join_set, Requester(), key)
            )
        except Rejection as rejection:
            if isinstance(rejection, Refusal) and rejection.verdict == "not_a_stub":
                raise HttpError.because(rejection, 404) from None
            if rejection.code == "invalid_params":
                raise HttpError.because(rejection, 422) from None
            raise

    @takes("force")
    async def _cancel(self, call: ApiRequest) -> web.Response:
        id = call.named["id"]
        try:
            verdict = await self._execution_service.cancel(id, Requester(), call.flag("force"))
        except Refusal as refused:
            status = 422 if refused.verdict == "not_cancellable" else None
            raise HttpError.because(refused, status) from None
        if verdict == "cancelling":
            raise Rejection("conflict", f"{quote(id, 400)} was already cancelled.")
        return call.say("cancelled")

    @takes("from_start", "follow")
    async def _retry(self, call: ApiRequest) -> web.Response | Wait:
        from_start, following = call.flag("from_start"), call.flag("follow")
        id = await self._retry_service.retry(call.named["id"], from_start=from_start)
        return self._follow(call, id, 200) if following else call.say(id)

    async def _cancel_delay(self, call: ApiRequest) -> web.Response:
        if ids.find_delay(id := call.named["id"]) is None:
            message = f"{quote(id, 400)} is not a delay's id. A workflow's events show those."
            raise Rejection("unknown_execution", message)
        return await self._cancel(call)

    async def _pause(self, call: ApiRequest) -> web.Response:
        await self._execution_service.pause(call.named["id"], True)
        return call.say("paused")

    async def _unpause(self, call: ApiRequest) -> web.Response:
        await self._execution_service.pause(call.named["id"], False)
        return call.say("unpaused")


def _is_stub(catalog: Catalog, name: str) -> bool:
    try:
        return catalog.find(name).kind == "stub"
    except Rejection:
        return False


def _take_time(params: Raw, now: int) -> tuple[int | None, bytes]:
    """The start time that a -schedule function has as its first param, and the other params."""
    try:
        first, *others = msgspec.json.decode(params, type=list[Raw])
        when: Any = msgspec.json.decode(first, type=Literal["now"] | _When)
        if when == "now":
            due = None
        elif when.after is None and when.at is not None:
            due = _from_instant(when.at)
        elif when.at is None and when.after:
            [(unit, count)] = when.after.items()
            due = now + count * UNITS[unit]
        else:
            raise ValueError
    except (msgspec.DecodeError, ValueError, KeyError):
        raise Rejection(
            "invalid_params",
            'The params of a -schedule function are an array that starts with "now", '
            '{"in": {"seconds": 60}} or {"at": {"seconds": …, "nanoseconds": …}}.',
        ) from None
    if due is not None and due > LATEST:
        raise Rejection("invalid_params", "The start is past the year 9999. Give an earlier one.")
    return due, msgspec.json.encode(others)


def _from_instant(instant: _Instant) -> int:
    seconds = instant.seconds
    meant = compact_date(str(seconds))
    if meant is None and seconds <= LATEST < seconds * 1000:
        meant = seconds  # it was given in milliseconds
    if meant is not None:
        raise Rejection(
            "invalid_params",
            f"The start's seconds, {seconds}, do not look like epoch seconds. "
            f"If you mean {moment(meant)}, write {meant // 1000}.",
        )
    return seconds * 1000 + round(instant.nanoseconds / 10**6)
