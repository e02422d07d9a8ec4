"""Carries out a retry's plan. It is the first thing done with a workflow that was retried."""

from broker.executions import retry_plan, rewinds
from journal.model import events as ev
from journal.model.history import History
from journal.model.transitions import Lease, ReopenChild, StartReceive, StartTimer
from workers.replay.history_cursor import Output
from workers.runs.history_writer import HistoryWriter


async def rewind(history: History, lease: Lease, writer: HistoryWriter, now: int) -> History:
    """Writes any outstanding retry, and returns the history as the code must see it."""
    if output := _outstanding(history, lease, now):
        await writer.write(output)
        events = [*history.events, *(event for event, _ in output if event)]
        history = History(events, history.responses, history.size)
    return rewinds.effective_history(history)


def _outstanding(history: History, lease: Lease, now: int) -> list[Output]:
    """Returns the events and effects of a retry that no earlier holder has written."""
    if (retried := rewinds.pending_retry_index(history)) is None:
        return []
    done = {event.member for event in history.events[retried:] if isinstance(event, ev.Reopened)}
    if lease.cancel in ("stop", "force") and not done:
        return []
    plan = retry_plan.plan(History(history.events[:retried], history.responses, history.size))
    output: list[Output] = []
    for start in (event for event in plan.to_rerun if event.member not in done):
        if isinstance(start, ev.Receiving):
            due = start.due and max(plan.due(start, now), 1)
            receive = StartReceive(start.member, start.names, due or None, start.concurrent)
            receive.entries = start.entries
            output.append((ev.Reopened(start.member, due), receive))
        elif isinstance(start, ev.Delayed):
            due = plan.due(start, now)
            output.append((ev.Reopened(start.member, due), StartTimer(start.member, due)))
        else:
            output.append((ev.Reopened(start.member), ReopenChild(start.member)))
    # An older Stele, which deferred no children, may already have reopened some of them.
    deferred = [event.member for event in plan.deferred if event.member not in done]
    return [*output, (ev.Rewound(plan.kept_event_count, deferred), None)]
