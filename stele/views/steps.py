"""The children and delays of one execution, and how each stands, going by its history alone."""

from collections import Counter

from msgspec.structs import replace

from broker.executions.rejection import VerdictRejection
from broker.executions.retry_plan import Start
from broker.executions.service import find
from journal.model.events import Delayed, MemberResponse, MessageRejected, Reopened, Submitted
from journal.model.execution import ExecutionState
from journal.read.queries import History, Queries
from stele_core import ids


class Steps:
    """An execution's children and delays, read from its history. Each list is oldest first."""

    def __init__(self, history: History) -> None:
        starts = {event.member: event for event in history.events if isinstance(event, Start)}
        self.reopened = Counter[str]()  # how often, by member
        for event in history.events:
            if type(event) is Reopened:
                self.reopened[event.member] += 1
                if event.due and isinstance(delay := starts[event.member], Delayed):
                    starts[event.member] = replace(delay, due=event.due)
        self.all = list(starts.values())
        # The receives whose message did not fit its type.
        self.rejected = {event.member for event in history.events if type(event) is MessageRejected}

        self.responses: dict[str, MemberResponse] = {}
        undone = self.reopened.copy()  # each reopening takes back one response
        for response in history.responses:
            if undone[response.member]:
                undone[response.member] -= 1
            else:
                self.responses[response.member] = response
        self.unfinished = [step for step in self.all if step.member not in self.responses]

    @property
    def failed(self) -> list[Start]:
        """The children that failed. A cancelled delay is left out, as timeouts usually end so."""
        ended = ((step, self.responses.get(step.member)) for step in self.all)
        return [
            step
            for step, response in ended
            if response and type(step) is Submitted and not is_ok(response)
        ]


async def history(read: Queries, id: str) -> History:
    """Return an execution's history, or raise `unknown_execution` if it is gone."""
    found = await read.history(id)
    if not found.events:
        raise VerdictRejection("unknown", id)
    return found


async def outcome(read: Queries, id: str) -> bytes | ExecutionState:
    """Return an execution's outcome or, if it has not finished, the execution."""
    for _ in range(2):  # it may be retried between the two reads
        found = await find(read, id)
        if found.state != "finished":
            return found
        if stored := await read.outcome(id):
            return stored
    raise VerdictRejection("unknown", id)  # its history has been deleted, and the rest will follow


async def unfinished(read: Queries, id: str) -> list[ExecutionState | Delayed]:
    """Return the children and delays that an execution has open, oldest first."""
    steps = Steps(await read.history(id)).unfinished
    wanted = [ids.member_id(id, step.member) for step in steps if isinstance(step, Submitted)]
    kept = {execution.id: execution for execution in await read.executions(wanted)}
    found = (
        step if isinstance(step, Delayed) else kept.get(ids.member_id(id, step.member))
        for step in steps
    )
    return [step for step in found if step]


async def children(read: Queries, id: str) -> list[str]:
    """Return the ids of all the children that an execution has started, oldest first."""
    events = (await read.history(id)).events
    return [ids.member_id(id, event.member) for event in events if isinstance(event, Submitted)]


def is_ok(response: MemberResponse) -> bool:
    return bytes(memoryview(response.outcome)[:5]) == b'{"ok"'
