"""Implements `wasi:io`: streams, which are always ready, and polling for timers and requests."""

import codecs
from collections.abc import Callable
from time import monotonic
from typing import Any

from sandbox.component.host_calls import (
    HostCalls,
    ImportTable,
    Trap,
    call_host,
    err,
    ok,
    resource_methods,
)
from sandbox.guest import MIB

CHUNK = 64 << 10  # each byte crosses as a cell of its own, so a stream moves little at a time
MAX_LINE_LENGTH = 16 << 10
BRIEF_POLL_SECONDS = 0.001
NEVER = float("inf")

Sink = Callable[[bytes], HostCalls[None]]


class Pollable:
    """The `pollable` resource. It is ready once the monotonic clock reaches `due`."""

    def __init__(self, poller: "Poller", due: float = 0.0) -> None:
        self.poller = poller
        self.due = due

    def ready(self) -> HostCalls[bool]:
        if self.due > monotonic():
            yield from self.poller.poll_briefly()
        return self.due <= monotonic()

    def block(self) -> HostCalls[None]:
        yield from self.poller.poll([self])


class Poller:
    """Starts and awaits one run's timers and requests, as js/scripts/operations.js does."""

    def __init__(self) -> None:
        self._last_operation_id = 0
        self._open: dict[int, Callable[[Any], None]] = {}

    def begin(self, op: str, body: dict[str, Any], done: Callable[[Any], None]) -> HostCalls[int]:
        operation_id = self._last_operation_id + 1
        self._last_operation_id = operation_id
        yield from call_host(op, {"operation_id": operation_id, **body})
        self._open[operation_id] = done
        return operation_id

    def abandon(self, operation_id: int) -> HostCalls[None]:
        if self._open.pop(operation_id, None):
            yield from call_host("abandon", operation_id)

    def poll_briefly(self) -> HostCalls[None]:
        """Let a request end, so that a guest which never blocks still sees its response."""
        if self._open:
            yield from self._wait(BRIEF_POLL_SECONDS)

    def poll(self, pollables: list[Pollable]) -> HostCalls[list[int]]:
        if not pollables:
            raise Trap("It polled an empty list, which would wait for ever.")
        dues = [pollable.due for pollable in pollables]
        if min(dues) <= monotonic() < max(dues):
            yield from self.poll_briefly()
        while (left := min(pollable.due for pollable in pollables) - monotonic()) > 0:
            yield from self._wait(left)
        now = monotonic()
        return [index for index, pollable in enumerate(pollables) if pollable.due <= now]

    def _wait(self, seconds: float) -> HostCalls[None]:
        """Waits until a request ends, or for at most this long."""
        timer = yield from self.begin("timer", {"ms": min(seconds * 1000, 2**31)}, lambda _: None)
        operation_id, result = yield from call_host("wait")
        self._open.pop(operation_id)(result)
        yield from self.abandon(timer)


class InputStream:
    """The `input-stream` resource, over bytes in memory."""

    def __init__(self, poller: Poller, data: bytes = b"", holder: object = None) -> None:
        """`holder` is kept alive, so that the data stays counted in its buffer budget."""
        self._poller = poller
        self._left = memoryview(data)
        self._holder = holder

    def read(self, count: int) -> dict[str, Any]:
        if not self._left:
            return err("closed")
        count = max(0, min(count, CHUNK))
        data = bytes(self._left[:count])
        self._left = self._left[count:]
        return ok(data)

    def skip(self, count: int) -> object:
        read = self.read(count)
        return ok(len(read["ok"])) if "ok" in read else read

    def subscribe(self) -> Pollable:
        return Pollable(self._poller)

    blocking_read = read
    blocking_skip = skip


class OutputStream:
    """The `output-stream` resource, which passes each write to `sink`."""

    def __init__(self, poller: Poller, sink: Sink) -> None:
        self._poller = poller
        self._sink = sink

    def check_write(self) -> object:
        return ok(CHUNK)

    def write(self, data: bytes) -> HostCalls[object]:
        _check_write_size(len(data))
        yield from self._sink(data)
        return ok()

    def write_zeroes(self, count: int) -> HostCalls[object]:
        _check_write_size(count)
        return self.write(b"\0" * count)

    def splice(self, source: InputStream, count: int) -> HostCalls[object]:
        if "err" in (read := source.read(count)):
            return read
        yield from self._sink(read["ok"])
        return ok(len(read["ok"]))

    def flush(self) -> object:
        return ok()

    def subscribe(self) -> Pollable:
        return Pollable(self._poller)

    blocking_write_and_flush = write
    blocking_write_zeroes_and_flush = write_zeroes
    blocking_flush = flush
    blocking_splice = splice


def _check_write_size(count: int) -> None:
    if count > CHUNK:
        raise Trap(f"It wrote {count:,} bytes at once, and check-write permits {CHUNK:,}.")


class Console:
    """Turns standard output or error into log lines."""

    def __init__(self, level: str | None) -> None:
        self._level = level
        self._partial = ""
        # A write may end in the middle of a character.
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, data: bytes) -> HostCalls[None]:
        *lines, self._partial = (self._partial + self._decoder.decode(data)).split("\n")
        if len(self._partial) > MAX_LINE_LENGTH:
            lines.append(self._partial)
            self._partial = ""
        for line in lines:
            yield from self._log(line)

    def flush(self) -> HostCalls[None]:
        line = self._partial + self._decoder.decode(b"", final=True)
        self._partial = ""
        yield from self._log(line)

    def _log(self, line: str) -> HostCalls[None]:
        if self._level and (text := line.rstrip()):
            yield from call_host("log", [self._level, text])


class BufferBudget:
    """Counts the bytes of HTTP headers and bodies that the worker holds for one run."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0


class BufferOwner:
    """A resource whose bytes count against a `BufferBudget` until it is collected."""

    def __init__(self, budget: BufferBudget) -> None:
        self._budget = budget
        self._size = 0

    def hold(self, size: int) -> None:
        self._size += size
        self._budget.used += size
        if self._budget.used > self._budget.limit:
            raise Trap(
                f"Its requests and responses hold over {self._budget.limit // MIB} MiB, the limit. "
                "Drop those it is done with, or use `stele config set memory_limit`."
            )

    def __del__(self) -> None:
        self._budget.used -= self._size


STREAMS: ImportTable = {
    **resource_methods(
        "wasi:io/streams",
        "input-stream",
        InputStream,
        "read blocking-read skip blocking-skip subscribe",
    ),
    **resource_methods(
        "wasi:io/streams",
        "output-stream",
        OutputStream,
        """check-write write blocking-write-and-flush flush blocking-flush subscribe write-zeroes
        blocking-write-zeroes-and-flush splice blocking-splice""",
    ),
    **resource_methods("wasi:io/poll", "pollable", Pollable, "ready block"),
    "wasi:io/poll.poll": lambda system, pollables: system.poller.poll(pollables),
}
