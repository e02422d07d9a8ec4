"""Values, times and states as a page words them. Whatever a user supplied is cut to a bound."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from broker.catalog.definitions import Function
from journal.read.queries import Execution
from stele_core import ids
from stele_core.durations import MINUTE, SYMBOLS
from stele_core.text import moment, plural, printable

MAX_VALUE_LENGTH = 16_000

_UNITS = tuple(reversed(SYMBOLS.items()))  # longest first
# In indented JSON, an array or object of a few scalars. No string there holds a line break.
_LEAF = re.compile(r"([\[{])\n((?:.{0,80}[^\[{\n]\n){1,4}?) *([\]}])")
_FAILURES = {"uncategorized": "failed", "nondeterminism_detected": "nondeterministic"}
_TONES = {"ok": "ok", "cancelled": "idle", "running": "busy", "queued": "idle", "paused": "idle"}


class State(NamedTuple):
    word: str
    tone: str  # ok, err, busy, wait or idle, which the style sheet colours


def state(x: Execution) -> State:
    name = x.outcome or x.phase
    tone = _TONES.get(name, "err" if x.outcome else "wait")
    return State(_FAILURES.get(name, name.replace("_", " ")), tone)


def cut(text: str, longest: int) -> str:
    left = len(text) - longest
    return text if left <= 0 else f"{text[:longest]}… ({left:,} more characters)"


def value(json: Raw | bytes, longest: int = MAX_VALUE_LENGTH) -> str:
    """JSON on one line if that is short, and else indented. Large values are never parsed."""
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


def glimpse(params: Raw) -> str:
    """Enough of them, as in a call, to tell one step from the next."""
    start = bytes(memoryview(params)[:60]).decode(errors="replace").removeprefix("[")
    return f"({start.removesuffix(']') if len(params) <= 60 else start + '…'})"


def error(outcome: Raw) -> str:
    """What went wrong, in a line."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        parts = msgspec.json.decode(outcome, type=dict[str, Raw])
        if failed := parts.get("execution_failed"):
            return cut(msgspec.json.decode(failed)["reason"], 300)
        outcome = parts.get("err", outcome)
        return cut(msgspec.json.decode(outcome, type=str), 300)
    return value(outcome, 300)


def plainly(given: object, longest: int = MAX_VALUE_LENGTH) -> str:
    """For an owner who is to approve it: no character can hide or reorder others."""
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
    """A duration that someone chose, with every unit that it needs."""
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
    """To the second, from epoch milliseconds or from what `moment` made of them."""
    return f"{(at if isinstance(at, str) else moment(at))[:19].replace('T', ' ')} UTC"


def short(function: str) -> str:
    return function.rpartition("/")[2]


def label(join_set: str) -> str:
    if ids.is_numbered(join_set):
        return f"set {ids.set_number(join_set)}"
    return ids.given_name(join_set)


def limits(function: Function, shard_count: int) -> list[str]:
    each = f" for each {function.limit_key}" if function.key_position is not None else ""
    each += " on each shard" if shard_count > 1 else ""
    found = [f"{function.at_once:,} at once{each}"] if function.at_once else []
    if rate := function.rate:
        found.append(f"{plural(rate.count, 'start')} in {exact_duration(rate.per_ms)}{each}")
    return found


FILTERS: dict[str, Callable[..., Any]] = {
    **{it.__name__: it for it in (cut, value, glimpse, error, plainly, state, short, plural)},
    **{it.__name__: it for it in (duration, exact_duration, relative, clock, moment)},
    "number": "{:,}".format,
    "percent": "{:.2%}".format,
}
