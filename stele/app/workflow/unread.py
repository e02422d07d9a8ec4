"""Keeps a message from vanishing in a task whose result the workflow never reads."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stele.app import internals
from stele.app.workflow.effects import may_act
from stele.app.workflow.message_tasks import MessageHolder, MessageTask
from stele_core.apps import turns
from stele_core.text import encodable

if TYPE_CHECKING:
    from stele.app.workflow.loop import EventLoop
    from stele.app.workflow.receiving import MessageRequest


@dataclass(slots=True)
class Delivery:
    """A message that a task has been given, and that may have gone no further."""

    number: int  # of its receive
    name: str
    task: MessageTask
    may_be_used: bool = False  # a task that had it ran code that could have acted on it


class UnreadMessages:
    """The receives of a run's tasks, and the messages in them that its code has yet to read.

    A message that nothing can have acted on goes back to the inbox. One that a task only may have
    acted on is rejected, as putting it back might deliver it twice.
    """

    def __init__(self, loop: "EventLoop") -> None:
        self._loop = loop
        self.main: asyncio.Task[object] | None = None
        self.requests: list[MessageRequest] = []  # the receives, oldest first
        self._deliveries: dict[int, Delivery] = {}  # by number
        self._turn = 0

    def side_task(self) -> MessageTask | None:
        """Returns the running task, unless it is the one that runs the workflow's function."""
        task = asyncio.current_task(self._loop)
        return task if isinstance(task, MessageTask) and task is not self.main else None

    def note_message(self, task: MessageTask, number: int, name: str) -> None:
        delivery = Delivery(number, name, task)
        self._deliveries[number] = delivery
        task.held.append(delivery)
        self.pass_to_reader([delivery])

    def pass_to_reader(self, deliveries: list[Delivery]) -> None:
        """Moves messages to the running task, whose own result may go unread in turn."""
        if not deliveries:
            return
        reader = self.side_task()
        if reader is None or reader.has_reader:
            self.keep(deliveries)
            return
        may_be_used = may_act(reader)
        for delivery in deliveries:
            delivery.task.held.remove(delivery)
            reader.held.append(delivery)
            delivery.task = reader
            delivery.may_be_used |= may_be_used

    def keep(self, deliveries: Iterable[Delivery]) -> None:
        """Notes that the workflow has these messages for good."""
        for delivery in deliveries:
            delivery.task.held.remove(delivery)
            del self._deliveries[delivery.number]

    def give_up(self, deliveries: list[Delivery], error: BaseException | None = None) -> None:
        """Puts messages back or rejects them. Their tasks then raise `error` if they are read."""
        for delivery in deliveries:
            origin = delivery.task.describe_origin()
            put_back = turns.PutBack(delivery.number)
            if delivery.may_be_used:
                put_back.reason = encodable(
                    f"{origin} received it and returned a value, which nothing read. Await the "
                    "task, or return None from it if it has dealt with the message."
                )
            else:
                _undo(delivery.task, error or _passed_on(origin, delivery.name))
            self._loop.send_before_receives(put_back)
        self.keep(deliveries)

    def leave_group(self, group: asyncio.TaskGroup, has_succeeded: bool) -> None:
        """The code after a group that has succeeded knows that each of its tasks has finished."""
        for task in self._holders():
            if task.group is group and has_succeeded:
                task.note_read()
            elif task.group is group:
                task.has_lost = True

    def end_turn(self) -> None:
        """Has the tasks that lost a wait give way to the receives that the code waits for."""
        self.requests = [request for request in self.requests if not request.done()]
        wanted: set[str] = set()
        abandoned = defaultdict[int, list["MessageRequest"]](list)  # by the turn of their loss
        self._turn += 1
        for request in self.requests:
            if request.task is not None and request.task.is_abandoned():
                request.abandoned_in = request.abandoned_in or self._turn
                abandoned[request.abandoned_in].append(request)
            else:
                request.abandoned_in = 0
                request.listen_for(request.names)
                wanted.update(request.names)
        # A later loser goes first. Those that lost together keep their order.
        taken = set(wanted)
        for turn in sorted(abandoned, reverse=True):
            for request in abandoned[turn]:
                request.listen_for([name for name in request.names if name not in taken])
            taken.update(*(request.names for request in abandoned[turn]))
        self._review_tasks()
        for task in self._holders():
            is_needed = any(delivery.name in wanted for delivery in task.held)
            if is_needed and task.is_abandoned():
                self.give_up(task.held.copy())

    def end_run(self) -> None:
        self._review_tasks()
        self.give_up(list(self._deliveries.values()))

    def clear(self) -> None:
        self.main = None
        self.requests.clear()

    def _holders(self) -> list[MessageTask]:
        return list(dict.fromkeys(delivery.task for delivery in self._deliveries.values()))

    def _review_tasks(self) -> None:
        """Settles the messages of the tasks that have used them, or have been cancelled."""
        for task in self._holders():
            if internals.peek_result(task) is None:  # it has gone on, or has nothing to give
                self.keep([delivery for delivery in task.held if delivery.may_be_used])
            if asyncio.Future.cancelled(task):
                self.give_up(task.held.copy(), asyncio.CancelledError())
            elif internals.peek_error(task) is not None:
                self.keep(task.held.copy())


def _undo(task: MessageTask, error: BaseException) -> None:
    """Takes away the result of a task, and of each `gather` that has copied it."""
    is_cancel = isinstance(error, asyncio.CancelledError)  # which asyncio passes on to the pending
    holder: MessageHolder | None = task
    while holder is not None and (internals.has_result(holder) or not is_cancel):
        holder.undone_by = error
        holder = None if isinstance(holder.waiter, MessageTask) else holder.waiter


def _passed_on(origin: str, name: str) -> RuntimeError:
    return RuntimeError(
        f"{origin} has no result. Nothing was waiting for it, so its message {name} went to a "
        "later receive. Read the task before you receive that message elsewhere."
    )
