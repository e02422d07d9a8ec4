"""WASI 0.2: the real clock and entropy for an activity, and fixed ones for a workflow.

wasmtime's own WASI is never linked, as it has no hook for a policy and its sleeps ignore epochs.
"""

import base64
from collections.abc import Callable, Sequence
from time import monotonic_ns

from sandbox.component.requests import Asking, Table, Trap, ask, err
from sandbox.component.streams import (
    STREAMS,
    Budget,
    Console,
    InputStream,
    OutputStream,
    Pollable,
    Waiter,
)

MOST_RANDOM_BYTES = 1 << 20
_ENTROPY_AT_ONCE = 65_536
_MS = 1_000_000  # in nanoseconds


class System:
    """One run's view of its machine."""

    def __init__(self, memory_limit: int, muted: Sequence[str]) -> None:
        self.waiter, self.budget = Waiter(), Budget(memory_limit)
        self.stdout = Console(None if "stdout" in muted else "info")
        self.stderr = Console(None if "stderr" in muted else "warn")

    def flush(self) -> Asking[None]:
        yield from self.stdout.flush()
        yield from self.stderr.flush()


def _logger(level: str) -> Callable[[System, str], Asking[None]]:
    return lambda _, message: ask("log", [level, message])


def _exit(_: System, _status: object) -> None:
    raise Trap("It called exit. Return a result instead.")


def _checked(count: int) -> int:
    if count > MOST_RANDOM_BYTES:
        raise Trap(f"It asked for {count:,} random bytes, and the limit is 1 MiB at a time.")
    return count


def _random_bytes(_: System, count: int) -> Asking[bytes]:
    data = b""
    while len(data) < _checked(count):
        data += base64.b64decode(
            (yield from ask("entropy", min(count - len(data), _ENTROPY_AT_ONCE)))
        )
    return data


def _random_u64(system: System) -> Asking[int]:
    return int.from_bytes((yield from _random_bytes(system, 8)))


def _seed(system: System) -> Asking[list[int]]:
    return [(yield from _random_u64(system)), (yield from _random_u64(system))]


def _environment(_: System) -> Asking[list[tuple[str, str]]]:
    return list((yield from ask("env")).items())


def _datetime(ms: int) -> dict[str, int]:
    return {"seconds": ms // 1000, "nanoseconds": ms % 1000 * _MS}


def _wall_clock(_: System) -> Asking[dict[str, int]]:
    return _datetime((yield from ask("now")))


def _timer_at(system: System, ns: int) -> Pollable:
    return Pollable(system.waiter, ns / 1e9)


def _timer_after(system: System, ns: int) -> Pollable:
    return _timer_at(system, monotonic_ns() + ns)


def _always(value: object) -> Callable[..., object]:
    return lambda *_: value


_COMMON: Table = {
    **STREAMS,
    **{f"obelisk:log/log.{it}": _logger(it) for it in ("trace", "debug", "info", "warn", "error")},
    "wasi:cli/stdin.get-stdin": lambda system: InputStream(system.waiter),
    "wasi:cli/stdout.get-stdout": lambda system: OutputStream(system.waiter, system.stdout.write),
    "wasi:cli/stderr.get-stderr": lambda system: OutputStream(system.waiter, system.stderr.write),
    "wasi:cli/terminal-stdin.get-terminal-stdin": _always(None),
    "wasi:cli/terminal-stdout.get-terminal-stdout": _always(None),
    "wasi:cli/terminal-stderr.get-terminal-stderr": _always(None),
    "wasi:cli/environment.get-arguments": _always([]),
    "wasi:cli/environment.initial-cwd": _always(None),
    "wasi:cli/exit.exit": _exit,
    "wasi:cli/exit.exit-with-code": _exit,
    "wasi:filesystem/preopens.get-directories": _always([]),
    "wasi:filesystem/types.filesystem-error-code": _always(None),
}

FIXED: Table = {
    **_COMMON,
    "wasi:cli/environment.get-environment": _always([]),
    "wasi:clocks/wall-clock.now": _always(_datetime(0)),
    "wasi:clocks/monotonic-clock.now": _always(0),
    "wasi:random/random.get-random-bytes": lambda _, count: b"\0" * _checked(count),
    "wasi:random/random.get-random-u64": _always(0),
    "wasi:random/insecure.get-insecure-random-bytes": lambda _, count: b"\0" * _checked(count),
    "wasi:random/insecure.get-insecure-random-u64": _always(0),
    "wasi:random/insecure-seed.insecure-seed": _always([0, 0]),
}

REAL: Table = {
    **_COMMON,
    "wasi:cli/environment.get-environment": _environment,
    "wasi:clocks/wall-clock.now": _wall_clock,
    "wasi:clocks/wall-clock.resolution": _always(_datetime(1)),
    "wasi:clocks/monotonic-clock.now": lambda *_: monotonic_ns(),
    "wasi:clocks/monotonic-clock.resolution": _always(1),
    "wasi:clocks/monotonic-clock.subscribe-instant": _timer_at,
    "wasi:clocks/monotonic-clock.subscribe-duration": _timer_after,
    "wasi:random/random.get-random-bytes": _random_bytes,
    "wasi:random/random.get-random-u64": _random_u64,
    "wasi:random/insecure.get-insecure-random-bytes": _random_bytes,
    "wasi:random/insecure.get-insecure-random-u64": _random_u64,
    "wasi:random/insecure-seed.insecure-seed": _seed,
    "wasi:sockets/instance-network.instance-network": lambda *_: object(),
    "wasi:sockets/tcp-create-socket.create-tcp-socket": _always(err("access_denied")),
    "wasi:sockets/udp-create-socket.create-udp-socket": _always(err("access_denied")),
    "wasi:sockets/ip-name-lookup.resolve-addresses": _always(err("access_denied")),
}
