"""One execution's page, and what can be done to it from there."""

from collections.abc import Callable

from aiohttp import web

from broker.catalog.registry import Registry
from broker.executions.retry import RetryService
from broker.executions.service import ExecutionService, find, refusal
from journal.journal import Journal
from journal.model import events as ev
from journal.model.transitions import Requester
from journal.read.queries import Execution, History
from stele.server.api.request import USUAL_PAGE, ApiRequest, Routes, bad_query
from stele.server.ui import stacks
from stele.server.ui.rendering import page, redirect
from stele.server.ui.stale_forms import pause_mark, require_seen, run_mark
from stele.server.ui.timeline import Timeline
from stele.server.ui.waits import Waits
from stele.views.steps import Steps
from stele_core import ids
from stele_core.text import quote

LOG_LINES = 200
MAX_SETBACKS = 20

_SETBACKS = {ev.AttemptFailed, ev.Abandoned, ev.Finished, ev.Retried, ev.Upgraded, ev.Stayed}


class ExecutionPages:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read, self._registry = journal.read, registry
        self._execution_service, self._retry_service = (
            ExecutionService(journal, registry),
            RetryService(journal, registry),
        )

    def routes(self) -> Routes:
        return {
            "GET /execution?id&show&from&log&done": self._show,
            "POST /cancel?id&force&seen": self._cancel,
            "POST /pause?id&paused&seen": self._pause,
            "POST /retry?id&from_start&seen": self._retry,
            "POST /answer?id&on&seen": self._answer,
        }

    async def _show(self, call: ApiRequest) -> web.Response:
        id, read, registry = call.text("id").strip(), self._read, self._registry
        show, start, log_start = call.text("show"), call.number("from", 0), call.number("log", 0)
        if (x := await read.execution(id)) is None or not (
            history := await read.history(id)
        ).events:
            raise refusal("unknown", id)
        now, steps, catalog = await read.time(), Steps(history), await registry.refresh()
        groups = {"": steps.all, "failed": steps.failed, "unfinished": steps.unfinished}
        if show not in groups:
            raise bad_query("show", show, "failed or unfinished")
        timeline = Timeline(read, now)
        await timeline.draw(x, history, steps, groups[show][start : start + USUAL_PAGE])
        last = history.events[-1]
        outcome = timeline.rows[0].outcome = last.outcome if type(last) is ev.Finished else None
        earlier = history.events[:-1] if outcome else history.events
        setbacks = [(ev.name_of(event), event) for event in earlier if type(event) in _SETBACKS]
        logs, up = await read.logs(id, log_start, LOG_LINES + 1), ids.parent_of(id)
        return page(
            call.request,
            "execution",
            now=now,
            x=x,
            parent=up and await read.execution(up[0]),
            created=history.created,
            outcome=outcome,
            deployed=x.name in catalog.functions,
            reasons=await Waits(read, registry, await read.workers(), now).of(x, steps),
            timeline=timeline,
            view={"id": id, "show": show, "from": start, "log": log_start},
            groups={name: len(group) for name, group in groups.items()},
            page_size=USUAL_PAGE,
            stacks=await self._stacks(x, history, timeline),
            setbacks=setbacks[-MAX_SETBACKS:],
            older_setbacks=len(setbacks[:-MAX_SETBACKS]),
            logs=logs[:LOG_LINES],
            more_logs=len(logs) > LOG_LINES,
            log_size=LOG_LINES,
        )

    async def _stacks(
        self, x: Execution, history: History, timeline: Timeline
    ) -> list[tuple[Execution, list[stacks.Frame]]]:
        """Its own, and that of the step which is most likely the cause."""
        read, found = self._read, [(x, history)]
        if (row := timeline.last_setback) and (step := await read.execution(row.id)):
            found.append((step, await read.history(step.id)))
        return [(it, await stacks.latest(read, self._registry, it, h.events)) for it, h in found]

    async def _cancel(self, call: ApiRequest) -> web.Response:
        x = await self._as_seen(call, run_mark)
        await self._execution_service.cancel(x.id, Requester(), call.flag("force"))
        return _back(call, "cancelled")

    async def _pause(self, call: ApiRequest) -> web.Response:
        x = await self._as_seen(call, pause_mark)
        await self._execution_service.pause(x.id, paused := call.flag("paused"))
        return _back(call, "paused" if paused else "resumed")

    async def _retry(self, call: ApiRequest) -> web.Response:
        x = await self._as_seen(call, run_mark)
        copy = call.flag("from_start")
        # Another request may retry it between that check and this one, and it may fail at once.
        id = await self._retry_service.retry(x.id, from_start=copy, ended_by=x.ended or 0)
        return redirect("execution", id=id, done="copied" if copy else "retried")

    async def _answer(self, call: ApiRequest) -> web.Response:
        outcome = call.form().get("outcome", "").encode()
        stub = await self._as_seen(call, run_mark)
        await self._execution_service.stub(stub.id, outcome, None, Requester())
        return _back(call, "answered")

    async def _as_seen(self, call: ApiRequest, mark: Callable[[Execution], str]) -> Execution:
        """The execution that a form names, if it is still as the form's page showed it."""
        x = await find(self._read, call.text("id"))
        require_seen(call, mark(x), quote(x.id, 400))
        return x


def _back(call: ApiRequest, done: str) -> web.Response:
    """To the page that the form was on, which may be an ancestor's."""
    return redirect("execution", id=call.text("on") or call.text("id"), done=done)
