"""Serves a webhook's host calls: those of an activity, and starting and following executions."""

import re
from collections.abc import Awaitable, Callable, Mapping
from itertools import accumulate
from time import monotonic
from typing import Any

import msgspec
from msgspec import Raw, Struct

from broker.catalog.definitions import Function
from broker.executions.rejection import Rejection, VerdictRejection
from broker.executions.service import ExecutionService
from broker.types import offloading
from broker.types.values import MAX_JSON_DEPTH
from journal.model.events import LogLine
from journal.model.execution import ExecutionState
from journal.model.transitions import Create, NewExecution, Requester
from journal.redis.server import with_timeout
from sandbox.engine import memory_budget
from sandbox.guest import Deadline, HostCall, error_reply, ok_reply
from stele_core import ids
from stele_core.durations import LATEST, MAX_DURATION
from stele_core.logs import log
from workers.context import WorkerContext
from workers.hosts.activity import ActivityHost
from workers.hosts.executions import ExecutionRequests
from workers.replay.commands import Call, Schedule
from workers.runs.live_services import LiveServices

_STATUSES = {"running": "locked", "waiting": "blockedByJoinSet"}
# Matches a JSON string. An unclosed one matches to the end, so that no text is scanned twice.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.S)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes


class WebhookRequest(Struct):
    """One request to a webhook."""

    id: str
    function: Function
    route_params: Mapping[str, str]
    body: bytes


