"""Patches the parts of the standard library that fail silently under WASI."""

import _sqlite3
import functools
import io
import os
import sys
import threading
import time
from typing import Any

from stele_adapter import format_2


def apply() -> None:
    """Call this at the build, before the app is imported."""
    _write_output_whole()
    _make_timeouts_wait()
    _give_sqlite_entropy()


class _WholeWriter(io.FileIO):
    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        size = len(left)
        while left:
            left = left[super().write(left) :]
        return size


def _write_output_whole() -> None:
    """Makes stdout and stderr retry partial writes, whose rest Python would drop."""
    for number, name in (1, "stdout"), (2, "stderr"):
        raw = _WholeWriter(number, "w", closefd=False)
        stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _make_timeouts_wait() -> None:
    """Makes a wait such as `Event().wait(5)` sleep. With no threads it would return at once."""
    original = threading.Condition.wait

    def wait(self: threading.Condition, timeout: float | None = None) -> bool:
        if format_2.replaying:
            return original(self, timeout)
        if timeout is None:
            raise RuntimeError("This would wait for ever, as a guest has no other thread.")
        time.sleep(max(timeout, 0))
        return original(self, 0)

    threading.Condition.wait = wait  # type: ignore[method-assign]


def _give_sqlite_entropy() -> None:
    """Replaces SQLite's random functions, which repeat in every run without /dev/urandom."""
    original = _sqlite3.connect

    @functools.wraps(original)
    def connect(*args: Any, **kwargs: Any) -> Any:
        connection = original(*args, **kwargs)
        if not format_2.replaying:
            connection.create_function("random", 0, _random_integer)
            connection.create_function("randomblob", 1, _random_blob)
        return connection

    _sqlite3.connect = connect


def _random_integer() -> int:
    # One bit short of SQLite's range, as `abs(random())` must not overflow.
    return int.from_bytes(os.urandom(8), signed=True) >> 1


def _random_blob(size: Any) -> bytes:
    return os.urandom(max(int(size or 0), 1))
