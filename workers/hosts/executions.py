"""Serves the requests about executions that an app's webhooks and activities make."""

import secrets
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Raw, Struct

from broker.catalog.definitions import Function
from broker.executions import requests
from broker.executions.rejection import Rejection, VerdictRejection
from broker.executions.service import ExecutionService, find
from broker.executions.status import describe_execution
from broker.executions.streams import StreamService
from journal.model.execution import ExecutionState
from journal.model.transitions import Requester
from journal.redis.server import with_timeout
from sandbox.guest import error_reply, ok_reply
from stele_core.errors import SteleError
from stele_core.streams import Position
from stele_core.text import quote
from workers.context import WorkerContext
from workers.hosts.environment import Access
from workers.hosts.pending_operations import PendingOperations

_SUBMIT_FIELDS = {"function", "params", "id", "at", "tags", "priority"}
_FIELDS = {
    "submit": _SUBMIT_FIELDS | {"debounce_key", "debounce_ms"},
    "send": _SUBMIT_FIELDS | {"name", "value", "key"},
}
_WAITS = "result", "stream"


class _Request(Struct):
    operation_id: int
    action: str
    fields: dict[str, str]


class ExecutionRequests:
    """The requests of one guest. Only a webhook, which has `await_outcome`, may wait for a run."""

    def __init__(
        self,
        function: Function,
        context: WorkerContext,
        access: Access,
        operations: PendingOperations,
        await_outcome: Callable[[str], Awaitable[bytes]] | None = None,
    ) -> None:
        self._function = function
        self._context = context
        self._access = access
        self._operations = operations
        self._await_outcome = await_outcome
        self._read = context.journal.read
        self._service = ExecutionService(context.journal, context.registry)
        self._positions: dict[str, Position] = {}  # by the guest's name for a reader
        self._waits: set[int] = set()
        self._bytes = 0  # of the unfinished requests

    @property
    def is_waiting(self) -> bool:
        """Whether the guest waits for a run's outcome or for its next items."""
        self._waits = {id for id in self._waits if id in self._operations}
        return bool(self._waits)

    def begin(self, body: bytes) -> bytes:
        """Starts a request. Its result is {"ok": …} or {"refused": {"code": …, "message": …}}."""
        limit = self._context.registry.catalog.settings.memory_limit
        if self._operations.full or self._bytes + len(body) > limit:
            return error_reply("Too many requests are unfinished. Await some before making more.")
        request = msgspec.json.decode(body, type=_Request)
        if request.action in _WAITS:
            self._waits.add(request.operation_id)
        self._bytes += len(body)
        self._operations.start(request.operation_id, self._answer(request, len(body)))
        return ok_reply()

    async def _answer(self, request: _Request, size: int) -> object:
        try:
            if request.action in _WAITS:
                return {"ok": await self._wait(request.action, request.fields)}
            async with with_timeout():
                return {"ok": await self._perform(request.action, request.fields)}
        except SteleError as error:
            return {"refused": {"code": error.code, "message": error.message}}
        finally:
            self._bytes -= size

    async def _perform(self, action: str, fields: dict[str, str]) -> object:
        if action in _FIELDS:
            return await self._submit_or_send(action, fields)
        found = await self._find(fields)
        if action == "status":
            return describe_execution(found)
        if action == "state":
            return Raw(await self._read.state(found.id) or b"null")
        if action != "cancel":
            raise Rejection("invalid_request", f"There is no action {quote(action)}.")
        await self._service.cancel(found.id, Requester())
        return None

    async def _submit_or_send(self, action: str, fields: dict[str, str]) -> str | None:
        if action == "send":
            fields.setdefault("key", secrets.token_hex(12))  # in case its commit is sent again
        entry = [b"action", action.encode()]
        for name in _FIELDS[action] & fields.keys():
            value = fields[name].encode()
            is_json = name in ("params", "value", "tags")
            entry += [name.encode(), self._access.redact_json(value) if is_json else value]
        invocation = requests.parse(entry)
        if invocation.function:
            self._check_reach(invocation.function)
        else:
            await self._find(fields)
        if action == "submit":
            return await self._service.submit(invocation, Requester())
        await self._service.send(invocation, Requester())
        return None

    async def _wait(self, action: str, fields: dict[str, str]) -> object:
        if self._await_outcome is None:
            raise Rejection("invalid_request", "Only a webhook can wait for an execution.")
        id = fields.get("id", "")
        reader = fields.get("reader", "")
        if reader not in self._positions:
            async with with_timeout():
                id = (await self._find(fields)).id
        if action == "result":
            return {"id": id, "outcome": Raw(await self._await_outcome(id))}
        if (position := self._positions.pop(reader, None)) is None:
            async with with_timeout():
                position = await StreamService(self._context.journal).locate(
                    id, fields.get("after")
                )
        items, position = await self._context.journal.of(position.id).streams.wait(position)
        if position.outcome_kind is None:
            self._positions[reader] = position
        return {"items": items, "cursor": str(position.cursor), "end": position.outcome_kind}

    async def _find(self, fields: dict[str, str]) -> ExecutionState:
        found = await find(self._read, fields.get("id", ""))
        if found.name != fields.get("of", found.name):  # an id often comes from a URL
            raise VerdictRejection("unknown", fields["id"])
        self._check_reach(found.name)
        return found

    def _check_reach(self, name: str) -> None:
        """A webhook may call any function, as one in a manifest can. An activity has its app's."""
        app = self._function.app
        if self._function.kind != "webhook" and not name.startswith(f"{app}."):
            message = f"An activity reaches only the functions of its app, and not {quote(name)}."
            raise Rejection("forbidden", message)
