"""The tasks of a workflow that has messages. They note who waits for them and who reads them."""

import asyncio
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from stele.app import internals
from stele.app.workflow.effects import only_guards_cancel
from stele.app.workflow.errors import describe_line, is_plumbing
from stele.app.workflow.futures import Task

if TYPE_CHECKING:
    from stele.app.workflow.loop import EventLoop
    from stele.app.workflow.unread import Delivery

    _Future = asyncio.Future[Any]
else:
    _Future = object


class MessageHolder(_Future):
    """A future whose result may be all that is left of a message.

    The message is the workflow's only once its own code looks at the future. What asyncio reads
    for a `wait`, a `gather` or a `TaskGroup` does not count.
    """

    __slots__ = ()
    _loop: "EventLoop"

    waiter: "MessageHolder | None" = None  # the latest to have made, awaited or looked at it
    has_lost = False  # whatever waited for it has given up
    is_dismissed = False  # it was cancelled after it had finished, and keeps its result
    is_reported = False  # a `wait` has returned it as done
    has_reader = False  # it has a callback of the workflow's own
    group: asyncio.TaskGroup | None = None
    undone_by: BaseException | None = None  # raised in place of a result whose message went back

    def deliveries(self) -> "list[Delivery]":
        """Returns the messages that are in its result, and that nothing has read."""
        raise NotImplementedError

    def is_finished(self) -> bool:
        """As `done`, which would count as looking at it."""
        return asyncio.Future.done(self)

    def is_abandoned(self) -> bool:
        """Whether it has lost a wait, or works only for something that has."""
        seen: set[int] = set()
        holder: MessageHolder | None = self
        while holder is not None and id(holder) not in seen:
            if holder.has_lost or holder.is_dismissed:
                return True
            seen.add(id(holder))
            holder = holder.waiter
        return False

    def note_wanted(self) -> None:
        self.has_lost = False
        task = asyncio.current_task(self._loop)
        if isinstance(task, MessageTask) and task is not self:
            self.waiter = task

    def note_read(self) -> None:
        self._loop.unread.pass_to_reader(self.deliveries())

    def cancel(self, msg: Any = None) -> bool:
        if not self.is_finished() or not (deliveries := self.deliveries()):
            return super().cancel(msg)
        if self.is_reported or any(delivery.may_be_used for delivery in deliveries):
            self.is_dismissed = True
            return False
        self._loop.unread.give_up(deliveries, asyncio.CancelledError())
        return True

    def done(self) -> bool:
        self._note_look()
        return super().done()

    def cancelled(self) -> bool:
        self._note_look()
        return isinstance(self.undone_by, asyncio.CancelledError) or super().cancelled()

    def exception(self) -> BaseException | None:
        self._note_look()
        if isinstance(self.undone_by, asyncio.CancelledError):
            raise self.undone_by
        return self.undone_by or super().exception()

    def result(self) -> Any:
        if self.undone_by is not None:
            raise self.undone_by
        result = super().result()
        # With no task, asyncio is waking the task that awaits it, or filling in a `gather`.
        if asyncio.current_task(self._loop) or not is_plumbing(sys._getframe(1)):
            self.note_read()
        return result

    def add_done_callback(self, callback: Any, /, **options: Any) -> None:
        owner = getattr(callback, "__self__", None)
        if isinstance(owner, asyncio.TaskGroup):
            self.group = owner
        elif not isinstance(owner, asyncio.Task) and not is_plumbing(sys._getframe(1)):
            self.has_reader = True
            self._loop.unread.keep(self.deliveries())
        self.note_wanted()
        super().add_done_callback(callback, **options)

    def __await__(self) -> Generator[Any, None, Any]:
        if self.undone_by is not None:
            raise self.undone_by
        result = yield from super().__await__()
        self.note_read()
        return result

    def _note_look(self) -> None:
        caller = sys._getframe(2)
        if is_plumbing(caller):
            return
        self.note_wanted()
        if not self.deliveries():
            return
        if only_guards_cancel(caller.f_code, caller.f_lasti):
            self.is_dismissed = True
        else:
            self.note_read()


class MessageTask(MessageHolder, Task):
    """A task that may receive messages, or read them from other tasks."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.held: list[Delivery] = []
        super().__init__(*args, **options)
        self.note_wanted()

    def deliveries(self) -> "list[Delivery]":
        return list(self.held) if self.held and internals.has_result(self) else []

    def leave_group(self, group: asyncio.TaskGroup, has_succeeded: bool) -> None:
        self._loop.unread.leave_group(group, has_succeeded)

    def describe_origin(self) -> str:
        return f"The task {self.describe()} from {describe_line(self.line)}"


def note_lost(future: "asyncio.Future[Any]") -> None:
    """Notes that one wait for a future has ended without it."""
    if isinstance(future, MessageHolder) and not internals.has_callbacks(future):
        future.has_lost = True
