"""Kills an app's processes, and all that they spawned, when their worker dies.

A process that is stuck in C code cannot notice that itself, and macOS has no signal for a parent's
death. So one small process runs this file, and waits for the worker's end of a pipe to close.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from typing import Any


def descendants_of(pid: int) -> list[Any]:
    """The `psutil.Process` of each process that `pid` has spawned, directly or not."""
    import psutil  # here, so that the reaper starts quickly

    try:
        return list(psutil.Process(pid).children(recursive=True))
    except (psutil.Error, OSError):
        return []


def kill_tree(pid: int, known: Iterable[Any] = ()) -> None:
    """Kill the process group that `pid` leads, and any descendants that have left the group.

    A process that has exited has no descendants any more, so give those that were `known` before.
    """
    import psutil

    descendants = [*known, *descendants_of(pid)]
    # macOS refuses to signal a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()


class Reaper:
    """The worker's handle on the reaper process."""

    def __init__(self) -> None:
        self._pids: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, pid: int) -> None:
        self._pids.add(pid)
        self._send(pid)
        self.ensure_running()

    def remove(self, pid: int) -> None:
        self._pids.discard(pid)
        self._send(-pid)

    def ensure_running(self) -> None:
        """Start the reaper, or start it again if something has killed it."""
        if self._process is not None and self._process.poll() is None:
            return
        self.close()
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        for pid in self._pids:
            self._send(pid)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _send(self, number: int) -> None:
        if self._process is not None and self._process.stdin is not None:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(b"%d\n" % number)


def _main() -> None:
    # A service manager may signal all of a worker's processes, and this one must be the last.
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    pids: set[int] = set()
    for line in sys.stdin.buffer:
        pid = int(line)
        if pid > 0:
            pids.add(pid)
        else:
            pids.discard(-pid)
    for pid in pids:
        kill_tree(pid)


if __name__ == "__main__":
    _main()
