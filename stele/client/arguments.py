"""Validates and encodes the arguments of the Python client."""

import math
import numbers
from collections.abc import Mapping, Sequence, Set
from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import Any, TypedDict
from uuid import UUID

import msgspec

from stele_core.durations import SMALLEST_EPOCH_MS
from stele_core.exact_json import encode
from stele_core.execution_options import ExecutionOptions, check_options
from stele_core.streams import MAX_LINK_MS
from stele_core.text import suggest

Params = Sequence[Any] | Mapping[str, Any] | None
Time = datetime | timedelta | float | str
Timeout = float | timedelta | None
TagValue = str | int | UUID
Tags = Mapping[str, TagValue]

# As epoch seconds, the years 2001 to 5138. A number outside them was meant as something else.
_EARLIEST_SECONDS = 10**9


class SubmitOptions(TypedDict, total=False):
    """What any execution may be started with. An int or a UUID in a tag or a key becomes text."""

    tags: Tags | None
    priority: int | None
    debounce_key: str | int | UUID | None
    debounce_ms: int | None


class CallDeadline:
    """The moment at which a call's `timeout` ends, counted from now."""

    def __init__(self, timeout: Timeout) -> None:
        self.seconds = _timeout_seconds(timeout)
        self._end = monotonic() + self.seconds

    def remaining(self) -> float | None:
        return None if self.seconds == math.inf else self._end - monotonic()


def check_text(value: object, name: str) -> str:
    """Returns an id, a key or a name as text."""
    if isinstance(value, int | UUID) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, and is of type {type(value).__name__}.")
    if not value.isascii():
        encode(value, name)  # which refuses a lone surrogate
    return str.__str__(value)


def tags_as_text(tags: object) -> object:
    """Returns tags with each int or UUID as text. Anything else is left for `check_tags`."""
    if not isinstance(tags, Mapping):
        return tags
    return {name: _id_as_text(value) for name, value in tags.items()}


def check_submit_options(given: SubmitOptions) -> ExecutionOptions | None:
    """Returns the options, or None if there are none. Raises an error that names a wrong one."""
    known = SubmitOptions.__optional_keys__
    for name in given.keys() - known:
        hint = suggest(name, known) or f" The options are id, at, {', '.join(sorted(known))}."
        raise TypeError(f"There is no option {name}.{hint}")
    return check_options(
        tags_as_text(given.get("tags")),
        given.get("priority"),
        _id_as_text(given.get("debounce_key")),
        given.get("debounce_ms"),
    )


def encode_options(options: ExecutionOptions | None) -> list[str]:
    """Returns the options as fields of an invocation: names and values in turn."""
    fields: list[str] = []
    for name, value in msgspec.to_builtins(options or {}).items():
        fields += name, value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return fields


def _id_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | UUID) and not isinstance(value, bool) else value


def encode_params(params: object) -> bytes:
    """Returns one call's params as a JSON array or object."""
    if type(params) in (list, tuple, dict):
        return encode(params, "params")
    if isinstance(params, msgspec.Raw):
        return bytes(params)
    # These two would become arrays, and so be taken for several params.
    if not isinstance(params, bytes | bytearray | memoryview | Set):
        encoded = encode(params, "params")
        if encoded.startswith((b"[", b"{")):
            return encoded
    raise TypeError(
        f"params must be a list or a dict, and is of type {type(params).__name__}. To pass one "
        "value, write [value]."
    )


def encode_time(at: Time) -> str:
    """Returns the time in RFC 3339."""
    try:
        return _as_datetime(at).astimezone(UTC).isoformat()
    except OverflowError:
        raise ValueError("`at` must be in the years 1 to 9999.") from None


def encode_lifetime(expires: timedelta | float) -> str:
    """Returns for how long a link is valid, in milliseconds."""
    seconds = expires.total_seconds() if isinstance(expires, timedelta) else expires
    if not isinstance(seconds, int | float) or isinstance(seconds, bool):
        raise TypeError(
            f"`expires` must be seconds or a timedelta, and is of type {type(expires).__name__}."
        )
    if not 0 < seconds <= MAX_LINK_MS / 1000:
        raise ValueError(
            f"`expires` is {seconds:.15g} seconds. Give how long the link lasts, up to 365 days."
        )
    return str(math.ceil(seconds * 1000))


def encode_past_time(time: datetime | timedelta, name: str) -> str:
    """Returns a filter's time in RFC 3339. A timedelta says how long ago."""
    if isinstance(time, timedelta):
        time = datetime.now(UTC) - abs(time)
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise TypeError(f"`{name}` must be a datetime with a time zone, or how long ago.")
    return time.astimezone(UTC).isoformat()


def _as_datetime(at: object) -> datetime:
    if isinstance(at, timedelta):
        return datetime.now(UTC) + at
    if isinstance(at, numbers.Real) and not isinstance(at, bool):
        return _from_epoch_seconds(float(at))
    if isinstance(at, str):
        try:
            at = datetime.fromisoformat(at)
        except ValueError:
            raise ValueError(f"`at` is {at!r}. Write it as 2030-01-31T09:00:00Z.") from None
    if not isinstance(at, datetime):
        raise TypeError(
            "`at` must be a datetime with a time zone, a timedelta from now, or epoch seconds, "
            f"and is of type {type(at).__name__}."
        )
    if at.utcoffset() is None:
        raise ValueError("`at` needs a time zone, as in datetime.now(UTC).")
    return at


def _from_epoch_seconds(seconds: float) -> datetime:
    if _EARLIEST_SECONDS <= seconds < SMALLEST_EPOCH_MS:
        return datetime.fromtimestamp(seconds, UTC)
    if SMALLEST_EPOCH_MS <= seconds < 1000 * SMALLEST_EPOCH_MS:
        advice = "It looks like milliseconds, so divide it by 1000."
    else:
        advice = "For a delay, pass a timedelta, and for a date, a datetime with a time zone."
    raise ValueError(f"`at` is {seconds:.15g}, which is no likely time in epoch seconds. {advice}")


def _timeout_seconds(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if isinstance(timeout, timedelta):
        return timeout.total_seconds()
    if not isinstance(timeout, numbers.Real) or isinstance(timeout, bool):
        raise TypeError(
            f"`timeout` must be seconds or a timedelta, and is of type {type(timeout).__name__}."
        )
    seconds = float(timeout)
    if math.isnan(seconds):
        raise ValueError("`timeout` is nan. Give seconds, or None to wait for ever.")
    if _EARLIEST_SECONDS < seconds < 10 * _EARLIEST_SECONDS:
        raise ValueError(
            f"`timeout` is {seconds:.15g} seconds, which looks like a time and not a duration. "
            "Subtract time.time() from it."
        )
    return seconds
