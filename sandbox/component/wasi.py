"""Implements WASI 0.2. A workflow gets real clocks and entropy, which a replay repeats.

wasmtime's own WASI is never linked, as it has no hook for a policy and its sleeps ignore epochs.
"""

import base64
from collections.abc import Callable, Sequence
from time import monotonic_ns

from sandbox.component.host_calls import HostCalls, HostError, ImportTable, Trap, call_host, err
from sandbox.component.streams import (
    STREAMS,
    BufferBudget,
    Console,
    InputStream,
    OutputStream,
    Pollable,
    Poller,
)

MAX_RANDOM_BYTES = 1 << 20
_ENTROPY_AT_ONCE = 65_536
_SEED_SIZE = 32
_MS = 1_000_000  # in nanoseconds


class WasiState:
    """The WASI state of one run: its output, pending operations and random seed."""

    def __init__(self, memory_limit: int, muted: Sequence[str], is_workflow: bool) -> None:
        self.poller = Poller()
        self.budget = BufferBudget(memory_limit)
        self.stdout = Console(None if "stdout" in muted else "info")
        self.stderr = Console(None if "stderr" in muted else "warn")
        self._may_be_format_2 = is_workflow
        self._seed = b""

    def replaying_format_2(self) -> HostCalls[bool]:
        """Whether the next event was recorded when a workflow's clocks and entropy were zeros."""
        if self._may_be_format_2:
            self._may_be_format_2 = yield from call_host("replaying_format_2")
        return self._may_be_format_2

    def seed(self) -> HostCalls[bytes]:
        """Returns the first bytes of the run's entropy, which WASI never gives out."""
        if not self._seed:
            self._seed = yield from _entropy(_SEED_SIZE)
        return self._seed

    def flush(self) -> HostCalls[None]:
        yield from self.stdout.flush()
        yield from self.stderr.flush()


def _logger(level: str) -> Callable[[WasiState, str], HostCalls[None]]:
    return lambda _, message: call_host("log", [level, message])


def _exit(_: WasiState, _status: object) -> None:
    raise Trap("It called exit. Return a result instead.")


def _entropy(count: int) -> HostCalls[bytes]:
    data = b""
    while len(data) < count:
        data += base64.b64decode(
            (yield from call_host("entropy", min(count - len(data), _ENTROPY_AT_ONCE)))
        )
    return data


def _random_bytes(system: WasiState, count: int) -> HostCalls[bytes]:
    if count > MAX_RANDOM_BYTES:
        raise Trap(f"It asked for {count:,} random bytes, and the limit is 1 MiB at a time.")
    return (yield from _entropy(count))


def _replayable_bytes(system: WasiState, count: int) -> HostCalls[bytes]:
    if count <= MAX_RANDOM_BYTES and (yield from system.replaying_format_2()):
        return bytes(count)
    # Setting the seed aside gives a run the same bytes whether or not its build asks for that.
    yield from system.seed()
    return (yield from _random_bytes(system, count))


def _randomness(draw: Callable[[WasiState, int], HostCalls[bytes]]) -> ImportTable:
    """Makes all of `wasi:random` from a source of bytes."""

    def draw_u64(system: WasiState) -> HostCalls[int]:
        return int.from_bytes((yield from draw(system, 8)))

    def draw_pair(system: WasiState) -> HostCalls[list[int]]:
        return [(yield from draw_u64(system)), (yield from draw_u64(system))]

    return {
        "wasi:random/random.get-random-bytes": draw,
        "wasi:random/random.get-random-u64": draw_u64,
        "wasi:random/insecure.get-insecure-random-bytes": draw,
        "wasi:random/insecure.get-insecure-random-u64": draw_u64,
        "wasi:random/insecure-seed.insecure-seed": draw_pair,
    }


def _environment(_: WasiState) -> HostCalls[list[tuple[str, str]]]:
    return list((yield from call_host("env")).items())


