"""One run of a workflow, from its params to its ending, a turn at a time."""

import asyncio
import contextvars
import decimal
import functools
import sys
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from msgspec import Raw

from stele.app import internals
from stele.app.context import Current, current_execution
from stele.app.workflow import garbage_collection, task_reports, teardown, wind_down
from stele.app.workflow.active import thread
from stele.app.workflow.awaited import awaited_among
from stele.app.workflow.clock import time_zone
from stele.app.workflow.continuation import Continuation, ContinuedAsNew, ParamsTooLarge
from stele.app.workflow.entropy import Entropy
from stele.app.workflow.errors import Discarded, NotAllowedInWorkflow, calling_line
from stele.app.workflow.futures import Request, Task
from stele.app.workflow.loop import EventLoop
from stele.app.workflow.receiving import ReceiveStep
from stele.app.workflow.step import Step
from stele_core.apps import turns, wire

if TYPE_CHECKING:
    from stele.app.functions import AnyFunction

T = TypeVar("T")

ITERATIONS_PER_TURN = 10_000  # after which code that only yields must let the host answer
PAUSE_STEP_SECONDS = 0.005  # each such pause is this much longer than the one before

# No other operation is sent with an ending.
_LAST_OPERATIONS = (
    turns.Log,
    turns.State,
    turns.Emit,
    turns.Tags,
    turns.Cancel,
    turns.Reject,
    turns.PutBack,
    turns.Clock,
)


class Progress(NamedTuple):
    """What a run asked for before it had to wait, and its ending if it has ended."""

    operations: list[turns.Operation]
    ending: wire.Ending | None


