"""What a workflow can ask of the engine. Each is the body of the request of the same name."""

from msgspec import Raw, Struct

from journal.model.events import RandomKind, When


class _Command(Struct, array_like=True, gc=False):
    """Sent as an array, which QuickJS writes faster than an object."""


class Call(_Command):
    function: str
    params: Raw
    label: str | None = None


class Open(_Command):
    name: str | None


class Submit(_Command):
    set: str
    function: str
    params: Raw


class Delay(_Command):
    set: str
    when: When


class Join(_Command):
    set: str
    blocking: bool


class Close(_Command):
    set: str


class Sleep(_Command):
    when: When
    name: str | None


class Now(_Command):
    pass


class Random(_Command):
    kind: RandomKind
    low: int
    high: int


class Schedule(_Command):
    id: str
    function: str
    params: Raw
    when: When


class Stub(_Command):
    id: str
    outcome: Raw


Command = Call | Open | Submit | Delay | Join | Close | Sleep | Now | Random | Schedule | Stub
