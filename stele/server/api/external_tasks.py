"""The external-task protocol, as Orrery's clients speak it."""

from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Raw, Struct

from broker.catalog.definitions import PROCESS, TOPIC, Function
from broker.catalog.registry import Registry
from broker.executions import external_tasks
from broker.executions.external_tasks import ExternalTasks
from broker.executions.rejection import Rejection
from broker.processes.labels import element_of
from broker.types import offloading
from broker.types.names import camel
from journal.journal import Journal
from journal.model.events import Created
from journal.model.execution import ExecutionState
from journal.model.transitions import LockedTask
from stele.server.api.long_polls import LongPoll, LongPolls
from stele.server.api.request import ApiRequest, DeferredResponse, Routes, bad_query, reply, takes
from stele.server.http.errors import HttpError
from stele.server.http.throttled_log import ThrottledLog
from stele.views import records
from stele_core import ids
from stele_core.durations import MAX_DURATION
from stele_core.text import moment, quote, suggest

Body = TypeVar("Body", bound=Struct)

ROOT = "/v1/external-tasks"
STATES = "CREATED", "CLAIMED", "COMPLETED", "FAILED", "CANCELLED"
MAX_LISTED = 200
MAX_KEYS_CHECKED = 20
MAX_POLL_SIZE = 64 << 10
LISTED_AT_ONCE = 10  # each may carry a value of the largest size

_Count = Annotated[int, Meta(ge=0)]
_Duration = Annotated[int, Meta(ge=0, le=MAX_DURATION)]
_Name = Annotated[str, Meta(max_length=1000)]
# The TypeScript SDK declares these in camelCase, and passes the reply on as it is.
_CAMEL = {
    key: camel(key.replace("_", "-"))
    for key in (
        *("process_instance_id", "process_definition_id", "element_id", "worker_id"),
        *("locked_until", "retry_count", "max_retries", "created_at"),
    )
}


class _Subscription(Struct):
    topic: _Name
    process_definition_ids: Annotated[list[_Name], Meta(max_length=1000)] = []


class _Fetch(Struct):
    worker_id: _Name
    subscriptions: Annotated[list[_Subscription], Meta(max_length=1000)]
    max_tasks: _Count = 1
    lock_duration_ms: _Duration = 30_000
    request_timeout_ms: _Duration = 20_000


class _Report(Struct, kw_only=True):
    worker_id: _Name
    lock_token: _Name | None = None


class _Complete(_Report, kw_only=True):
    variables: Raw = Raw(b"{}")  # as it was sent, since a dict would hide a repeated key


class _Failure(_Report, kw_only=True):
    error_message: str
    retries: int = 0
    retry_timeout_ms: _Duration = 0
    error: Raw = Raw()
    permanent: bool = False
    stack: str = ""


class _Extend(_Report, kw_only=True):
    new_duration_ms: _Duration


class _Check(Struct):
    worker_id: _Name
    ids: Annotated[list[str], Meta(max_length=1000)]


