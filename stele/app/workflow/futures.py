"""Futures and tasks that hash by creation number, so that sets of them have a repeatable order."""

import asyncio
import sys
from typing import TYPE_CHECKING, Any

from stele.app import internals
from stele.app.workflow.errors import Line
from stele_core.apps import turns

if TYPE_CHECKING:
    from stele.app.workflow.loop import EventLoop

StepOperation = turns.Call | turns.Start | turns.Receive


class Future(asyncio.Future[Any]):
    """A future of a workflow's loop."""

    __slots__ = ("number",)
    number: int
    _loop: "EventLoop"

    def __hash__(self) -> int:
        return self.number

    def set_exception(self, exception: type | BaseException, /) -> None:
        super().set_exception(exception)
        self._loop.failed_futures.append(self)


class Task(asyncio.Task[Any]):
    """A task of a workflow's loop."""

    __slots__ = (
        "creator",
        "is_shielded",
        "is_watched",
        "line",
        "must_finish",
        "number",
        "stop_requests",
    )
    _loop: "EventLoop"

    def __init__(self, coro: Any, number: int, line: Line, **options: Any) -> None:
        self.number = number
        self.line = line  # that created it
        self.creator: int = getattr(asyncio.current_task(), "number", 0)
        self.stop_requests = 0  # the cancels that were meant for the whole task
        self.is_shielded = False
        self.must_finish = False  # the run's ending waits for it, and does not cancel it
        self.is_watched = False  # by `wait`, `as_completed` or `shield`, which may not read it
        super().__init__(coro, **options)
        # Every run has a task 1, and they would all collide in asyncio's set of tasks.
        internals.unregister_task(self)

    def __hash__(self) -> int:
        return self.number

    def cancel(self, msg: Any = None) -> bool:
        if not self.done():
            caller = sys._getframe(1)
            if caller.f_code.co_qualname == "MessageHolder.cancel":
                caller = caller.f_back or caller
            canceller = caller.f_code.co_qualname
            self._loop.unawaited.excuse_held_by(self.get_coro())
            if self._loop.is_delivering_cancel and canceller in internals.GROUP_CANCELLERS:
                self._let_step_succeed()
            # `cancelling()` would not do: before Python 3.13, a TaskGroup can leave it raised.
            if canceller not in internals.SCOPE_CANCELLERS:
                self.stop_requests += 1
                self.must_finish = True
        return super().cancel(msg)

    def cancel_again(self) -> None:
        """Repeats a cancel that was put off while the task took its step's result."""
        if not self.done():
            super().uncancel()
            super().cancel()

    def _let_step_succeed(self) -> None:
        request = internals.awaited_by(self)
        if type(request) is Request and request.cancel_args is None:
            request.group_member = self

    def uncancel(self) -> int:
        remaining = super().uncancel()
        if not remaining:
            self.must_finish = False
        return remaining

    def describe(self) -> str:
        return str(getattr(self.get_coro(), "__qualname__", self.get_name()))


class Request(asyncio.Future[turns.Answer]):
    """The future of a step. Once the host has it, a cancel takes effect when the host answers.

    So the code after a timeout never runs beside the child that timed out.
    """

    __slots__ = (
        "cancel_args",
        "cancel_turn",
        "follows_cancel",
        "group_member",
        "is_protected",
        "keeps_success",
        "operation",
    )
    _loop: "EventLoop"

    def __init__(self, loop: "EventLoop", operation: StepOperation) -> None:
        super().__init__(loop=loop)
        self.operation = operation  # whose number is 0 until it is sent
        self.cancel_args: tuple[Any] | None = None
        self.cancel_turn = 0
        self.keeps_success = False  # if it succeeds despite its cancel, the cancel is put off
        self.group_member: Task | None = None  # likewise for this task of a `gather` or a group
        self.follows_cancel = loop.was_cancelled  # it began after the cancel from outside
        self.is_protected = type(operation) is turns.Start  # the host is not asked to stop it

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        if self.cancel_args is not None:
            self.keeps_success = False
            self.group_member = None
            # As for a coroutine, cancels that come together are one. A later one stops the wait.
            return self.cancel_turn == self._loop.turn or super().cancel(msg)
        if not self.operation.number and not self.is_protected:
            self._loop.withdraw(self)
            return super().cancel(msg)
        self.cancel_args = (msg,)
        self.cancel_turn = self._loop.turn
        if not self.is_protected:
            self._loop.send_cancel(self.operation.number)
        return True

    def settle(self, answer: turns.Answer) -> None:
        if self.done():
            return
        if self.cancel_args is None:
            self.set_result(answer)
            return
        has_succeeded = bytes(answer.outcome).startswith(b'{"ok"')
        if has_succeeded and self.keeps_success:
            self.set_result(answer)
            self._loop.is_cancel_put_off = True
            return
        if has_succeeded and self.group_member is not None:
            self.set_result(answer)
            self._loop.call_soon(self.group_member.cancel_again)
            return
        if has_succeeded and not self.is_protected:
            self._loop.log(
                "warn",
                f"{self.operation.function} succeeded as {answer.id} before its cancel took "
                "effect. The workflow got CancelledError in place of the result.",
            )
        super().cancel(*self.cancel_args)


class Timer(asyncio.TimerHandle):
    """A callback that waits for one of the host's timers."""

    __slots__ = ("operation",)
    operation: turns.Timer  # whose number is 0 until it is sent
