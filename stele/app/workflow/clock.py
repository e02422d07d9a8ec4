"""Gives a workflow's code the run's clock, in UTC."""

import importlib
import os
import sys
import threading
import time
from typing import Any

from stele.app.workflow.active import thread
from stele.app.workflow.patching import Patcher


def install(patcher: Patcher) -> None:
    _patch_wall_clock()
    for name in "monotonic", "perf_counter":
        patcher.replace(time, name, lambda run: run.read_clock() / 1000)
        patcher.replace(time, f"{name}_ns", lambda run: run.read_clock() * 1_000_000)


def _patch_wall_clock() -> None:
    """time-machine patches in C, so it reaches `datetime.now` and names imported earlier."""
    time_machine = _import_time_machine()
    real_time_ns = importlib.import_module("_time_machine").original_time_ns

    class RunClock(time_machine.Traveller):  # type: ignore[name-defined,misc]
        """The run's time on a thread that executes one, and the real time on any other."""

        def time_ns(self) -> int:
            run = thread.run
            return real_time_ns() if run is None else run.read_clock() * 1_000_000

    # It goes under any travel that a test has started, so that stopping that does not remove it.
    travel = time_machine.travel(0, tick=False)
    travel.start()
    time_machine.traveller_stack.insert(0, RunClock(0, None, False))
    travel.stop()


def _import_time_machine() -> Any:
    """It imports pytest if it can, which is slow and makes some apps think they are under test."""
    if "pytest" in sys.modules:
        return importlib.import_module("time_machine")
    sys.modules["pytest"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("time_machine")
    finally:
        del sys.modules["pytest"]


class _TimeZone:
    """Keeps the process in UTC while any run executes. C has no time zone for each thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def use_utc(self) -> bool:
        """Returns whether the caller must call `restore`."""
        if time.tzname == ("UTC", "UTC") and not self._users:
            return False
        with self._lock:
            self._users += 1
            os.putenv("TZ", "UTC0")
            time.tzset()
        return True

    def restore(self) -> None:
        with self._lock:
            if self._users == 1:
                if "TZ" in os.environ:
                    os.putenv("TZ", os.environ["TZ"])
                else:
                    os.unsetenv("TZ")
                time.tzset()
            self._users -= 1


time_zone = _TimeZone()