class TaskRoutes:
    """Lets external workers fetch and lock tasks, and report on them."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read = journal.read
        self._registry = registry
        self._external = ExternalTasks(journal, registry)
        self.polls = LongPolls(journal, self._external)
        self._log = ThrottledLog()

    def routes(self) -> Routes:
        return {
            f"GET {ROOT}": self._list,
            f"POST {ROOT}/fetch-and-lock": self._fetch,
            f"POST {ROOT}/check-locks": self._check_locks,
            f"POST {ROOT}/:id/complete": self._complete,
            f"POST {ROOT}/:id/failure": self._fail,
            f"POST {ROOT}/:id/extend-lock": self._extend,
        }

    @takes(body=True)
    async def _fetch(self, request: ApiRequest) -> DeferredResponse:
        body = self._read_body(request, _Fetch)
        http = request.http
        if len(request.body) > MAX_POLL_SIZE:  # its subscriptions go to Redis with every fetch
            raise Rejection("too_large", "A poll is at most 64 KiB. Split its subscriptions.")
        wanted = _merge(body.subscriptions)
        poll = LongPoll(body.worker_id, wanted, body.max_tasks, body.lock_duration_ms)
        seconds = body.request_timeout_ms / 1000

        async def wait() -> web.StreamResponse:
            tasks = await self.polls.wait(poll, seconds)
            try:
                response = reply([await self._show(task) for task in tasks])
                await response.prepare(http)
                await response.write_eof()
            except BaseException:
                self.polls.release(tasks)
                raise
            return response

        return wait

    @takes(body=True)
    async def _complete(self, request: ApiRequest) -> web.Response:
        report = self._read_body(request, _Complete)
        submitted = bytes(report.variables)
        if not submitted.startswith(b"{"):
            raise HttpError(422, "invalid_request", "The body's variables must be an object.")
        task = await self._hold(request, report)
        await self._external.complete(task, submitted)
        return reply(await self._show(task) | {"variables": Raw(submitted)})

    @takes(body=True)
    async def _fail(self, request: ApiRequest) -> web.Response:
        # A message may have been cut anywhere, even inside a character.
        report = self._read_body(
            await offloading.check(len(request.body), request.well_formed), _Failure
        )
        if report.permanent and report.retries > 0:
            message = "A permanent failure cannot have retries. Leave out one of the two."
            raise HttpError(422, "invalid_request", message)
        task = await self._hold(request, report)
        await self._external.fail(
            task,
            report.error_message,
            retries=report.retries,
            wait_ms=report.retry_timeout_ms,
            error=report.error or None,
            permanent=report.permanent,
            stack=report.stack,
        )
        return reply({"id": external_tasks.task_id(task.id), "retry_count": task.failures + 1})

    @takes(body=True)
    async def _extend(self, request: ApiRequest) -> web.Response:
        report = self._read_body(request, _Extend)
        try:
            task = await self._hold(request, report, report.new_duration_ms)
        except Rejection as rejection:  # the protocol has one code for all of them here
            raise Rejection("TASK_NOT_FOUND", rejection.message) from None
        return reply({"id": external_tasks.task_id(task.id), "locked_until": moment(task.due)})

    @takes(body=True)
    async def _check_locks(self, request: ApiRequest) -> web.Response:
        body = self._read_body(request, _Check)
        wanted = {id: external_tasks.execution_id(id) for id in body.ids}
        found = {
            execution.id: execution
            for execution in await self._read.executions(list(wanted.values()))
        }
        lost = {}
        for id, execution_id in wanted.items():
            if (execution := found.get(execution_id)) is None:
                lost[id] = "CANCELLED"  # it has been deleted
            elif execution.state != "running" or execution.worker != body.worker_id:
                lost[id] = _state(execution)
        return reply({"lost": lost})

    def _read_body(self, request: ApiRequest, shape: type[Body]) -> Body:
        """Decode a body. The protocol allows unknown keys, so only a likely typo is refused."""
        body = request.json(shape)
        given = request.json(dict[str, Raw])
        self._check_keys(given, shape)
        if shape is _Fetch:
            for subscription in msgspec.json.decode(
                given["subscriptions"], type=list[dict[str, Raw]]
            ):
                self._check_keys(subscription, _Subscription)
        return body

    def _check_keys(self, given: dict[str, Any], shape: type[Struct]) -> None:
        absent = [name for name in shape.__struct_fields__ if name not in given]
        unknown = [key for key in given if key not in shape.__struct_fields__]
        for key in unknown[:MAX_KEYS_CHECKED]:
            hint = suggest(key, absent)
            if not hint and "variables" in absent:
                hint = " Put the task's result in variables."
            if hint:
                message = f"The body has no field {quote(key)}.{hint}"
                raise HttpError(422, "invalid_request", message)
            self._log.warn("An external worker sent an unknown key, which is ignored", key=key[:80])

    async def _hold(
        self, request: ApiRequest, report: _Report, lock_ms: int | None = None
    ) -> LockedTask:
        id = external_tasks.execution_id(request.path_params["id"])
        return await self._external.check_lock(id, report.worker_id, report.lock_token, lock_ms)

    @takes("topic", "state", "worker_id")
    async def _list(self, request: ApiRequest) -> DeferredResponse:
        topic = request.query_text("topic")
        state = request.query_text("state")
        worker = request.query_text("worker_id")
        if state and state not in STATES:
            raise bad_query("state", state, f"one of {', '.join(STATES)}")
        name = topic and external_tasks.function_name(topic)
        found = []
        async for execution in self._read.tasks():
            if (
                name in ("", execution.name)
                and state in ("", _state(execution))
                and worker in ("", _holder(execution))
            ):
                found.append(execution)
            if len(found) == MAX_LISTED:
                break

        async def send() -> web.StreamResponse:
            response = await request.start_response()
            comma = b""
            await response.write(b"[")
            for at in range(0, len(found), LISTED_AT_ONCE):
                some = found[at : at + LISTED_AT_ONCE]
                pairs = zip(
                    some,
                    await self._read.created([execution.id for execution in some]),
                    strict=True,
                )
                if items := [
                    await self._show_listed(execution, first) for execution, first in pairs if first
                ]:
                    await response.write(comma + msgspec.json.encode(items)[1:-1])
                    comma = b","
            await response.write(b"]")
            return response

        return send

    async def _show(self, task: LockedTask) -> records.View:
        function = await self._external.function(task)
        view = _describe(task.id, function, task.created, task.process or "", task)
        lock = {"worker_id": task.worker, "locked_until": moment(task.due)}
        if task.traceparent:
            lock["traceparent"] = task.traceparent
        return _in_both_spellings(view | lock | {"lock_token": task.token})

    async def _show_listed(self, execution: ExecutionState, created: Created) -> records.View:
        function = await self._registry.deployments.function(execution.name, execution.version)
        holder = _holder(execution)
        view = _describe(execution.id, function, created, execution.caller or "", execution)
        until = None if holder is None or execution.due is None else moment(execution.due)
        return _in_both_spellings(
            view | {"state": _state(execution), "claimed_by": holder, "locked_until": until}
        )


def _merge(subscriptions: list[_Subscription]) -> dict[str, frozenset[str]]:
    """Merge subscriptions by topic. An empty set of workflows means all of them."""
    merged: dict[str, frozenset[str]] = {}
    for subscription in subscriptions:
        given = subscription.process_definition_ids
        wanted = frozenset((*given, *(PROCESS + id for id in given)))
        earlier = merged.get(subscription.topic, wanted)
        merged[subscription.topic] = wanted | earlier if wanted and earlier else frozenset()
    return merged


def _describe(
    id: str, function: Function, created: Created, process: str, counts: LockedTask | ExecutionState
) -> records.View:
    topic = function.name.removeprefix(TOPIC)
    parent, member = ids.parent_of(id) or (id, "")
    is_element = process.startswith(PROCESS)
    element = element_of(member) if is_element else ids.given_name(ids.set_of(member))
    return {
        "id": external_tasks.task_id(id),
        "execution_id": id,
        "topic": topic,
        "process_instance_id": parent,
        "process_definition_id": process.removeprefix(PROCESS),
        "element_id": element or topic,
        "variables": external_tasks.variables(function, created),
        "retry_count": counts.failures,
        "max_retries": counts.retries or function.max_retries,
        "created_at": moment(created.at),
    }


def _in_both_spellings(view: records.View) -> records.View:
    return view | {spelling: view[key] for key, spelling in _CAMEL.items() if key in view}


def _state(execution: ExecutionState) -> str:
    if execution.state != "finished":
        return "CLAIMED" if execution.state == "running" else "CREATED"
    return {"ok": "COMPLETED", "cancelled": "CANCELLED"}.get(execution.outcome or "", "FAILED")


def _holder(execution: ExecutionState) -> str | None:
    return execution.worker if execution.state in ("running", "finished") else None
