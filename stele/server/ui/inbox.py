"""The inbox on a workflow's page, and the forms that send it a message."""

import secrets
from typing import NamedTuple

from aiohttp import web

from broker.catalog.registry import Registry
from broker.executions.requests import Invocation
from broker.executions.service import ExecutionService, find
from journal.journal import Journal
from journal.model.execution import ExecutionState
from journal.model.messages import Message
from journal.model.transitions import Requester
from stele.server.api.request import ApiRequest, Routes
from stele.server.ui import samples
from stele.server.ui.rendering import redirect
from stele.server.ui.stale_forms import require_seen
from stele_core.text import quote

MAX_SHOWN = 20


class SendForm(NamedTuple):
    """The form for one of the messages that a workflow declares."""

    name: str
    sample: str
    key: str  # so that a form that is posted twice sends one message


class Inbox(NamedTuple):
    """What a page shows of an inbox."""

    oldest: list[Message]
    forms: list[SendForm]


class InboxPages:
    """Reads an inbox for its workflow's page, and handles that page's forms."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read = journal.read
        self._registry = registry
        self._execution_service = ExecutionService(journal, registry)

    def routes(self) -> Routes:
        return {"POST /send?id&name&new&seen": self._send}

    async def inbox(self, execution: ExecutionState) -> Inbox:
        oldest = await self._read.unread(execution.id, 0, MAX_SHOWN) if execution.unread else []
        if execution.kind != "workflow" or execution.state == "finished":
            return Inbox(oldest, [])
        own = await self._registry.deployments.function(execution.name, execution.version)
        newest = self._registry.catalog.functions.get(execution.name, own)
        forms = [
            SendForm(name, samples.message(schema), secrets.token_hex(12))
            for name, schema in (newest.messages | own.messages).items()
        ]
        return Inbox(oldest, forms)

    async def _send(self, request: ApiRequest) -> web.Response:
        execution = await find(self._read, request.query_text("id"))
        # Not `run_mark`: a message is for the id, so a run that has continued as new takes it too.
        require_seen(request, str(execution.created), quote(execution.id, 400))
        invocation = Invocation("send", id=execution.id, name=request.query_text("name"))
        invocation.value = request.form().get("value", "").encode()
        invocation.key = request.query_text("new") or None
        await self._execution_service.send(invocation, Requester())
        return redirect("execution", id=execution.id, done="messaged")
