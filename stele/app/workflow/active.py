"""Tracks which run's code, if any, is executing on each thread."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stele.app.workflow.run import WorkflowLoop


class _ThreadState(threading.local):
    run: "WorkflowLoop | None" = None


thread = _ThreadState()


def current_run() -> "WorkflowLoop | None":
    """Returns the run whose code is executing on this thread."""
    return thread.run


@contextlib.contextmanager
def outside_run() -> Iterator[None]:
    """Gives a block the real clock and entropy, and no guards."""
    run = thread.run
    thread.run = None
    try:
        yield
    finally:
        thread.run = run
