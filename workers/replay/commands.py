"""What a workflow can ask of the engine. Each is the body of the request of the same name."""

from msgspec import Raw, Struct

from journal.events import Draw, When


class Call(Struct, gc=False):
    function: str
    params: Raw
    label: str | None = None


class Open(Struct, gc=False):
    name: str | None


class Submit(Struct, gc=False):
    set: str
    function: str
    params: Raw


class Delay(Struct, gc=False):
    set: str
    when: When


class Join(Struct, gc=False):
    set: str
    blocking: bool


class Close(Struct, gc=False):
    set: str


class Sleep(Struct, gc=False):
    when: When
    name: str | None


class Now(Struct, gc=False):
    pass


class Random(Struct, gc=False):
    kind: Draw
    low: int
    high: int


class Schedule(Struct, gc=False):
    id: str
    function: str
    params: Raw
    when: When


class Stub(Struct, gc=False):
    id: str
    outcome: Raw


Command = Call | Open | Submit | Delay | Join | Close | Sleep | Now | Random | Schedule | Stub
