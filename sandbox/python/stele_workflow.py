"""The engine, as a Python workflow sees it. Runs in the guest."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from componentize_py_types import Err as Err
from wit_world.imports import execution, time, workflow_support

_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


def when(moment: timedelta | datetime | None = None) -> Any:
    """A `schedule-at`: after so long, at that time, or now."""
    if moment is None:
        return time.ScheduleAt_Now()
    if isinstance(moment, timedelta):
        return time.ScheduleAt_In(time.Duration_Milliseconds(max(moment // _MILLISECOND, 0)))
    if not isinstance(moment, datetime):
        raise TypeError(f"{moment!r} is no timedelta or datetime. Name a unit: sleep(seconds=5).")
    seconds, ms = divmod(max((moment.astimezone(UTC) - _EPOCH) // _MILLISECOND, 0), 1000)
    return time.ScheduleAt_At(time.Datetime(seconds, ms * 1_000_000))


def sleep(
    moment: timedelta | datetime | None = None, *, name: str | None = None, **units: float
) -> datetime:
    """Wait durably, as in `sleep(days=30)`. Returns the time at which it was due."""
    due = workflow_support.sleep(when(timedelta(**units) if units else moment), name)
    return _EPOCH + timedelta(seconds=due.seconds, microseconds=due.nanoseconds // 1000)


def now() -> datetime:
    """The real time, which a replay repeats."""
    return sleep()


def join_set(name: str | None = None) -> Any:
    """For a `with` block, whose end closes it."""
    if name is None:
        return workflow_support.join_set_create()
    return workflow_support.join_set_create_named(name)


def call(function: str, *params: object) -> Any:
    """Call a function by its full name, with values in their JSON forms."""
    interface, _, name = function.rpartition(".")
    outcome = workflow_support.call_json(execution.Function(interface, name), json.dumps(params))
    value = None if outcome.value is None else json.loads(outcome.value)
    if isinstance(outcome, Err):
        raise Err(value)
    return value
