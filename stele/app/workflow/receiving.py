"""The step that `stele.receive` returns."""

from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from stele.app.messages import codec_of
from stele.app.workflow.errors import Line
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


def _receive(
    loop: "EventLoop", classes: Mapping[str, type], timeout_ms: int | None
) -> Generator[Any, Any, Any]:
    operation = turns.Receive(0, list(classes), timeout_ms)
    check_run(loop, operation)
    while (message := _message_in((yield from loop.wait_for_message(operation)))) is not None:
        try:
            return codec_of(classes[message.name]).decode(bytes(message.value))
        except ValueMismatch as mismatch:
            loop.reject_message(operation.number, str(mismatch))
        operation = turns.Receive(0, list(classes), resumes=operation.number)
    return None


def _message_in(answer: turns.Answer) -> _Message | None:
    if answer.refused is not None:
        raise Rejected(answer.refused.code, answer.refused.message)
    return _decode_outcome(answer.outcome).ok
