"""The first thing that a retried workflow's next holder does: carry out the retry's plan."""

from broker.executions import retry_plan
from journal.model import events as ev
from journal.model.transitions import Lease, ReopenChild, StartTimer
from journal.read.queries import History
from workers.replay.history_cursor import Output
from workers.runs.history_writer import HistoryWriter


async def rewind(history: History, lease: Lease, writer: HistoryWriter, now: int) -> History:
    """Returns the history as the code is to see it."""
    if output := _outstanding(history, lease, now):
        await writer.write(output)
        events = [*history.events, *(event for event, _ in output if event)]
        history = History(events, history.responses, history.size)
    return retry_plan.standing(history)


def _outstanding(history: History, lease: Lease, now: int) -> list[Output]:
    """What a retry calls for, or the rest of it if an earlier holder began."""
    if (retried := retry_plan.unwound(history)) is None:
        return []
    done = {it.member for it in history.events[retried:] if isinstance(it, ev.Reopened)}
    if lease.cancel in ("stop", "force") and not done:
        return []
    plan = retry_plan.plan(History(history.events[:retried], history.responses, history.size))
    output: list[Output] = []
    for start in (it for it in plan.again if it.member not in done):
        if isinstance(start, ev.Delayed):
            due = plan.due(start, now)
            output.append((ev.Reopened(start.member, due), StartTimer(start.member, due)))
        else:
            output.append((ev.Reopened(start.member), ReopenChild(start.member)))
    # A holder from before children were deferred may already have reopened some of them.
    deferred = [it.member for it in plan.deferred if it.member not in done]
    return [*output, (ev.Rewound(plan.keep, deferred), None)]
