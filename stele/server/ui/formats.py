"""Template filters for values, times and states. Text that a user supplied is truncated."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import Raw

from broker.catalog.definitions import Function
from journal.model.execution import ExecutionState, Phase
from journal.read.listing import Estimate
from stele_core import ids
from stele_core.durations import MINUTE, SYMBOLS
from stele_core.text import moment, plural, printable

MAX_VALUE_LENGTH = 16_000

_UNITS = tuple(reversed(SYMBOLS.items()))  # longest first
# In indented JSON, an array or object of a few scalars. No string there holds a line break.
_LEAF = re.compile(r"([\[{])\n((?:.{0,80}[^\[{\n]\n){1,4}?) *([\]}])")
_FAILURES = {"uncategorized": "failed", "nondeterminism_detected": "nondeterministic"}
_TONES = {
    "ok": "ok",
    "continued": "ok",
    "cancelled": "idle",
    "running": "busy",
    "queued": "idle",
    "paused": "idle",
}


class State(NamedTuple):
    """An execution's state as a badge shows it."""

    word: str
    tone: str  # ok, err, busy, wait or idle, which the style sheet colours


def state(execution: ExecutionState) -> State:
    return named_state(execution.outcome or execution.phase)


def named_state(name: str) -> State:
    """Return the badge for a kind of outcome, or for a phase."""
    tone = _TONES.get(name, "wait" if name in get_args(Phase) else "err")
    return State(_FAILURES.get(name, name.replace("_", " ")), tone)


def cut(text: str, longest: int) -> str:
    left = len(text) - longest
    return text if left <= 0 else f"{text[:longest]}… ({left:,} more characters)"


def value(json: Raw | bytes, longest: int = MAX_VALUE_LENGTH) -> str:
    """Format JSON on one line if it is short, or else indented. Large values are never parsed."""
    if len(json) > longest:
        start = bytes(memoryview(json)[:longest]).decode(errors="replace")
        return f"{start}… ({len(json) - longest:,} more bytes)"
    text = bytes(json).decode(errors="replace")
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        laid_out = msgspec.json.format(text, indent=2 if len(text) > 60 else 0)
        return _LEAF.sub(_on_one_line, laid_out) if len(laid_out) <= 2 * longest else text
    return text


def _on_one_line(leaf: re.Match[str]) -> str:
    members = " ".join(line.strip(" ") for line in leaf[2].split("\n")[:-1])
    return f"{leaf[1]}{members}{leaf[3]}" if len(members) <= 60 else leaf[0]


def params_preview(params: Raw) -> str:
    """Format the start of a step's params like a call's arguments, to tell steps apart."""
    start = bytes(memoryview(params)[:60]).decode(errors="replace").removeprefix("[")
    return f"({start.removesuffix(']') if len(params) <= 60 else start + '…'})"


class _PythonError(msgspec.Struct):
    """The `err` that a Python app makes of an exception."""

    type: str
    message: str
    args: Raw


def error(outcome: Raw) -> str:
    """Return a one-line description of a failed outcome."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        parts = msgspec.json.decode(outcome, type=dict[str, Raw])
        if failed := parts.get("execution_failed"):
            return cut(msgspec.json.decode(failed)["reason"], 300)
        outcome = parts.get("err", outcome)
        err = msgspec.json.decode(outcome, type=str | _PythonError)
        text = err if isinstance(err, str) else f"{err.type}: {err.message}".removesuffix(": ")
        return cut(text, 300)
    return value(outcome, 300)


def for_review(given: object, longest: int = MAX_VALUE_LENGTH) -> str:
    """Format a value for review, escaping characters that could hide or reorder others."""
    text = given if isinstance(given, str) else value(msgspec.json.encode(given), longest)
    return printable(cut(text, 2 * longest).expandtabs(2))


def duration(ms: float) -> str:
    ms = max(0, round(ms))
    if ms < 1000:
        return f"{ms} ms"
    if ms < MINUTE:
        return f"{ms / 1000:.3g} s"
    at = next(n for n, (_, size) in enumerate(_UNITS) if ms >= size)
    (unit, size), (lesser, lesser_size) = _UNITS[at : at + 2]
    rest = ms % size // lesser_size
    return f"{ms // size:,} {unit}" + (f" {rest} {lesser}" if rest else "")


def exact_duration(ms: int) -> str:
    """Format a configured duration without rounding it."""
    parts = []
    for unit, size in _UNITS:
        count, ms = divmod(ms, size)
        if count:
            parts.append(f"{count:,} {unit}")
    return " ".join(parts) or "0 ms"


def relative(at: int, now: int) -> str:
    if abs(now - at) < 1000:
        return "just now" if at <= now else "in a moment"
    apart = duration(abs(now - at) // 1000 * 1000)
    return f"{apart} ago" if at < now else f"in {apart}"


def clock(at: int | str) -> str:
    """Format epoch milliseconds, or an RFC 3339 time in UTC, to the second."""
    return f"{(at if isinstance(at, str) else moment(at))[:19].replace('T', ' ')} UTC"


def estimate(count: Estimate) -> str:
    return f"{count.at_most:,}" if count.is_exact else f"{count.at_least:,} to {count.at_most:,}"


def short(function: str) -> str:
    return function.rpartition("/")[2]


def label(join_set: str) -> str:
    """Return a join set's name for display."""
    if ids.is_numbered(join_set):
        return f"set {ids.set_number(join_set)}"
    return ids.given_name(join_set)


def limits(function: Function, shard_count: int) -> list[str]:
    """Describe each of a function's flow-control limits."""
    each = f" for each {function.limit_key}" if function.key_position is not None else ""
    each += " on each shard" if shard_count > 1 else ""
    found = [f"{function.at_once:,} at once{each}"] if function.at_once else []
    if rate := function.rate:
        found.append(f"{plural(rate.count, 'start')} in {exact_duration(rate.per_ms)}{each}")
    return found


FILTERS: dict[str, Callable[..., Any]] = {
    **{
        func.__name__: func
        for func in (cut, value, params_preview, error, for_review, state, short, plural)
    },
    **{func.__name__: func for func in (duration, exact_duration, relative, clock, moment)},
    "estimate": estimate,
    "named_state": named_state,
    "number": "{:,}".format,
    "percent": "{:.2%}".format,
}
