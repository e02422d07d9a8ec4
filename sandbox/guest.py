"""The interface between a guest and its host.

A guest runs until it makes a `HostCall` or ends with a `GuestResult`. The host replies to each
call, and the guest goes on.
"""

from time import monotonic
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

MIB = 1 << 20


class HostCall(Struct, gc=False):
    """A guest's request, on which it is parked until the reply. `body` is untrusted JSON."""

    op: str
    body: bytes


class Returned(Struct, gc=False):
    """The function returned this JSON value."""

    value: bytes


class Threw(Struct, gc=False):
    """The function threw this JSON value, or returned it as its error."""

    value: msgspec.Raw
    stack: str = ""
    # Set for the throws that the engine treats alike under every return type.
    cause: Literal["network", "retry_after", "cancelled"] | None = None
    wait_ms: int = 0
    permanent: bool = False  # a Python app says itself whether an error may be retried
    misfit: bool = False  # the values or the modules that a Python app was given do not suit it


class Faulted(Struct, gc=False):
    """The code has a defect that a retry cannot fix, such as a module that does not load."""

    reason: str
    stack: str = ""
    too_large: bool = False  # it made a value that was too large even to read
    load_error: str | None = None  # what a JavaScript module threw, if it failed to load


class Trapped(Struct, gc=False):
    """The sandbox stopped the guest, as for running out of time, memory or stack."""

    reason: str
    timed_out: bool = False
    stack: str = ""
    # The limit that the guest met, for a caller whose advice differs from that in `reason`.
    time_limit: float | None = None  # in seconds
    memory_limit: int | None = None  # in bytes


GuestResult = Returned | Threw | Faulted | Trapped
Step = HostCall | GuestResult


def describe_timeout(seconds: float) -> str:
    return f"It ran past its time limit of {seconds:g} s."


def describe_out_of_memory(limit: int, setting: str | None) -> str:
    """Say that a guest met its memory limit, and which setting changes that, if any."""
    advice = f", which `stele config set {setting}` changes" if setting else ""
    return f"It ran out of memory. The limit is {limit >> 20} MiB for each run{advice}."


def value_size(guest_result: GuestResult) -> int:
    """The bytes of JSON that a guest returned or threw."""
    return len(guest_result.value) if isinstance(guest_result, (Returned, Threw)) else 0


def ok_reply(value: object = None) -> bytes:
    """Encodes a reply that makes the guest's call return `value`."""
    return msgspec.json.encode({"ok": value})


def error_reply(message: str, name: str = "Error", code: str = "") -> bytes:
    """Encodes a reply that makes the guest's call throw. A component branches on `code`."""
    return msgspec.json.encode({"error": {"name": name, "message": message, "code": code}})


class Deadline:
    """A time limit. Time spent queued for a core behind other guests is given back."""

    __slots__ = ("ends", "last_yield", "seconds")

    def __init__(self, seconds: float) -> None:
        self.last_yield = monotonic()  # when the run last yielded to the event loop
        self.seconds = seconds
        self.ends = self.last_yield + seconds

    def renew(self) -> None:
        self.ends = monotonic() + self.seconds

    def left(self) -> float:
        return self.ends - monotonic()

    def exceeded(self) -> Trapped:
        return Trapped(
            f"{describe_timeout(self.seconds)} If it needs longer, raise exec.lock_expiry.",
            timed_out=True,
            time_limit=self.seconds,
        )


class Guest(Protocol):
    """One run of one function."""

    deadline: Deadline

    @property
    def size(self) -> int:
        """The bytes of memory that it holds."""

    async def start(self, params: bytes) -> Step: ...

    async def reply(self, message: bytes) -> Step: ...

    def close(self) -> None:
        """Free it, whether it has ended, is parked or is still computing."""
