"""What a history holds. These are stored: a change to them is a change of format."""

import secrets
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Raw, Struct

Kind = Literal["activity", "workflow", "stub", "handler", "external"]
FailureKind = Literal[
    "timed_out", "nondeterminism_detected", "cancelled", "value_too_large", "uncategorized"
]
OutcomeKind = Literal["ok", "err", FailureKind]
RandomKind = Literal["fraction", "integer", "inclusive", "string", "id"]


class Outcome(Struct, omit_defaults=True, gc=False):
    kind: OutcomeKind
    json: str  # in its public shape
    stack: str = ""


class When(Struct, omit_defaults=True, frozen=True, gc=False):
    """A time as the workflow wrote it: milliseconds from now, or since the epoch."""

    after: int | None = None
    at: int | None = None


class _Event(Struct, tag_field="event", omit_defaults=True, kw_only=True, gc=False):
    at: int = 0  # Redis's time, which it adds as it stores the event


# The life of any execution.


class Created(_Event, tag="created"):
    function: str
    version: str
    params: Raw
    start_at: int | None = None
    missed: int = 0  # later ticks of its schedule, which passed in an outage
    approval: str | None = None
    seed: str | None = None  # the secret from which a workflow's entropy is derived


class AttemptFailed(_Event, tag="attempt_failed"):
    attempt: int
    outcome: Raw
    wait_ms: int
    stack: str = ""


class Abandoned(_Event, tag="abandoned"):
    """Its worker stopped renewing the lease."""


class Finished(_Event, tag="finished"):
    outcome: Raw
    stack: str = ""


class Retried(_Event, tag="retried"):
    """It had failed, and has been reopened."""


# Notes on a workflow, which its code does not see.


class Isolated(_Event, tag="isolated"):
    """It is about to run as its worker's only suspect."""


class Seeded(_Event, tag="seeded"):
    """Gives a secret seed to a workflow that format 2 created, and ends that format's events."""

    seed: str


class Upgraded(_Event, tag="upgraded"):
    version: str


class Stayed(_Event, tag="stayed"):
    """Its history does not replay on `version`, which will not be tried again."""

    version: str
    reason: str


class DropsLogged(_Event, tag="drops_logged"):
    """Its log now gives the count of the lines that the events before this one had dropped."""


class Closing(_Event, tag="closing"):
    """Its code has ended, with children still open. This will be the outcome."""

    outcome: Outcome


class Reopened(_Event, tag="reopened"):
    """After a retry, this child or delay runs again, and its last response no longer counts."""

    member: str
    due: int = 0  # of a delay


class Rewound(_Event, tag="rewound"):
    """After a retry, the events past position `to` no longer count."""

    to: int
    deferred: list[str] = []  # failed children that are reopened only if the code waits for them


class Undone(_Event, tag="undone"):
    """Never stored: it keeps the place of an event that no longer counts."""


# What a workflow's code did. Replay holds each call against these.


class _CommandEvent(_Event, kw_only=True):
    clock: int = 0  # the time that the code was given, if it read its clock since the last event
    dropped: int = 0  # log lines since the last event that did not fit within `log_limit`


class Opened(_CommandEvent, tag="opened"):
    set: str


class Submitted(_CommandEvent, tag="submitted"):
    member: str
    function: str
    params: Raw
    kind: Kind = "activity"


class Delayed(_CommandEvent, tag="delayed"):
    member: str
    when: When
    due: int


class Waiting(_CommandEvent, tag="waiting"):
    """A join found nothing ready. Logs are stored with an event, so this stores those so far."""

    set: str


class Joined(_CommandEvent, tag="joined"):
    set: str
    member: str | None  # None when a join that does not block found nothing ready
    blocking: bool = True


class Closed(_CommandEvent, tag="closed"):
    set: str


class ClockRead(_CommandEvent, tag="clock_read"):
    value: int


class Drew(_CommandEvent, tag="drew"):
    kind: RandomKind
    low: int
    high: int
    value: int | float | str


class Scheduled(_CommandEvent, tag="scheduled"):
    id: str
    function: str
    params: Raw
    when: When


class Stubbed(_CommandEvent, tag="stubbed"):
    id: str
    outcome: Raw


class Refused(_CommandEvent, tag="refused"):
    """A call that started nothing. Replay throws the same error without asking the catalog."""

    target: str
    digest: str  # of its arguments, which may have been refused for their size
    message: str
    code: str = ""


class Interrupted(_CommandEvent, tag="interrupted"):
    """The code was told of its cancellation: in place of `member`'s response, or of a call."""

    member: str | None = None
    spares_steps: bool = False  # closing awaits the steps that are open now, and cancels none


LifecycleEvent = (
    Created | AttemptFailed | Abandoned | Finished | Retried | Isolated | Seeded
    | Upgraded | Stayed | DropsLogged | Closing | Reopened | Rewound | Undone
)  # fmt: skip
CommandEvent = (
    Opened | Submitted | Delayed | Waiting | Joined | Closed
    | ClockRead | Drew | Scheduled | Stubbed | Refused | Interrupted
)  # fmt: skip
Event = LifecycleEvent | CommandEvent


class Response(Struct, omit_defaults=True, gc=False):
    """The end of a workflow's child or delay. Responses have a list of their own."""

    member: str
    outcome: Raw
    at: int = 0


class LogLine(Struct, omit_defaults=True, gc=False):
    level: str
    message: str
    attempt: int | None = None
    at: int = 0


_encode = msgspec.json.Encoder().encode


def to_text(value: Event | LogLine) -> str:
    """Lua gets payloads as strings and never parses them: cjson would round large numbers."""
    return _encode(value).decode()


def name_of(tagged: Struct) -> str:
    return str(tagged.__struct_config__.tag)


def new_seed() -> str:
    return secrets.token_hex(16)


def seed_of(events: Iterable[Event]) -> str | None:
    """A workflow's secret seed. One that format 2 created has none until it next runs."""
    seeds = (event.seed for event in events if isinstance(event, Created | Seeded))
    return next(filter(None, seeds), None)


def is_ok(outcome: Raw) -> bool:
    return bytes(memoryview(outcome)[:5]) == b'{"ok"'


def is_cancellation(outcome: Raw) -> bool:
    failed = msgspec.json.decode(outcome).get("execution_failed")
    return failed is not None and failed["kind"] == "cancelled"
