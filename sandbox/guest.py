"""The seam between a guest and whoever runs it: one request out, one reply in."""

from time import monotonic
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

MIB = 1 << 20


class HostCall(Struct, gc=False):
    """The guest is parked until it gets a reply. `body` is JSON, and is not to be trusted."""

    op: str
    body: bytes


class Returned(Struct, gc=False):
    value: bytes


class Threw(Struct, gc=False):
    value: msgspec.Raw
    stack: str = ""
    # Set for the throws that the engine treats alike under every return type.
    cause: Literal["network", "retry_after", "cancelled"] | None = None
    wait_ms: int = 0


class Faulted(Struct, gc=False):
    """The code is at fault in a way that running it again cannot mend."""

    reason: str
    stack: str = ""
    too_large: bool = False  # it made a value that was too large even to read


class Trapped(Struct, gc=False):
    """The sandbox stopped the guest."""

    reason: str
    timed_out: bool = False
    stack: str = ""


GuestResult = Returned | Threw | Faulted | Trapped
Step = HostCall | GuestResult


def value_size(guest_result: GuestResult) -> int:
    """The bytes of JSON that a guest returned or threw."""
    return len(guest_result.value) if isinstance(guest_result, (Returned, Threw)) else 0


def ok_reply(value: object = None) -> bytes:
    """A reply that the guest's call returns."""
    return msgspec.json.encode({"ok": value})


def error_reply(message: str, name: str = "Error", code: str = "") -> bytes:
    """A reply that the guest's call throws. A component branches on `code`."""
    return msgspec.json.encode({"error": {"name": name, "message": message, "code": code}})


class Deadline:
    """A time limit. Time spent queued for a core behind other guests is given back."""

    __slots__ = ("ends", "last_yield", "seconds")

    def __init__(self, seconds: float) -> None:
        self.last_yield = monotonic()  # when it last let others run
        self.seconds, self.ends = seconds, self.last_yield + seconds

    def renew(self) -> None:
        self.ends = monotonic() + self.seconds

    def left(self) -> float:
        return self.ends - monotonic()

    def exceeded(self) -> Trapped:
        return Trapped(
            f"It ran past its time limit of {self.seconds:g} s. "
            "If it needs longer, raise exec.lock_expiry.",
            timed_out=True,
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