class WebhookHost:
    """The host of one request to a webhook. The request itself is never stored."""

    def __init__(
        self,
        webhook_request: WebhookRequest,
        context: WorkerContext,
        deadline: Deadline,
        await_outcome: Callable[[str], Awaitable[bytes]],
    ) -> None:
        self._request = webhook_request
        self._context = context
        self._deadline = deadline
        self._read = context.journal.read
        self._await_outcome = await_outcome
        self._children = 0
        self._executions: ExecutionRequests | None = None  # made when it is first needed
        function = webhook_request.function
        self._activity = ActivityHost(
            webhook_request.id,
            1,  # a request is never retried, so it is always the first attempt
            function,
            context.environment.access(function),
            context.registry.catalog.settings,
            deadline,
            context.network,
        )

    async def __call__(self, host_call: HostCall) -> bytes:
        try:
            return await self._serve(host_call)
        except Rejection as rejection:
            return error_reply(rejection.message)
        finally:
            self._forward_logs()

    def close(self) -> None:
        self._activity.close()
        self._forward_logs(last=True)

    async def _serve(self, host_call: HostCall) -> bytes:
        match host_call.op:
            case "id":
                return ok_reply(self._request.id)
            case "new_id":
                return ok_reply(ids.generate())
            case "route_params":
                return ok_reply(dict(self._request.route_params))
            case "execution":
                return self._execution_requests().begin(host_call.body)
            case "wait" if self._executions and self._executions.is_waiting:
                return await self._wait_without_limit(host_call)
            case "env" if not self._request.function.declared:
                env = msgspec.json.decode(await self._activity(host_call))["ok"]
                return ok_reply(env | dict(self._request.route_params))
            case "check_depth":
                body = self._request.body
                if await offloading.check(len(body), _is_too_deep, body):
                    return error_reply(
                        f"it is nested more than {MAX_JSON_DEPTH} levels deep, the limit."
                    )
            case "call":
                return ok_reply(await self._call(msgspec.json.decode(host_call.body, type=Call)))
            case "schedule":
                await self._schedule(msgspec.json.decode(host_call.body, type=Schedule))
            case "get":
                return ok_reply(await self._wait_for(msgspec.json.decode(host_call.body, type=str)))
            case "try_get":
                id = (await self._find(host_call.body)).id
                async with with_timeout():
                    outcome = await self._read.outcome(id)
                return ok_reply(outcome and {"id": id, "outcome": Raw(outcome)})
            case "status":
                return ok_reply(_status(await self._find(host_call.body)))
            case _:
                return await self._activity(host_call)
        return ok_reply()

    def _execution_requests(self) -> ExecutionRequests:
        if self._executions is None:
            function = self._request.function
            access = self._context.environment.access(function)
            self._executions = ExecutionRequests(
                function, self._context, access, self._activity.operations, self._await_outcome
            )
        return self._executions

    async def _wait_without_limit(self, host_call: HostCall) -> bytes:
        """Waits for the next operation to end. As in `_wait_for`, the time is not counted."""
        left = self._deadline.left()
        self._deadline.ends = monotonic() + MAX_DURATION / 1000
        try:
            with memory_budget.waiting():
                return await self._activity(host_call)
        finally:
            self._deadline.ends = monotonic() + left

    async def _call(self, call: Call) -> dict[str, Any]:
        self._children += 1
        member = ids.child_member(ids.one_off_set(self._children), 1)
        id = ids.child_id(self._request.id, member)
        await self._create(
            id, call.params, lambda services: services.child(id, call.function, call.params)
        )
        return await self._wait_for(id)

    async def _schedule(self, call: Schedule) -> None:
        when = call.when
        due = self._context.journal.now() + (when.after or 0) if when.at is None else when.at
        if due > LATEST:
            raise Rejection(
                "invalid_request",
                f"The start time of {call.function} is past the year 9999. Check its unit.",
            )
        start_at = max(0, due)  # any time in the past means now
        await self._create(
            call.id,
            call.params,
            lambda services: services.root(call.id, call.function, call.params, start_at),
        )

    async def _create(
        self, id: str, params: Raw, admit: Callable[[LiveServices], NewExecution]
    ) -> None:
        context = self._context
        shard = context.journal.of(id)
        verdict = "stale"
        execution_service = ExecutionService(context.journal, context.registry)
        async with with_timeout():
            peers = await context.peers(self._request.function)
        services = LiveServices(shard, self._read, context.registry, peers)
        while verdict == "stale":
            async with with_timeout():
                revision = (await context.registry.current()).revision
            new = await offloading.check(len(params), admit, services)
            if new.kind == "stub":
                message = f"{new.name} is a stub, which only a workflow can call."
                raise Rejection("invalid_request", message)
            async with with_timeout():
                verdict = await execution_service.create(Create(new, Requester(), revision))

    async def _wait_for(self, id: str) -> dict[str, Any]:
        """Waits for an outcome. The wait does not count against the webhook's time limit."""
        left = self._deadline.left()
        try:
            with memory_budget.waiting():
                return {"id": id, "outcome": Raw(await self._await_outcome(id))}
        finally:
            self._deadline.ends = monotonic() + left

    async def _find(self, request: bytes) -> ExecutionState:
        id = msgspec.json.decode(request, type=str)
        async with with_timeout():
            found = await self._read.execution(id)
        if found is None:
            raise VerdictRejection("unknown", id)
        return found

    def _forward_logs(self, last: bool = False) -> None:
        for text in self._activity.execution_log.take(last=last) or ():
            line = msgspec.json.decode(text, type=LogLine)
            log.info(
                "A webhook logged",
                function=self._request.function.name,
                request=self._request.id,
                console=line.level,
                message=line.message,
            )


def _status(execution: ExecutionState) -> dict[str, Any]:
    if execution.state == "finished":
        how = execution.outcome if execution.outcome in ("ok", "err") else "executionFailure"
        return {"status": "finished", "finishedStatus": how}
    if (due := execution.pending_at) is not None:
        seconds, ms = divmod(due, 1000)
        return {"status": "pendingAt", "pendingAt": {"seconds": seconds, "nanoseconds": ms * 10**6}}
    return {"status": _STATUSES.get(execution.phase, execution.phase)}


def _is_too_deep(json: bytes) -> bool:
    steps = _STRING.sub(b"", json).translate(_DEPTH_CHANGES, _NOT_BRACKETS)
    return max(accumulate(memoryview(steps).cast("b")), default=0) > MAX_JSON_DEPTH
