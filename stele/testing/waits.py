"""What unfinished executions are waiting for."""

from collections.abc import AsyncIterator
from datetime import timedelta

from journal.model import events as ev
from journal.model.execution import ExecutionState
from journal.read.queries import Queries
from stele.views import steps
from stele_core import ids
from stele_core.text import moment

Wait = ExecutionState | ev.Delayed


async def waits_of(read: Queries, execution: ExecutionState) -> AsyncIterator[Wait]:
    """Yield the unfinished leaves of an execution's tree."""
    if execution.state == "finished":
        return
    if not (opened := await steps.unfinished(read, execution.id)):
        yield execution
    for step in opened:
        if isinstance(step, ev.Delayed):
            yield step
        else:
            async for wait in waits_of(read, step):
                yield wait


async def describe(read: Queries, wait: Wait, now: int) -> str:
    def when(due: int) -> str:
        left = str(timedelta(milliseconds=due - now)).removesuffix("000")
        return f"in {left}, at {moment(due)}: call advance()"

    if isinstance(wait, ev.Receiving):
        timeout = f". Or it times out {when(wait.due)}" if wait.due else ""
        return f"the message {' or '.join(wait.names)}: call send(){timeout}"
    if isinstance(wait, ev.Delayed):
        return f"the timer {ids.set_of(wait.member)}, due {when(wait.due)}"
    if wait.state == "scheduled":
        last = (await read.history(wait.id)).events[-1]
        if not isinstance(last, ev.AttemptFailed):
            return f"the start of {wait.name}, due {when(wait.due or now)}"
        failure = f"attempt {last.attempt} gave {bytes(last.outcome).decode()}"
        return f"a retry of {wait.name} ({failure}) after {last.wait_ms:,} ms: call advance()"
    if wait.kind in ("stub", "external"):
        return f"an answer to {wait.name} ({wait.id}): call stub(), or mock it"
    if wait.state == "queued":
        return f"{wait.name}, which its concurrency or rate limit holds back"
    return f"{wait.name}, which is {wait.phase}"
