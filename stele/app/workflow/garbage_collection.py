"""Keeps garbage collection out of a run.

The collector runs finalizers of anyone's objects, and callbacks such as a profiler's, at moments
that differ on each replay.
"""

import gc
from typing import TYPE_CHECKING

from stele.app.workflow.active import thread

if TYPE_CHECKING:
    from stele.app.workflow.run import WorkflowLoop

_interrupted: "WorkflowLoop | None" = None  # only one collection happens at a time


def exempt() -> None:
    """Has the first callback of a collection leave the run, and the last rejoin it."""
    callbacks = gc.callbacks
    if callbacks and callbacks[0] is _leave_run and callbacks[-1] is _rejoin_run:
        return
    others = [callback for callback in callbacks if callback not in (_leave_run, _rejoin_run)]
    callbacks[:] = [_leave_run, *others, _rejoin_run]


def _leave_run(phase: str, _info: dict[str, int]) -> None:
    global _interrupted
    if phase == "start":
        _interrupted = thread.run
        thread.run = None


def _rejoin_run(phase: str, _info: dict[str, int]) -> None:
    global _interrupted
    if phase == "stop":
        thread.run = _interrupted
        _interrupted = None
