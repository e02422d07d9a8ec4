"""What an unfinished execution waits for, in words, down to the steps that hold it up."""

from typing import NamedTuple

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import Function
from broker.catalog.registry import Registry
from broker.executions.status import describe_hold
from journal.model.events import Delayed, Receiving, Submitted
from journal.model.execution import ExecutionState
from journal.read.queries import Queries, WorkerReport
from stele.server.ui import samples
from stele.server.ui.formats import clock, label, limits, relative
from stele.views import blocked_reasons
from stele.views.steps import Steps
from stele_core import ids

MAX_BRANCHES = 3  # that are followed from one execution
MAX_HISTORIES = 6


class Question(NamedTuple):
    """An open stub, as the form that answers it needs it."""

    stub: ExecutionState
    step: Submitted | None  # none on the stub's own page
    function: Function
    sample: str


class Reason(NamedTuple):
    """One sentence about what an execution or a delay waits for."""

    id: str
    function: str | None  # none for a delay
    depth: int
    words: str  # the rest of a sentence about it
    stuck: bool = False  # only a person can make it go on
    question: Question | None = None
    subject: str = "The timer"  # of the sentence, if there is no function


class Waits:
    """Explains what an execution waits for, following its unfinished steps."""

    def __init__(
        self, read: Queries, registry: Registry, workers: list[WorkerReport], now: int
    ) -> None:
        self._read = read
        self._registry = registry
        self._workers = workers
        self._now = now
        self._histories_left = MAX_HISTORIES

    async def of(
        self,
        execution: ExecutionState,
        steps: Steps | None,
        depth: int = 0,
        step: Submitted | None = None,
    ) -> list[Reason]:
        if execution.state == "finished":
            return []
        if execution.kind == "stub" and execution.state == "blocked":
            function = await self._registry.deployments.function(execution.name, execution.version)
            question = Question(execution, step, function, samples.outcome(function))
            return [
                Reason(
                    execution.id,
                    execution.name,
                    depth,
                    "is a stub, and waits for an answer.",
                    True,
                    question,
                )
            ]
        if execution.kind in ("workflow", "handler") and execution.state in ("running", "blocked"):
            if steps is None and self._histories_left:
                self._histories_left -= 1
                steps = Steps(await self._read.history(execution.id))
            if steps and steps.unfinished and (execution.waits_on or execution.kind == "handler"):
                return await self._of_steps(execution, steps, depth)
        return [
            Reason(
                execution.id,
                execution.name,
                depth,
                *self._own_reason(execution, self._registry.catalog),
            )
        ]

    async def _of_steps(self, execution: ExecutionState, steps: Steps, depth: int) -> list[Reason]:
        awaited = [
            step for step in steps.unfinished if ids.set_of(step.member) == execution.waits_on
        ]
        is_joined = awaited and not ids.is_one_off(awaited[0].member)
        where = f" in the join set “{label(execution.waits_on or '')}”" if is_joined else ""
        awaited = awaited or steps.unfinished
        one = "a timer" if isinstance(awaited[0], Delayed) else "a child"
        one = "a message" if isinstance(awaited[0], Receiving) else one
        what = one if len(awaited) == 1 else f"the next of {len(awaited):,} steps"
        cancelling = "is being cancelled, and " if execution.cancel else ""
        reasons = [
            Reason(execution.id, execution.name, depth, f"{cancelling}waits for {what}{where}.")
        ]
        for step in awaited[:MAX_BRANCHES]:
            id = ids.member_id(execution.id, step.member)
            if isinstance(step, Receiving):
                timeout = f", and times out {self._when(step.due)}" if step.due else ""
                words = f"takes {' or '.join(step.names)}{timeout}."
                reasons.append(Reason(id, None, depth + 1, words, subject="The receive"))
            elif isinstance(step, Delayed):
                reasons.append(Reason(id, None, depth + 1, f"fires {self._when(step.due)}."))
            elif child := await self._read.execution(id):
                reasons += await self.of(child, None, depth + 1, step)
        return reasons

    def _own_reason(self, execution: ExecutionState, catalog: Catalog) -> tuple[str, bool]:
        if execution.phase == "paused":
            return "is paused, and waits to be unpaused.", True
        if execution.state == "held":
            return f"cannot go on. {describe_hold(execution)}", True
        if execution.state == "queued":
            return self._in_queue(execution, catalog)
        if execution.state == "scheduled":
            retrying = (
                execution.attempt or execution.failures
            ) and execution.due != execution.start_at
            wait = "has failed, and waits to retry" if retrying else "is scheduled to start"
            return f"{wait} {self._when(execution.due or 0)}.", False
        if execution.cancel:
            return "is being cancelled, and waits for its work to stop.", False
        if execution.paused and execution.kind != "workflow":
            return "is running, and that attempt goes on. The pause holds back any next one.", False
        if execution.kind == "external":
            return (
                f"is with the external worker {execution.worker}, and waits for its report.",
                False,
            )
        if execution.phase == "waiting":
            return "waits for one of its own steps.", False
        return (
            f"is running attempt {execution.attempt}."
            if execution.kind == "activity"
            else "is running.",
            False,
        )

    def _in_queue(self, execution: ExecutionState, catalog: Catalog) -> tuple[str, bool]:
        starts = blocked_reasons.is_starting(execution)
        if starts and execution.name in catalog.paused:
            return "cannot start, as its function is paused.", True
        if execution.kind != "external" and (
            why := blocked_reasons.why_nobody_runs(execution.name, self._workers, catalog)
        ):
            return f"cannot run, as {why}.", True
        waits_for = (
            "an external worker to fetch it"
            if execution.kind == "external"
            else "a worker with room"
        )
        function = catalog.functions.get(execution.name)
        if starts and function and (held := limits(function, self._registry.shard_count)):
            return f"waits for its turn under the limit of {' and '.join(held)}.", False
        return f"is queued, and waits for {waits_for}.", False

    def _when(self, at: int) -> str:
        return f"{relative(at, self._now)}, at {clock(at)}"