class WorkflowLoop(EventLoop):
    """Runs a workflow. Call `advance` with None, and then with each of the host's replies.

    `install` must have been called. The code runs in a copy of the creator's context variables.
    """

    def __init__(
        self,
        function: "AnyFunction",
        params: bytes,
        begin: turns.Begin,
        value_limit: int = sys.maxsize,
    ) -> None:
        super().__init__(begin.now, has_messages=bool(function.messages.by_name))
        self.id = begin.id
        self.package = function.module.partition(".")[0]
        self.is_replaying = begin.replaying
        self.error: BaseException | None = None  # what it ended with
        self._function = function
        self._params = params
        self._value_limit = value_limit
        self._seed = begin.seed
        self._context = contextvars.copy_context()
        self._main: Task | None = None
        self.has_returned = False  # or raised, though its tasks may not have ended
        self._result: Any = None
        self._fault: BaseException | None = None
        self._pause: asyncio.TimerHandle | None = None
        self._pauses = 0  # since something else last settled
        self._continuation: Continuation | None = None
        self._finishing: list[Task] = []  # the tasks that the ending waits for

    @functools.cached_property
    def entropy(self) -> Entropy:
        return Entropy(self._seed, self.package)

    def call(
        self,
        function: str,
        params: bytes,
        decode: Callable[[turns.Answer], T],
        priority: int | None = None,
    ) -> Coroutine[Any, Any, T]:
        """Returns a step that runs a child."""
        return Step(self, turns.Call(0, function, Raw(params), priority), decode, calling_line())

    def start(
        self,
        function: str,
        params: bytes,
        options: dict[str, Any],
        decode: Callable[[turns.Answer], T],
    ) -> Coroutine[Any, Any, T]:
        """Returns a step that starts an independent execution."""
        return Step(self, turns.Start(0, function, Raw(params), options), decode, calling_line())

    def receive(self, classes: tuple[object, ...], timeout_ms: int | None) -> ReceiveStep:
        """Returns a step that takes a message."""
        chosen = self._function.messages.choose(classes)
        return ReceiveStep(self, chosen, timeout_ms, calling_line())

    def continue_as_new(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        """Unwinds the code, and has the next run begin with these arguments."""
        params = self._function.encode_params(*args, **kwargs)
        # A replayed call was within the limit of its day, and steps may have followed it.
        if len(params) > self._value_limit and not self.is_replaying:
            too_large = ParamsTooLarge(len(params), self._value_limit)
            self.abort(too_large)
            raise too_large
        if self._continuation is None:
            self._continuation = Continuation(params)
        elif error := self._continuation.error_for_second_call():
            self.abort(error)
        raise ContinuedAsNew

    def abort(self, error: BaseException) -> None:
        """Ends the run with an error that its code cannot catch, and drops this turn's steps."""
        if self._fault is None:
            self._fault = error

    def advance(self, reply: turns.Reply | None = None) -> Progress:
        """Runs the code until everything waits, or it ends."""
        if self._is_closed:
            raise RuntimeError(f"The run of {self.id} has ended.")
        if reply is not None and reply.ask_awaited:
            awaited = awaited_among(reply.ask_awaited, self.pending_tasks(), self._main)
            return Progress([awaited], None)
        return self._execute(self._take_turn, reply)

    def close(self) -> None:
        """Unwinds the tasks, so their `finally` blocks run, and discards what those ask for."""
        if not self._is_closed:
            self._execute(self._tear_down)

    def _execute(self, action: Callable[..., T], *args: Any) -> T:
        """Makes this the thread's run and loop, though the caller may be in another loop."""
        outer_run = thread.run
        outer_loop = internals.running_loop()
        outer_task = outer_loop and asyncio.current_task(outer_loop)
        outer_hooks = sys.get_asyncgen_hooks()
        changed_zone = time_zone.use_utc()
        if outer_task:
            internals.leave_task(outer_task.get_loop(), outer_task)
        internals.set_running_loop(self)
        sys.set_asyncgen_hooks(self.generators.on_first_iteration, self.generators.on_dropped)
        garbage_collection.exempt()  # each time, as a library may add its callback late
        thread.run = self
        try:
            return action(*args)
        finally:
            thread.run = outer_run
            sys.set_asyncgen_hooks(*outer_hooks)
            internals.set_running_loop(outer_loop)
            if outer_task:
                internals.enter_task(outer_task.get_loop(), outer_task)
            if changed_zone:
                time_zone.restore()

    def _take_turn(self, reply: turns.Reply | None) -> Progress:
        if reply is None:
            self._main = self.create_task(self._run_function(), context=self._context)
            self.unread.main = self._main
        else:
            self.is_replaying = reply.replaying
            self._now_ms = reply.now
            for number, answer in reply.settled:
                self._settle(number, answer)
            if self._pause is not None:
                self._end_pause()
        is_cancel_due = reply is not None and reply.cancelled
        if self.is_cancel_put_off:
            self._take_cancel_back()
            is_cancel_due = True
        has_ended = self._run_until_waiting()
        # The answers go first, or the cancel would hide the result of a step that has succeeded.
        if is_cancel_due and not has_ended:
            self.is_delivering_cancel = True
            self._cancel_from_outside()
            has_ended = self._run_until_waiting()
            self.is_delivering_cancel = False
        if not has_ended:
            if self.has_messages:
                self.unread.end_turn()
            operations = self._take_operations()
            if isinstance(self.error, Exception):  # it will fail once its last tasks have stopped
                operations = _keeping_messages(operations)
            return Progress(operations, None)
        ending = self._context.run(self._ending)
        last = self._last_operations(ending)
        self._tear_down()
        if self._continuation is not None and ending.kind == "returned":
            return Progress([*last, turns.Continue(Raw(self._continuation.params))], ending)
        return Progress(last, ending)

    def _last_operations(self, ending: wire.Ending) -> list[turns.Operation]:
        if self.has_messages:
            self.unread.end_run()
        operations = self._take_operations()
        if ending.kind not in ("returned", "cancelled"):
            operations = _keeping_messages(operations)
        return [operation for operation in operations if isinstance(operation, _LAST_OPERATIONS)]

    async def _run_function(self) -> None:
        current_execution.set(Current(self.id, 1))
        decimal.setcontext(decimal.getcontext().copy())  # which would be shared between runs
        try:
            args, kwargs = self._function.decode_params(self._params)
            self._result = await self._function.fn(*args, **kwargs)
        except (Discarded, KeyboardInterrupt):
            raise
        except BaseException as error:
            self.error = error
        self.has_returned = True

    def _run_until_waiting(self) -> bool:
        """Returns whether the run has ended."""
        iterations = 0
        while self._fault is None:
            if self.has_returned and not self._wind_down():
                return True
            if not self._ready and self._continuation is not None:
                self._stop_main_to_continue(self._continuation)
            if not self._ready:
                return self.has_returned and self._is_stuck()
            iterations += 1
            if iterations % ITERATIONS_PER_TURN == 0 and self.is_waiting_for_host():
                self._start_pause()
                return False
            try:
                self._run_ready()
            except SystemExit as error:  # which asyncio lets out of any task
                self.abort(error)
        return True

    def _start_pause(self) -> None:
        """Ends the turn of code that polls with `sleep(0)`. The timer is for code that computes."""
        if self._pause is None:
            self._pauses += 1
            self._pause = self.call_later(self._pauses * PAUSE_STEP_SECONDS, lambda: None)

    def _end_pause(self) -> None:
        assert self._pause is not None
        if not any(handle is self._pause for handle in self._ready):
            self._pauses = 0
        self._pause.cancel()
        self._pause = None

    def _stop_main_to_continue(self, continuation: Continuation) -> None:
        assert self._main is not None
        if not self.has_returned and continuation.must_cancel_main():
            continuation.has_cancelled_main = True
            self._main.cancel()

    def _cancel_from_outside(self) -> None:
        assert self._main is not None
        self.was_cancelled = True
        if self.has_returned:  # it is only waiting for its last tasks
            for task in self.pending_tasks():
                task.cancel()
            return
        waiter = internals.awaited_by(self._main)
        # No other task sees this cancel, so it can still be put off if the step succeeds. The
        # workflow then knows that there is something to undo.
        step = waiter if isinstance(waiter, Request) and waiter.cancel_args is None else None
        self._main.cancel()
        if step is not None:
            step.keeps_success = True

    def _take_cancel_back(self) -> None:
        assert self._main is not None
        self.is_cancel_put_off = False
        self.was_cancelled = False
        self._main.uncancel()

    # The ending.

    def _is_stuck(self) -> bool:
        """Whether the last tasks wait for something that can no longer happen."""
        if self.is_waiting_for_host():
            return False
        task_reports.log_cancelled(self, self.pending_tasks())
        return True

    def _wind_down(self) -> bool:
        """Stops what the function has left behind. Returns whether any of that remains."""
        while self._finishing and not wind_down.is_finishing(self, self._finishing[-1]):
            self._finishing.pop()
        if not self._finishing:
            self._finishing = wind_down.next_stage(self)
        return bool(self._finishing) or wind_down.cancel_children(self)

    def _ending(self) -> wire.Ending:
        futures = *self._tasks, *self.failed_futures
        failed = [future for future in futures if internals.has_unread_error(future)]
        if (continuation := self._continuation) is not None:
            failed = [
                future
                for future in failed
                if not continuation.explains(internals.peek_error(future))
            ]
            if continuation.explains(self.error):
                self.error = None
        if self._fault is None and self.error is None:
            self.error = task_reports.first_unawaited_error(failed)
            if self.error is None:
                self.error = self.unawaited.first_error()
        if failed:
            unread = [future for future in failed if internals.has_unread_error(future)]
            task_reports.log_unread_errors(self, unread, reported=self._fault)
        if self._fault is None and self.error is None:
            if continuation is not None:
                return wire.Ending("returned", b"null")
            try:
                return wire.Ending("returned", self._function.encode_result(self._result))
            except (Exception, NotAllowedInWorkflow) as error:
                self.error = error
        self.error = self._fault or self.error
        assert self.error is not None
        return self._ending_with(self.error)

    def _ending_with(self, error: BaseException) -> wire.Ending:
        failure = self._function.describe_error(error)
        if self.was_cancelled and isinstance(error, asyncio.CancelledError):
            return wire.Ending("cancelled", failure.error, failure.traceback, permanent=True)
        if isinstance(error, ParamsTooLarge):
            return wire.Ending("too_large", str(error).encode(), failure.traceback)
        misfit = self._function.is_misfit(error)
        return wire.Ending(
            "raised", failure.error, failure.traceback, permanent=True, misfit=misfit
        )

    def _tear_down(self) -> None:
        self._is_closed = True
        was_replaying = self.is_replaying
        self.is_replaying = True  # which silences its output
        teardown.unwind_all(self, self._context)
        self.is_replaying = was_replaying
        self._ready.clear()
        self._unsent.clear()
        self._outstanding.clear()
        self._finishing.clear()
        self.failed_futures.clear()
        self.unread.clear()
        self._main = None
        self._result = None


def _keeping_messages(operations: list[turns.Operation]) -> list[turns.Operation]:
    """A run that fails puts no message back, as its retry replays the receives."""
    return [operation for operation in operations if not isinstance(operation, turns.PutBack)]
