"""A process that runs one workflow under a debugger, on this process's terminal."""

import contextlib
import math
import socket
import subprocess
import sys
from collections.abc import Mapping

from sandbox.process.child import AppFailed
from sandbox.process.guests import WorkflowGuest
from stele_core.apps import wire
from stele_core.apps.description import AppDescription

READ_SIZE = 1 << 16


class DebuggerQuit(Exception):
    """The process has exited, as it does when its user quits."""


class DebuggedProcess:
    """A `WorkflowHome` for one run. Its methods block, as there is nothing else to do meanwhile."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._reader = wire.worker_reader()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "stele.app.runtime.debug", str(theirs.fileno())],
                env={**variables, "PYTHONHASHSEED": "0"},  # as in a worker's process for workflows
                pass_fds=[theirs.fileno()],
            )

    def load(self, target: str) -> AppDescription:
        """Import the app. Raises `AppFailed`."""
        try:
            answer = self._ask(wire.Load(target, for_workflows=True))
        except DebuggerQuit:
            raise AppFailed(f"The process exited while importing {target}.") from None
        if isinstance(answer, wire.LoadFailed):
            raise AppFailed(answer.reason)
        assert isinstance(answer, wire.Loaded) and answer.description is not None
        return answer.description

    def guest(self, request: wire.Start) -> WorkflowGuest:
        """Return the run's guest. It has no time limit, and may raise `DebuggerQuit`."""
        return WorkflowGuest(self, request, math.inf)

    def step(self, guest: WorkflowGuest, message: wire.Start | wire.Reply) -> None:
        stepped = self._ask(message)
        assert isinstance(stepped, wire.Stepped)
        guest.take(stepped)

    def remove(self, guest: WorkflowGuest) -> None:
        pass

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._send(wire.Exit())
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=1)
        self._process.kill()
        self._process.wait()
        self._socket.close()

    def _send(self, message: wire.ToProcess) -> None:
        self._socket.sendall(wire.frame([message]))

    def _ask(self, message: wire.ToProcess) -> wire.ToWorker:
        with contextlib.suppress(ConnectionError):
            self._send(message)
            while data := self._socket.recv(READ_SIZE):
                if answers := self._reader.feed(data):
                    return answers[0]
        raise DebuggerQuit
