"""The inbox on a workflow's page, and the forms that send it a message."""

import secrets
from typing import Any, NamedTuple

from aiohttp import web

from broker.catalog.registry import Registry
from broker.executions.requests import Invocation
from broker.executions.service import ExecutionService
from journal.journal import Journal
from journal.model.execution import ExecutionState
from journal.model.messages import Message
from stele.server.api.request import ApiRequest, Routes
from stele.server.ui.forms import typed_form
from stele.server.ui.forms.fields import Submission
from stele.server.ui.rendering import redirect
from stele.server.ui.stale_forms import id_mark, unchanged_execution

MAX_SHOWN = 20


class SendForm(NamedTuple):
    """The form for one of the messages that a workflow declares."""

    name: str
    value: typed_form.TypedForm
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
        forms = [
            SendForm(name, typed_form.for_message(schema), secrets.token_hex(12))
            for name, schema in (await self._schemas(execution)).items()
        ]
        return Inbox(oldest, forms)

    async def _schemas(self, execution: ExecutionState) -> dict[str, dict[str, Any]]:
        own = await self._registry.deployments.function(execution.name, execution.version)
        newest = self._registry.catalog.functions.get(execution.name, own)
        return newest.messages | own.messages

    async def _send(self, request: ApiRequest) -> web.Response:
        # A message is for the id, so a run that has continued as new takes it too.
        execution = await unchanged_execution(self._read, request, id_mark)
        name = request.query_text("name")
        form = typed_form.for_message((await self._schemas(execution)).get(name, {}))
        invocation = Invocation("send", id=execution.id, name=name)
        invocation.value = form.read(Submission(request.form())) or b""
        invocation.key = request.query_text("new") or None
        await self._execution_service.send_checked(invocation)
        return redirect("execution", id=execution.id, done="messaged")
