"""Tells a function which execution it is running as."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stele.app.runtime.attempts import Attempt


@dataclass(frozen=True, slots=True)
class Current:
    """A running execution. `id` is the same on every attempt, and `attempt` counts from 1."""

    id: str
    attempt: int


current_execution: ContextVar[Current] = ContextVar("stele_execution")
current_attempt: ContextVar["Attempt | None"] = ContextVar("stele_attempt", default=None)

# Set by a process that runs one attempt at a time, for the threads that its activity starts.
process_wide: "Attempt | None" = None


def current() -> Current:
    """Returns the execution of the activity or workflow that calls this."""
    execution = current_execution.get(process_wide.current if process_wide else None)
    if execution is None:
        raise RuntimeError(
            "stele.current() works only in an activity or a workflow that Stele is running."
        )
    return execution


def attempt_for(call: str) -> "Attempt":
    """Returns the running attempt of an activity, or raises an error that names `call`."""
    attempt = current_attempt.get() or process_wide
    if attempt is None:
        raise RuntimeError(f"{call} works only in an activity or a workflow that Stele is running.")
    if attempt.output.is_closed:
        raise RuntimeError(f"{call} was called after its activity ended. Wait for that thread.")
    return attempt
