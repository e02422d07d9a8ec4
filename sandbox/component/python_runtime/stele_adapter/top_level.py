"""Watches an app's top level as the build runs it, for anything that should differ between runs.

The build takes a snapshot of the interpreter, and each run starts from that. So a top-level
`uuid4()` would give every run the same value. The deploy reads what is found here, and then
builds such an app again with its top level left to each run.
"""

import contextlib
import datetime
import io
import os
import random
import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

_CLOCKS = "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns"
_CLOCK_DEFAULTS = "localtime gmtime ctime asctime strftime"  # given no time, these read the clock
_VARYING = {os.urandom, *(getattr(time, name) for name in f"{_CLOCKS} {_CLOCK_DEFAULTS}".split())}
_FILE_READERS = {io.open, io.open_code, os.open, os.listdir, os.scandir}
_SHARED_GENERATOR = random.seed.__self__  # type: ignore[attr-defined]

_SEED = random.Random.seed.__code__
_GET_VARIABLE = type(os.environ).__getitem__.__code__
_LIST_VARIABLES = type(os.environ).__iter__.__code__


class Watcher:
    """Notes the first place, as `file:line`, at which the app does each thing."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.varies: str | None = None  # it reads a clock or draws random numbers
        self.reads_files: str | None = None
        self.variables: dict[str, str] = {}  # by name, or by `*` where it lists them all

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        sys.setprofile(self._observe)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _observe(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            if _varies(function):
                self.varies = self.varies or self._place(frame)
            elif function in _FILE_READERS:
                self.reads_files = self.reads_files or self._place(frame)
        elif event == "call":
            code = frame.f_code
            if code is _SEED and frame.f_locals["a"] is None:
                self.varies = self.varies or self._place(frame)
            elif code is _GET_VARIABLE:
                self._note_variable(str(frame.f_locals["key"]), frame)
            elif code is _LIST_VARIABLES:
                self._note_variable("*", frame)

    def _note_variable(self, name: str, frame: FrameType) -> None:
        if place := self._place(frame):
            self.variables.setdefault(name, place)

    def _place(self, frame: FrameType | None) -> str | None:
        """Returns the app's line that led here, unless it merely imports a module."""
        while frame and frame.f_code.co_name != "_find_and_load":
            path = frame.f_code.co_filename
            if path.startswith(self._folder) and not path.startswith(f"{self._folder}stele_"):
                return f"{path.removeprefix(self._folder)}:{frame.f_lineno}"
            frame = frame.f_back
        return None


def _varies(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, datetime.date):
        return function.__name__ in ("now", "utcnow", "today")
    return owner is _SHARED_GENERATOR or function in _VARYING
