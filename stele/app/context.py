"""Tells a function which execution it is running as."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Current:
    """A running execution. `id` is the same on every attempt, and `attempt` counts from 1."""

    id: str
    attempt: int


current_execution: ContextVar[Current] = ContextVar("stele_execution")

# Set by a process that runs one attempt at a time, for the threads that its activity starts.
process_wide: Current | None = None


def current() -> Current:
    """Returns the execution of the activity or workflow that calls this."""
    execution = current_execution.get(process_wide)
    if execution is None:
        raise RuntimeError(
            "stele.current() works only in an activity or a workflow that Stele is running."
        )
    return execution
