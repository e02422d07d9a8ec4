"""A call that starts when it is awaited, and the finding of those that never were."""

import inspect
import opcode
import sys
import warnings
from collections.abc import Callable, Coroutine, Generator
from types import CoroutineType, FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from stele.app import internals
from stele.app.workflow.active import thread
from stele.app.workflow.errors import Line, NeverAwaited, refuse
from stele.app.workflow.futures import StepOperation
from stele_core.apps import turns

if TYPE_CHECKING:
    from stele.app.workflow.loop import EventLoop

T = TypeVar("T")

_POP_TOP = opcode.opmap["POP_TOP"]
_CACHE = bytes([opcode.opmap["CACHE"]])


class Step(Coroutine[Any, Any, T]):
    """The coroutine that calling an activity or a workflow returns."""

    __slots__ = ("_decode", "_generator", "_loop", "_operation", "number")

    def __init__(
        self,
        loop: "EventLoop",
        operation: StepOperation,
        decode: Callable[[turns.Answer], T],
        line: Line,
    ) -> None:
        self._loop = loop
        self._operation = operation
        self._decode = decode
        self._generator: Generator[Any, Any, T] | None = None
        self.number = loop.unawaited.add(operation.function, line)

    def __hash__(self) -> int:
        return self.number

    def __repr__(self) -> str:
        return f"<step {self._operation.function}>"

    def __getattr__(self, name: str) -> str:
        if name in ("__name__", "__qualname__"):  # which name its task
            return self._operation.function
        raise AttributeError(
            f"The call of {self._operation.function} has no attribute {name!r}. "
            "To get its result, add `await`."
        )

    def __await__(self) -> Generator[Any, Any, T]:
        if self._generator is not None:
            raise RuntimeError(
                f"This call of {self._operation.function} was already awaited. Call it again, or "
                "make it a task, which can be awaited many times."
            )
        return self._begin()

    def send(self, value: Any, /) -> Any:
        return (self._generator or self._begin()).send(value)

    def throw(self, *error: Any) -> Any:
        return (self._generator or self._begin()).throw(*error)

    def close(self) -> None:
        (self._generator or self._begin()).close()

    def __del__(self) -> None:
        if self._generator is None and thread.run is self._loop:
            _abort_if_dropped(self._operation.function, sys._getframe().f_back)

    def _begin(self) -> Generator[Any, Any, T]:
        self._loop.unawaited.discard(self.number)
        self._generator = self._perform()
        return self._generator

    def _perform(self) -> Generator[Any, Any, T]:
        return _request(self._loop, self._operation, self._decode)


def _request(
    loop: "EventLoop", operation: StepOperation, decode: Callable[[turns.Answer], T]
) -> Generator[Any, Any, T]:
    check_run(loop, operation)
    return decode((yield from loop.request(operation)))


def check_run(loop: "EventLoop", operation: StepOperation) -> None:
    """Raises unless a step is being awaited in the run that made it."""
    if thread.run is not loop:
        if thread.run is None:
            raise RuntimeError(f"This call of {operation.function} belongs to a workflow's run.")
        refuse(f"await another run's call of {operation.function}", "Call it again in this run.")


class UnawaitedSteps:
    """The steps and plain coroutines of one run that have been created and have not begun."""

    __slots__ = ("_count", "_dropped", "_excused", "_steps")

    def __init__(self) -> None:
        self._count = 0
        self._steps: dict[int, tuple[str, Line]] = {}
        self._excused: set[int] = set()  # the ids of plain coroutines that need not be awaited
        self._dropped: NeverAwaited | None = None  # for the first that was freed unstarted

    def add(self, function: str, line: Line) -> int:
        self._count += 1
        self._steps[self._count] = function, line
        return self._count

    def discard(self, number: int) -> None:
        self._steps.pop(number, None)

    def add_dropped(self, coroutine: Any) -> None:
        """Notes that a plain coroutine was freed before it began."""
        if id(coroutine) in self._excused:
            self._excused.remove(id(coroutine))
        elif self._dropped is None:
            self._dropped = NeverAwaited(coroutine.__qualname__, None)

    def first_error(self) -> NeverAwaited | None:
        return NeverAwaited(*next(iter(self._steps.values()))) if self._steps else self._dropped

    def excuse_held_by(self, coroutine: Any) -> None:
        """Forgets the steps in the variables of a cancelled task, which might have awaited them."""
        while (frame := getattr(coroutine, "cr_frame", None)) is not None:
            for value in frame.f_locals.values():
                self._excuse(value, depth=2)
            coroutine = coroutine.cr_await

    def _excuse(self, value: Any, depth: int) -> None:
        kind = type(value)
        if kind is Step:
            self.discard(value.number)
        elif kind is CoroutineType:
            if inspect.getcoroutinestate(value) == inspect.CORO_CREATED:
                self._excused.add(id(value))
        elif depth and kind in (list, tuple, set, dict):
            for item in value.values() if kind is dict else value:
                self._excuse(item, depth - 1)


def install() -> None:
    """Makes a forgotten `await` of any other coroutine, such as `asyncio.sleep`, an error too."""

    def warn_unawaited(coroutine: Any) -> None:
        if _abort_if_dropped(coroutine.__qualname__, sys._getframe().f_back):
            return
        if thread.run is not None:
            thread.run.unawaited.add_dropped(coroutine)
        elif coroutine.cr_origin is not None:
            original(coroutine)
        else:  # the original would blame this file
            message = f"coroutine '{coroutine.__qualname__}' was never awaited"
            warnings.warn(message, RuntimeWarning, stacklevel=2, source=coroutine)

    original = internals.replace_unawaited_warning(warn_unawaited)


def is_discarding(frame: FrameType | None) -> bool:
    """Whether the frame is dropping a value that no variable holds.

    Any other moment at which an object is freed may depend on the garbage collector.
    """
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == _POP_TOP


def _abort_if_dropped(name: str, frame: FrameType | None) -> bool:
    """Ends the run if the frame is discarding the value of a statement that is only a call."""
    run = thread.run
    if run is None or frame is None or not is_discarding(frame):
        return False
    earlier_opcodes = frame.f_code.co_code[: frame.f_lasti : 2].rstrip(_CACHE)
    if not opcode.opname[earlier_opcodes[-1]].startswith("CALL"):
        return False
    run.abort(NeverAwaited(name, (frame.f_code.co_filename, frame.f_lineno)))
    return True
