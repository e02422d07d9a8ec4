"""The API of a sandboxed Python workflow. Runs in the guest."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from componentize_py_types import Err as Err
from stele_adapter import checks, format_2
from stele_adapter.calls import Cancelled as Cancelled
from wit_world.imports import execution, time, workflow_support

_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
_OMITTED: Any = object()  # not None, as an unset variable must not mean "now"


def when(moment: timedelta | datetime = _OMITTED) -> Any:
    """Converts a duration or a time to a `schedule-at`. With no argument, it means now."""
    if moment is _OMITTED or (moment is None and format_2.replaying):
        return time.ScheduleAt_Now()
    if moment is None:
        raise TypeError("The time to wait for is None. For no wait, give timedelta(0).")
    if isinstance(moment, timedelta):
        if moment < timedelta() and not format_2.replaying:
            raise ValueError(
                f"The duration is negative ({moment.total_seconds():g} s). "
                "To wait for a time that may have passed, give that datetime."
            )
        return time.ScheduleAt_In(time.Duration_Milliseconds(_milliseconds(moment)))
    if not isinstance(moment, datetime):
        raise TypeError(f"{moment!r} is no timedelta or datetime. Name a unit: sleep(seconds=5).")
    since_epoch = moment.astimezone(UTC) - _EPOCH
    if since_epoch < timedelta() and not format_2.replaying:
        raise ValueError(f"{moment.isoformat()} is before 1970. Give a later time.")
    seconds, ms = divmod(_milliseconds(since_epoch), 1000)
    return time.ScheduleAt_At(time.Datetime(seconds, ms * 1_000_000))


def _milliseconds(duration: timedelta) -> int:
    """Rounds up, so that no wait ends early."""
    if format_2.replaying:
        return max(duration // _MILLISECOND, 0)
    return -(-duration // _MILLISECOND)


def sleep(
    moment: timedelta | datetime = _OMITTED, *, name: str | None = None, **units: float
) -> datetime:
    """Wait durably, as in `sleep(days=30)`. Returns the time at which it was due."""
    if units and moment is not _OMITTED and not format_2.replaying:
        raise TypeError(f"sleep() was given both {moment!r} and {', '.join(units)}. Give one.")
    due = workflow_support.sleep(when(timedelta(**units) if units else moment), name)
    return _EPOCH + timedelta(seconds=due.seconds, microseconds=due.nanoseconds // 1000)


def now() -> datetime:
    """Returns the current time, which is recorded so that a replay repeats it."""
    return sleep()


def join_set(name: str | None = None) -> Any:
    """Creates a join set. Use it in a `with` block, whose end closes it."""
    if name is None:
        return workflow_support.join_set_create()
    return workflow_support.join_set_create_named(name)


def call(function: str, *params: object) -> Any:
    """Call a function by its full name, with values in their JSON forms."""
    interface, _, name = function.rpartition(".")
    if not format_2.replaying:
        params = checks.apply(checks.check_json, params, f"{function}: params")
    try:
        outcome = workflow_support.call_json(
            execution.Function(interface, name), json.dumps(params)
        )
    except Err as error:
        refusal = error.value
        if isinstance(refusal, execution.ScheduleJsonError_TypeCheckError):
            if format_2.replaying:
                raise
            raise TypeError(refusal.value) from None
        if refusal is not None and not isinstance(refusal, str):
            raise
        outcome = error
    value = None if outcome.value is None else json.loads(outcome.value)
    if isinstance(outcome, Err):
        raise Err(value)
    return value
