"""Checks values without stalling the event loop, which also renews the worker's leases."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")

TINY = 256  # bytes, for which a caller on the hot path may skip `check`
MAX_INLINE_SIZE = 32 << 10  # bytes of JSON, which take about 5 ms to check at worst
MAX_MEDIUM_SIZE = 512 << 10
NEGLIGIBLE_SECONDS = 0.0002
BURST_SECONDS = 0.05  # of inline checks in a row, before the loop gets a turn
SWITCH_SECONDS = 0.0002


def _share_interpreter() -> None:
    """Shortens the GIL's switch interval.

    The event loop releases the GIL at every call of a guest, and would otherwise wait 5 ms to get
    it back from a checking thread.
    """
    sys.setswitchinterval(SWITCH_SECONDS)


# Two threads, so that a medium value never waits behind a backlog of the largest. More would add
# no speed, and each check holds a decoded value many times the size of its JSON.
_medium = ThreadPoolExecutor(1, "check-medium", _share_interpreter)
_large = ThreadPoolExecutor(1, "check-large", _share_interpreter)
_next_inline = 0.0  # when the loop has had its share of time again


def is_quick(size: int) -> bool:
    """Whether `check` would run at once, on the loop, for a value of this many bytes."""
    return size <= MAX_INLINE_SIZE and monotonic() >= _next_inline


async def check(size: int, function: Callable[[*Args], T], *args: *Args) -> T:
    """Return `function(*args)`, which checks a value of `size` bytes.

    A large value is checked on a thread, so `function` must not touch the loop or change shared
    state. Small ones are checked inline, and together take at most half of the loop's time.
    """
    if size > MAX_INLINE_SIZE:
        thread = _large if size > MAX_MEDIUM_SIZE else _medium
        try:
            checked = asyncio.get_running_loop().run_in_executor(thread, function, *args)
        except RuntimeError:
            pass  # the system refuses another thread, which is no fault of the value
        else:
            return await checked
    while (began := monotonic()) < _next_inline:
        await asyncio.sleep(_next_inline - began)
    try:
        return function(*args)
    finally:
        if (seconds := monotonic() - began) > NEGLIGIBLE_SECONDS:
            _charge(began, seconds)


def _charge(began: float, seconds: float) -> None:
    """Put off later inline checks, once a burst is used up, for as long as this one took."""
    global _next_inline
    earliest = max(_next_inline, began - BURST_SECONDS)
    _next_inline = min(earliest + 2 * seconds, began + seconds + BURST_SECONDS)
