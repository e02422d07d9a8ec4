"""The step that `stele.receive` returns, and the future that it waits for."""

import asyncio
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from stele.app.messages import decode_message
from stele.app.workflow.errors import Line
from stele.app.workflow.futures import Request
from stele.app.workflow.message_tasks import MessageTask
from stele.app.workflow.step import Step, check_run
from stele.errors import Rejected, ValueMismatch
from stele_core.apps import turns

if TYPE_CHECKING:
    from stele.app.workflow.loop import EventLoop


class _Message(msgspec.Struct, gc=False):
    name: str
    value: msgspec.Raw


class _Outcome(msgspec.Struct, gc=False):
    ok: _Message | None = None  # None if it timed out, or an operator cancelled its timer


_decode_outcome = msgspec.json.Decoder(_Outcome).decode


class ReceiveStep(Step[Any]):
    """Waits for a message whose value fits its class, and rejects those that do not."""

    __slots__ = ("_classes", "_timeout_ms")

    def __init__(
        self, loop: "EventLoop", classes: Mapping[str, type], timeout_ms: int | None, line: Line
    ) -> None:
        super().__init__(loop, turns.Receive(0, list(classes), timeout_ms), _message_in, line)
        self._classes = classes
        self._timeout_ms = timeout_ms

    def _perform(self) -> Generator[Any, Any, Any]:
        return _receive(self._loop, self._classes, self._timeout_ms)


class MessageRequest(Request):
    """The future of a receive. A cancel acts at once, as the host puts back any message."""

    __slots__ = ("_deadline", "abandoned_in", "names", "task")
    operation: turns.Receive

    def __init__(
        self,
        loop: "EventLoop",
        operation: turns.Receive,
        task: MessageTask | None,
        deadline: int | None,
    ) -> None:
        super().__init__(loop, operation)
        self.names = operation.names
        self.task = task  # unless that runs the workflow's function
        self.abandoned_in = 0  # the turn in which its task lost a wait, if it has
        self._deadline = deadline

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        self._loop.give_up(self)
        return asyncio.Future.cancel(self, msg)

    def listen_for(self, names: list[str]) -> None:
        """Replaces the host's receive with one for some of the names, or for none of them."""
        if names == self.operation.names:
            return
        self._loop.give_up(self, before_receives=True)
        timeout_ms = self._deadline and self._deadline - self._loop.read_clock()
        self.operation = turns.Receive(0, names, timeout_ms, may_put_back=True)
        if names:
            self._loop.send_request(self)


def _receive(
    loop: "EventLoop", classes: Mapping[str, type], timeout_ms: int | None
) -> Generator[Any, Any, Any]:
    operation = turns.Receive(0, list(classes), timeout_ms)
    check_run(loop, operation)
    task = loop.unread.side_task()
    deadline = None
    if task is not None:
        operation.may_put_back = True
        if timeout_ms is not None:
            deadline = loop.read_clock() + timeout_ms
    while True:
        request = MessageRequest(loop, operation, task, deadline)
        loop.unread.requests.append(request)
        loop.send_request(request)
        if (message := _message_in((yield from request))) is None:
            return None
        number = request.operation.number
        try:
            value = decode_message(classes[message.name], bytes(message.value))
        except ValueMismatch as mismatch:
            loop.reject_message(number, str(mismatch))
            operation = replace(operation, number=0, timeout_ms=None, resumes=number)
            continue
        if task is not None:
            loop.unread.note_message(task, number, message.name)
        return value


def _message_in(answer: turns.Answer) -> _Message | None:
    if answer.refused is not None:
        raise Rejected(answer.refused.code, answer.refused.message)
    return _decode_outcome(answer.outcome).ok
