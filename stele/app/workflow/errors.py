"""The mistakes that end a workflow, and the finding of the line that made one."""

import os
import sys
from types import FrameType
from typing import NoReturn

from stele.app.workflow.active import thread

_PLUMBING = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.join(os.path.dirname(os.__file__), "asyncio", ""),
)

Line = tuple[str, int]  # a file's path, and a line's number


class NotAllowedInWorkflow(BaseException):
    """A workflow did something that a replay could not repeat. Catching this does not save it."""


class NeverAwaited(RuntimeError):
    """A workflow created a step or a coroutine, and did not await it."""

    def __init__(self, name: str, line: Line | None) -> None:
        call = f"The call of {name} at {describe_line(line)}" if line else f"A call of {name}"
        super().__init__(f"{call} was never awaited. Add `await`.")


class Discarded(BaseException):
    """Unwinds the tasks of a run that is being torn down."""


def refuse(what: str, advice: str = "Move that into an activity.") -> NoReturn:
    """Ends the current run, and raises the reason in its code."""
    run = thread.run
    assert run is not None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and package_of(frame) != run.package:
        frame = frame.f_back
    where = f" ({describe_line((frame.f_code.co_filename, frame.f_lineno))})" if frame else ""
    error = NotAllowedInWorkflow(f"A workflow cannot {what}{where}. {advice}")
    run.abort(error)
    raise error


def calling_line() -> Line:
    """Returns the innermost line on the stack that is neither Stele's nor asyncio's."""
    frame = sys._getframe(2)
    while (path := frame.f_code.co_filename).startswith(_PLUMBING) and frame.f_back is not None:
        frame = frame.f_back
    return path, frame.f_lineno


def is_plumbing(frame: FrameType) -> bool:
    """Whether the frame's code is Stele's or asyncio's."""
    return frame.f_code.co_filename.startswith(_PLUMBING)


def describe_line(line: Line) -> str:
    """Leaves the folder out, as it differs between workers."""
    return f"{os.path.basename(line[0])}:{line[1]}"


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