def _datetime(ms: int) -> dict[str, int]:
    return {"seconds": ms // 1000, "nanoseconds": ms % 1000 * _MS}


def _wall_clock(_: WasiState) -> HostCalls[dict[str, int]]:
    return _datetime((yield from call_host("now")))


def _replayable_time(system: WasiState) -> HostCalls[int]:
    """Returns a workflow's time, in epoch milliseconds."""
    if (yield from system.replaying_format_2()):
        return 0
    return int((yield from call_host("clock")))


def _replayable_wall_clock(system: WasiState) -> HostCalls[dict[str, int]]:
    return _datetime((yield from _replayable_time(system)))


def _replayable_monotonic_clock(system: WasiState) -> HostCalls[int]:
    return (yield from _replayable_time(system)) * _MS


def _replayable_timer_after(system: WasiState, ns: int) -> Pollable:
    """Only a timer that is already due can be replayed. libc makes those as it polls."""
    if ns > 0:
        raise HostError(
            "It started a timer, as time.sleep() does, and that would not survive a restart. "
            "Wait with the engine's sleep, which in Python is stele_workflow.sleep."
        )
    return Pollable(system.poller)


def _replayable_timer_at(system: WasiState, ns: int) -> HostCalls[Pollable]:
    now = yield from _replayable_monotonic_clock(system)
    return _replayable_timer_after(system, ns - now)


def _timer_at(system: WasiState, ns: int) -> Pollable:
    return Pollable(system.poller, ns / 1e9)


def _timer_after(system: WasiState, ns: int) -> Pollable:
    return _timer_at(system, monotonic_ns() + ns)


def _always(value: object) -> Callable[..., object]:
    return lambda *_: value


_COMMON: ImportTable = {
    **STREAMS,
    **{
        f"obelisk:log/log.{level}": _logger(level)
        for level in ("trace", "debug", "info", "warn", "error")
    },
    "wasi:cli/stdin.get-stdin": lambda system: InputStream(system.poller),
    "wasi:cli/stdout.get-stdout": lambda system: OutputStream(system.poller, system.stdout.write),
    "wasi:cli/stderr.get-stderr": lambda system: OutputStream(system.poller, system.stderr.write),
    "wasi:cli/terminal-stdin.get-terminal-stdin": _always(None),
    "wasi:cli/terminal-stdout.get-terminal-stdout": _always(None),
    "wasi:cli/terminal-stderr.get-terminal-stderr": _always(None),
    "wasi:cli/environment.get-arguments": _always([]),
    "wasi:cli/environment.initial-cwd": _always(None),
    "wasi:cli/exit.exit": _exit,
    "wasi:cli/exit.exit-with-code": _exit,
    "wasi:filesystem/preopens.get-directories": _always([]),
    "wasi:filesystem/types.filesystem-error-code": _always(None),
    "wasi:sockets/instance-network.instance-network": lambda *_: object(),
    "wasi:sockets/ip-name-lookup.resolve-addresses": _always(err("access_denied")),
}

WORKFLOW_WASI: ImportTable = {
    **_COMMON,
    **_randomness(_replayable_bytes),
    "wasi:cli/environment.get-environment": _always([]),
    "wasi:clocks/wall-clock.now": _replayable_wall_clock,
    "wasi:clocks/wall-clock.resolution": _always(_datetime(1)),
    "wasi:clocks/monotonic-clock.now": _replayable_monotonic_clock,
    "wasi:clocks/monotonic-clock.resolution": _always(_MS),
    "wasi:clocks/monotonic-clock.subscribe-instant": _replayable_timer_at,
    "wasi:clocks/monotonic-clock.subscribe-duration": _replayable_timer_after,
}

ACTIVITY_WASI: ImportTable = {
    **_COMMON,
    **_randomness(_random_bytes),
    "wasi:cli/environment.get-environment": _environment,
    "wasi:clocks/wall-clock.now": _wall_clock,
    "wasi:clocks/wall-clock.resolution": _always(_datetime(1)),
    "wasi:clocks/monotonic-clock.now": lambda *_: monotonic_ns(),
    "wasi:clocks/monotonic-clock.resolution": _always(1),
    "wasi:clocks/monotonic-clock.subscribe-instant": _timer_at,
    "wasi:clocks/monotonic-clock.subscribe-duration": _timer_after,
    "wasi:sockets/tcp-create-socket.create-tcp-socket": _always(err("access_denied")),
    "wasi:sockets/udp-create-socket.create-udp-socket": _always(err("access_denied")),
}
