"""A tree of executions as rows of bars. However large the tree, the rows are bounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Raw

from broker.executions.retry_plan import Start
from journal.model import events as ev
from journal.model.execution import ExecutionState
from journal.model.messages import message_in
from journal.read.queries import History, Queries
from stele.server.ui import formats
from stele.server.ui.formats import State, label
from stele.views.steps import Steps, is_ok
from stele_core import ids
from stele_core.durations import DAY, HOUR, MINUTE, SECOND

MAX_NESTED = 100  # rows under the page's own steps
MAX_DEPTH = 5
MAX_EVENTS = 120  # read for each step. A step with more is expanded only on its own page.
MAX_SPANS = 60
LOG_LINES = 5  # of each step


class Span(NamedTuple):
    """One coloured bar of a row, such as an attempt or a wait."""

    began: int
    ended: int
    tone: str
    title: str


@dataclass
class Row:
    """One execution or delay on the timeline."""

    id: str
    depth: int
    function: str | None  # none for a delay
    kind: str
    state: State
    began: int
    ended: int
    spans: list[Span]
    label: str = ""
    attempts: int = 0
    params: Raw | None = None
    outcome: Raw | None = None
    logs: Sequence[ev.LogLine] = ()
    due: int | None = None
    folded: bool = False  # it may have steps that are not shown


class Timeline:
    """Builds the rows for an execution and its steps."""

    def __init__(self, read: Queries, now: int) -> None:
        self._read = read
        self._now = now
        self._rows_left = MAX_NESTED
        self.rows: list[Row] = []

    async def draw(
        self, execution: ExecutionState, history: History, steps: Steps, shown: list[Start]
    ) -> None:
        root = self._row(execution, history.events, 0)
        self.rows.append(root)
        root.params = history.created.params
        await self._add(execution, steps, shown, 1)

    @property
    def began(self) -> int:
        return self.rows[0].began

    @property
    def length(self) -> int:
        return max(1, max(row.ended for row in self.rows) - self.began)

    @property
    def last_setback(self) -> Row | None:
        """The last activity among the steps that has failed, or that is still being retried."""
        for row in reversed(self.rows[1:]):
            failed = any(span.tone == "err" for span in row.spans)
            if failed and row.kind == "activity" and row.state.word not in ("ok", "cancelled"):
                return row
        return None

    @property
    def ticks(self) -> list[int]:
        """Up to five round times on the axis."""
        length = self.length
        sizes = [n * 10**power for power in range(4) for n in (1, 2, 5)]
        sizes += [n * unit for unit in (SECOND, MINUTE) for n in (10, 15, 30, 60, 120, 300)]
        sizes += [HOUR * 12, *(DAY * 2**power for power in range(24))]
        size = min(size for size in sizes if size * 5 >= length)
        return [at for at in range(0, length, size) if at < 0.92 * length]

    async def _add(
        self, parent: ExecutionState, steps: Steps, shown: list[Start], depth: int
    ) -> None:
        wanted = [ids.member_id(parent.id, step.member) for step in shown]
        children = {execution.id: execution for execution in await self._read.executions(wanted)}
        for id, step in zip(wanted, shown, strict=True):
            response = steps.responses.get(step.member)
            if isinstance(step, ev.Receiving):
                self.rows.append(self._receive(id, step, steps, depth))
            elif isinstance(step, ev.Delayed):
                self.rows.append(self._delay(id, step, response, depth))
            elif child := children.get(id):
                await self._add_child(child, step, response, step.member in steps.reopened, depth)

    async def _add_child(
        self,
        execution: ExecutionState,
        step: ev.Submitted,
        response: ev.MemberResponse | None,
        reopened: bool,
        depth: int,
    ) -> None:
        branches = execution.kind in ("workflow", "handler")
        opens = branches and depth < MAX_DEPTH and self._rows_left > 0
        # Most steps ended at their first attempt, so their events add nothing to the drawing.
        eventful = (
            reopened
            or execution.attempt > 1
            or execution.failures
            or execution.state in ("scheduled", "queued")
        )
        events = await self._read.events(execution.id, 1, MAX_EVENTS) if opens or eventful else []
        row = self._row(execution, events, depth)
        self.rows.append(row)
        row.params = step.params
        row.outcome = response.outcome if response else None
        row.logs = await self._read.logs(execution.id, 0, LOG_LINES)
        name = label(ids.set_of(step.member))
        row.label = "" if execution.name.endswith((f".{name}", f":{name}")) else name
        row.folded = branches and not (opens and len(events) < MAX_EVENTS)
        if branches and not row.folded:
            responses = await self._read.responses(execution.id, 0, MAX_EVENTS)
            steps = Steps(History(events, responses, 0))
            shown = steps.all[: self._rows_left]
            self._rows_left = self._rows_left - len(shown)
            row.folded = len(shown) < len(steps.all)
            await self._add(execution, steps, shown, depth + 1)

    def _row(self, execution: ExecutionState, events: Sequence[ev.Event], depth: int) -> Row:
        state = formats.state(execution)
        ended = execution.ended or max(self._now, execution.created)
        spans = _spans(execution, events, ended, state)[-MAX_SPANS:]
        attempts = execution.attempt if execution.kind in ("activity", "external") else 0
        return Row(
            execution.id,
            depth,
            execution.name,
            execution.kind,
            state,
            execution.created,
            ended,
            spans,
            attempts=attempts,
        )

    def _receive(self, id: str, step: ev.Receiving, steps: Steps, depth: int) -> Row:
        response = steps.responses.get(step.member)
        row = self._delay(id, step, response, depth)
        row.kind = "receive"
        row.due = step.due or None
        row.label = " or ".join(step.names)
        row.spans = [Span(row.began, row.ended, "wait", f"A wait for {row.label}")]
        if response and (message := message_in(response.outcome)):
            is_rejected = step.member in steps.rejected
            row.state = State("rejected", "err") if is_rejected else State("received", "ok")
            row.label = message.name
            row.params = message.value
        elif response and is_ok(response):
            row.state = State("no message", "idle")
        return row

    def _delay(
        self, id: str, step: ev.Delayed, response: ev.MemberResponse | None, depth: int
    ) -> Row:
        state = State("waiting", "wait")
        ended = max(self._now, step.at)
        if response:
            state = State("fired", "ok") if is_ok(response) else State("cancelled", "idle")
            ended = response.at
        spans = [Span(step.at, ended, "wait", f"A timer for {formats.clock(step.due)}")]
        name = label(ids.set_of(step.member))
        return Row(id, depth, None, "timer", state, step.at, ended, spans, name, due=step.due)


def _spans(
    execution: ExecutionState, events: Sequence[ev.Event], ended: int, state: State
) -> list[Span]:
    """Split an execution's life into attempts and waits.

    No event marks the start of an attempt, so its span includes its time in the queue.
    """
    spans: list[Span] = []
    since = execution.created
    held_until = execution.start_at or 0
    held_for = "Waiting for its start time"

    def close(at: int, tone: str, title: str) -> None:
        nonlocal since
        if held_until > since:
            wait_end = min(held_until, at)
            spans.append(Span(since, wait_end, "wait", held_for))
            since = wait_end
        if held_until <= at or tone == "err":
            spans.append(Span(since, max(since, at), tone, title))
        since = max(since, at)

    for event in events:
        if type(event) is ev.AttemptFailed:
            close(event.at, "err", f"Attempt {event.attempt} failed")
            held_until = event.at + event.wait_ms
            held_for = "Waiting to retry"
        elif type(event) is ev.Abandoned and execution.kind != "workflow":
            close(event.at, "err", "Its worker died")
        elif type(event) is ev.Finished and event is not events[-1]:
            close(event.at, "err", "Failed, and was later retried")
        elif type(event) is ev.Retried:
            since = event.at
            held_until = 0
    close(ended, state.tone, state.word.capitalize())
    return spans
