"""One child process: starting it, exchanging messages with it, measuring it and ending it."""

import asyncio
import contextlib
import linecache
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from time import monotonic

import msgspec
import psutil

from sandbox.process.reaper import Reaper, descendants_of, kill_tree
from stele_core.apps import wire
from stele_core.errors import SteleError
from stele_core.logs import log

GRACE_SECONDS = 2.0  # for code that was asked to stop, or a process that was asked to exit
DUMP_SECONDS = 0.05  # for a process to write its stack before it is killed
SLOW_START_SECONDS = 15.0
POLL_SECONDS = 0.005
MAX_STACK_BYTES = 1 << 16

_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_RUNTIME_FOLDERS = tuple(f"{os.sep}{name}{os.sep}" for name in (f"stele{os.sep}app", "asyncio"))


class AppFailed(SteleError):
    """An app did not import, or one of its start hooks raised."""

    def __init__(self, message: str) -> None:
        super().__init__("app_failed", message)


class Child(asyncio.Protocol):
    """A process that runs `stele.app.runtime`.

    It leads a session of its own, so that Ctrl-C in a terminal reaches only the worker, and so that
    what it spawns can be killed with it.
    """

    def __init__(self, directory: Path, variables: Mapping[str, str], reaper: Reaper) -> None:
        # Its pool sets these two callbacks.
        self.on_message: Callable[[wire.ToWorker], None] = self._take_answer
        self.on_exit: Callable[[], None] = lambda: None
        self.functions: frozenset[str] = frozenset()
        self.size = 0  # bytes in memory, as last measured
        self.initial_size = 0  # once the app was loaded
        self.exit_reason = ""  # these two are set once it has exited
        self.last_stack = ""
        self.is_ending = False
        self.spawned_at = monotonic()

        self._loop = asyncio.get_running_loop()
        self._reaper = reaper
        self._reader = wire.worker_reader()
        self._outbox: list[wire.ToProcess] = []
        self._transport: asyncio.WriteTransport | None = None
        self._answer: asyncio.Future[wire.ToWorker | None] | None = None
        self._disconnected = asyncio.Event()
        self._is_killed = False
        self._descendants: list[psutil.Process] = []
        self._spawn(directory, variables)
        self.finished = asyncio.create_task(self._run())
        self.finished.add_done_callback(lambda _: self._take_answer(None))

    def _spawn(self, directory: Path, variables: Mapping[str, str]) -> None:
        with contextlib.ExitStack() as resources:
            self._socket, theirs = socket.socketpair()
            resources.enter_context(self._socket)
            resources.enter_context(theirs)
            self._tickets_out, self._tickets_in = os.pipe()
            resources.callback(os.close, self._tickets_out)
            resources.callback(os.close, self._tickets_in)
            os.set_blocking(self._tickets_out, False)
            self._status_file = resources.enter_context(_anonymous_file())
            os.write(self._status_file, bytes(wire.Status.SIZE))
            self.status = wire.Status(self._status_file)
            resources.callback(self.status.close)

            descriptors = theirs.fileno(), self._tickets_out, self._status_file
            # With -P, a project's file cannot shadow a module that the runtime imports.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "stele.app.runtime", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                cwd=directory,
                env=variables,
                pass_fds=descriptors,
                start_new_session=True,
            )
            theirs.close()
            self.pid = self._process.pid
            self._handle = psutil.Process(self.pid)
            # The process imports nothing of the app until it gets a message, which is after this.
            self._reaper.add(self.pid)
            self._resources = resources.pop_all()

    # Starting.

    async def load(self, request: wire.Load) -> wire.Loaded:
        answer = await self._ask(request, f"importing {request.target}")
        assert isinstance(answer, wire.Loaded)
        return answer

    async def serve(self, role: wire.Role) -> None:
        answer = await self._ask(wire.Serve(role), "running its on_start functions")
        assert isinstance(answer, wire.Ready)
        self.functions = frozenset(answer.functions)
        self.measure()
        self.initial_size = self.size

    async def _ask(self, request: wire.ToProcess, doing: str) -> wire.ToWorker:
        answer = None
        if not self.finished.done():
            self._answer = self._loop.create_future()
            self.send(request)
            slow = f"The app is still {doing}, after {SLOW_START_SECONDS:g} s"
            warning = self._loop.call_later(SLOW_START_SECONDS, lambda: log.warning(slow))
            try:
                answer = await self._answer
            finally:
                warning.cancel()
        if answer is None:
            message = f"The app's process {self.exit_reason} while {doing}.\n{self.last_stack}"
            raise AppFailed(message.rstrip())
        if isinstance(answer, wire.LoadFailed):
            raise AppFailed(answer.reason)
        return answer

    def _take_answer(self, message: wire.ToWorker | None) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_result(message)

    # Messages.

    def send(self, message: wire.ToProcess) -> None:
        """Send a message, in one write with the others of this pass of the event loop."""
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append(message)

    def send_batch(self, starts: list[wire.Start]) -> None:
        if len(starts) > 1:
            os.write(self._tickets_in, bytes(len(starts) - 1))
        self._outbox.append(wire.Batch(starts))
        self._flush()

    def take_back_tickets(self) -> int:
        """Return how many attempts at the end of its batch will now never start."""
        try:
            return len(os.read(self._tickets_out, 4096))
        except BlockingIOError:
            return 0

    def _flush(self) -> None:
        if self._outbox and self._transport is not None:
            messages = self._outbox
            self._outbox = []
            if not self._transport.is_closing():
                self._transport.write(wire.frame(messages))

    def data_received(self, data: bytes) -> None:
        try:
            messages = self._reader.feed(data)
        except msgspec.DecodeError:
            self.exit_reason = "wrote to a file descriptor that it did not open"
            self.kill()
            return
        for message in messages:
            self.on_message(message)

    def connection_lost(self, error: Exception | None) -> None:
        self._disconnected.set()

    # Watching.

    def measure(self) -> None:
        """Update `size`, and notice a death that a forked process hides by holding the socket."""
        with contextlib.suppress(psutil.Error, OSError):
            memory = self._handle.memory_info()
            self.size = memory.rss - getattr(memory, "shared", 0)
            if not memory.rss and self._handle.status() == psutil.STATUS_ZOMBIE:
                self.kill()

    def is_computing(self) -> bool:
        """Whether it is using a core or waiting for one. Only Linux says."""
        with contextlib.suppress(psutil.Error, OSError):
            is_running: bool = self._handle.status() == psutil.STATUS_RUNNING
            return is_running and sys.platform == "linux"
        return False

    # Ending.

    def signal(self, number: int) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def exit(self) -> None:
        """Ask it to exit, and kill it if it takes too long."""
        if not self.is_ending:
            self.is_ending = True
            self._descendants = descendants_of(self.pid)
            self.send(wire.Exit())
            self._loop.call_later(GRACE_SECONDS, self.kill)

    def kill_with_stack(self) -> None:
        """Kill it, once it has had a moment to write where it is."""
        self.is_ending = True
        self.signal(wire.DUMP_SIGNAL)
        self._loop.call_later(DUMP_SECONDS, self.kill)

    def kill(self) -> None:
        self.is_ending = True
        # Once it has been waited for, its id may be another's.
        if self._process.returncode is None and not self._is_killed:
            self._is_killed = True
            kill_tree(self.pid, self._descendants)
            self._loop.call_later(GRACE_SECONDS, self._disconnected.set)

    async def _run(self) -> None:
        try:
            self._transport, _ = await self._loop.create_unix_connection(
                lambda: self, sock=self._socket
            )
            self._flush()
            await self._disconnected.wait()
            self.kill()
            while self._process.poll() is None:
                await asyncio.sleep(POLL_SECONDS)
            self._reaper.remove(self.pid)
            self.exit_reason = self.exit_reason or _describe_exit(self._process.returncode)
            self.last_stack = self._read_stack()
            self.on_exit()
        finally:
            self.kill()
            if self._transport is not None:
                self._transport.abort()
                await asyncio.sleep(0)  # the transport stops watching its socket before it closes
            self._resources.close()

    def _read_stack(self) -> str:
        """What `faulthandler` wrote, in the form of a traceback and without the runtime."""
        dump = os.pread(self._status_file, MAX_STACK_BYTES, wire.Status.SIZE)
        frames = []
        for path, line, function in _FRAME.findall(dump.decode(errors="replace")):
            if not path.startswith("<") and not any(part in path for part in _RUNTIME_FOLDERS):
                frames.append(traceback.FrameSummary(path, int(line), function))
        if not frames:
            return ""
        linecache.checkcache()
        lines = traceback.format_list(frames[::-1])
        return "".join(["Traceback (most recent call last):\n", *lines])


@contextlib.contextmanager
def _anonymous_file() -> Iterator[int]:
    """The descriptor of a file with no name. On Linux it needs no writable file system."""
    if sys.platform == "linux":
        with open(os.memfd_create("stele-status"), "rb") as file:
            yield file.fileno()
    else:
        with tempfile.TemporaryFile() as file:
            yield file.fileno()


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"
