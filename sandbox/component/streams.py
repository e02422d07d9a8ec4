"""`wasi:io`: streams that are always ready, and waiting for timers and requests."""

import codecs
from collections.abc import Callable
from time import monotonic
from typing import Any

from sandbox.component.requests import Asking, Table, Trap, ask, err, methods, ok
from sandbox.guest import MIB

CHUNK = 64 << 10  # each byte crosses as a cell of its own, so a stream moves little at a time
MAX_LINE_LENGTH = 16 << 10
GLANCE_SECONDS = 0.001
NEVER = float("inf")

Sink = Callable[[bytes], Asking[None]]


class Pollable:
    """Ready once the clock reaches `due`."""

    def __init__(self, waiter: "Waiter", due: float = 0.0) -> None:
        self.waiter, self.due = waiter, due

    def ready(self) -> Asking[bool]:
        if self.due > monotonic():
            yield from self.waiter.glance()
        return self.due <= monotonic()

    def block(self) -> Asking[None]:
        yield from self.waiter.poll([self])


class Waiter:
    """The tickets of one run, as in js/activity.js."""

    def __init__(self) -> None:
        self._last_ticket = 0
        self._open: dict[int, Callable[[Any], None]] = {}

    def begin(self, op: str, body: dict[str, Any], done: Callable[[Any], None]) -> Asking[int]:
        ticket = self._last_ticket = self._last_ticket + 1
        yield from ask(op, {"ticket": ticket, **body})
        self._open[ticket] = done
        return ticket

    def abandon(self, ticket: int) -> Asking[None]:
        if self._open.pop(ticket, None):
            yield from ask("abandon", ticket)

    def glance(self) -> Asking[None]:
        """Let a request end, so that a guest which never blocks still sees its response."""
        if self._open:
            yield from self._wait(GLANCE_SECONDS)

    def poll(self, pollables: list[Pollable]) -> Asking[list[int]]:
        if not pollables:
            raise Trap("It polled an empty list, which would wait for ever.")
        dues = [pollable.due for pollable in pollables]
        if min(dues) <= monotonic() < max(dues):
            yield from self.glance()
        while (left := min(pollable.due for pollable in pollables) - monotonic()) > 0:
            yield from self._wait(left)
        now = monotonic()
        return [index for index, pollable in enumerate(pollables) if pollable.due <= now]

    def _wait(self, seconds: float) -> Asking[None]:
        """Until a request ends, or for this long."""
        timer = yield from self.begin("timer", {"ms": min(seconds * 1000, 2**31)}, lambda _: None)
        ticket, result = yield from ask("wait")
        self._open.pop(ticket)(result)
        yield from self.abandon(timer)


class InputStream:
    def __init__(self, waiter: Waiter, data: bytes = b"", holder: object = None) -> None:
        """`holder` answers for the memory that the data takes."""
        self._waiter, self._left, self._holder = waiter, memoryview(data), holder

    def read(self, count: int) -> dict[str, Any]:
        if not self._left:
            return err("closed")
        count = max(0, min(count, CHUNK))
        data, self._left = bytes(self._left[:count]), self._left[count:]
        return ok(data)

    def skip(self, count: int) -> object:
        read = self.read(count)
        return ok(len(read["ok"])) if "ok" in read else read

    def subscribe(self) -> Pollable:
        return Pollable(self._waiter)

    blocking_read, blocking_skip = read, skip


class OutputStream:
    def __init__(self, waiter: Waiter, sink: Sink) -> None:
        self._waiter, self._sink = waiter, sink

    def check_write(self) -> object:
        return ok(CHUNK)

    def write(self, data: bytes) -> Asking[object]:
        _permit(len(data))
        yield from self._sink(data)
        return ok()

    def write_zeroes(self, count: int) -> Asking[object]:
        _permit(count)
        return self.write(b"\0" * count)

    def splice(self, source: InputStream, count: int) -> Asking[object]:
        if "err" in (read := source.read(count)):
            return read
        yield from self._sink(read["ok"])
        return ok(len(read["ok"]))

    def flush(self) -> object:
        return ok()

    def subscribe(self) -> Pollable:
        return Pollable(self._waiter)

    blocking_write_and_flush, blocking_write_zeroes_and_flush = write, write_zeroes
    blocking_flush, blocking_splice = flush, splice


def _permit(count: int) -> None:
    if count > CHUNK:
        raise Trap(f"It wrote {count:,} bytes at once, and check-write permits {CHUNK:,}.")


class Console:
    """Turns standard output or error into log lines."""

    def __init__(self, level: str | None) -> None:
        self._level, self._partial = level, ""
        # A write may end in the middle of a character.
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, data: bytes) -> Asking[None]:
        *lines, self._partial = (self._partial + self._decoder.decode(data)).split("\n")
        if len(self._partial) > MAX_LINE_LENGTH:
            lines.append(self._partial)
            self._partial = ""
        for line in lines:
            yield from self._log(line)

    def flush(self) -> Asking[None]:
        line, self._partial = self._partial + self._decoder.decode(b"", final=True), ""
        yield from self._log(line)

    def _log(self, line: str) -> Asking[None]:
        if self._level and (text := line.rstrip()):
            yield from ask("log", [self._level, text])


class Budget:
    """The headers and bodies that the worker holds for one run."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0


class Holder:
    """Something whose memory counts against a budget for as long as it lives."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._size = budget, 0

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


STREAMS: Table = {
    **methods(
        "wasi:io/streams",
        "input-stream",
        InputStream,
        "read blocking-read skip blocking-skip subscribe",
    ),
    **methods(
        "wasi:io/streams",
        "output-stream",
        OutputStream,
        """check-write write blocking-write-and-flush flush blocking-flush subscribe write-zeroes
        blocking-write-zeroes-and-flush splice blocking-splice""",
    ),
    **methods("wasi:io/poll", "pollable", Pollable, "ready block"),
    "wasi:io/poll.poll": lambda system, pollables: system.waiter.poll(pollables),
}
