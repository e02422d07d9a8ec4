"""What a workflow can ask of the engine. Each is the body of the request of the same name."""

from typing import Any

from msgspec import Raw, Struct

from journal.model.events import RandomKind, When


class _Command(Struct, array_like=True, gc=False):
    """A request from workflow code. It is an array, which QuickJS writes faster than an object."""


class Call(_Command):
    """Start a child, and wait for its outcome."""

    function: str
    params: Raw
    label: str | None = None


class Open(_Command):
    """Create a join set."""

    name: str | None


class Submit(_Command):
    """Start a child in a join set, without waiting."""

    set: str
    function: str
    params: Raw


class Delay(_Command):
    """Start a timer in a join set, without waiting."""

    set: str
    when: When


class Join(_Command):
    """Take a join set's next response."""

    set: str
    blocking: bool


class Close(_Command):
    """Close a join set, and end its unfinished members."""

    set: str


class Sleep(_Command):
    """Wait until a time."""

    when: When
    name: str | None


class Now(_Command):
    """Read the clock, and record the reading as an event."""


class Random(_Command):
    """Draw a random value, and record it as an event."""

    kind: RandomKind
    low: int
    high: int


class Intl(_Command):
    """Record the host's answer to a request of `Intl`, or get the one that was recorded."""

    params: Raw
    answer: dict[str, Any]


class Schedule(_Command):
    """Start a top-level execution, which may outlive this workflow."""

    id: str
    function: str
    params: Raw
    when: When


class Stub(_Command):
    """Answer a stub."""

    id: str
    outcome: Raw


Command = (
    Call | Open | Submit | Delay | Join | Close | Sleep | Now | Random | Intl | Schedule | Stub
)
