"""The events of a history. They are stored, so a change to them is a change of format."""

import secrets
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

Kind = Literal["activity", "workflow", "stub", "handler", "external"]
FailureKind = Literal[
    "timed_out", "nondeterminism_detected", "cancelled", "value_too_large", "uncategorized"
]
OutcomeKind = Literal["ok", "err", "not_approved", "continued", FailureKind]
RandomKind = Literal["fraction", "integer", "inclusive", "string", "id"]


class Outcome(Struct, omit_defaults=True, gc=False):
    """How an execution ended."""

    kind: OutcomeKind
    json: str  # in its public shape
    stack: str = ""


class When(Struct, omit_defaults=True, frozen=True, gc=False):
    """A time as the workflow wrote it: milliseconds from now, or since the epoch."""

    after: int | None = None
    at: int | None = None


class _Event(Struct, tag_field="event", omit_defaults=True, kw_only=True, gc=False):
    at: int = 0  # Redis's time, which it adds as it stores the event


# Events of any kind of execution.


class Created(_Event, tag="created"):
    """The execution was created. This is the first event of every history."""

    function: str
    version: str
    params: Raw
    start_at: int | None = None
    missed: int = 0  # later ticks of its schedule, which passed in an outage
    approval: str | None = None
    seed: str | None = None  # the secret from which a workflow's entropy is derived
    run: int = 1  # its number among the runs of its id
    run_label: str = ""  # what the ids of its children and delays end in


class _AttemptEvent(_Event, kw_only=True):
    leased_after: int = 0  # the execution's field of that name, which Redis adds to the event


class AttemptFailed(_AttemptEvent, tag="attempt_failed"):
    """An attempt failed, and the next one starts after `wait_ms`."""

    attempt: int
    outcome: Raw
    wait_ms: int
    stack: str = ""


class Abandoned(_AttemptEvent, tag="abandoned"):
    """The execution's lease expired, as its worker stopped renewing it."""

    lease: str = ""  # its token, if the execution is a workflow


class Finished(_Event, tag="finished"):
    """The execution ended with this outcome."""

    outcome: Raw
    stack: str = ""


class Retried(_AttemptEvent, tag="retried"):
    """The execution had failed, and was reopened by a retry."""


# Notes on a workflow, which its code does not see.


class Isolated(_Event, tag="isolated"):
    """The workflow has crashed workers before, so it now runs alone to show if it is the cause."""

    in_group: bool = False  # or with some others, as there are too many suspects for a turn each
    lease: str = ""  # the token of the lease with which this turn ends


class Cleared(_Event, tag="cleared"):
    """The workflow's code ran in isolation until it had to wait, so it is no suspect now."""


class Seeded(_Event, tag="seeded"):
    """Gives a secret seed to a workflow that format 2 created, and ends that format's events."""

    seed: str


class Upgraded(_Event, tag="upgraded"):
    """The workflow moved to another version of its code."""

    version: str


class Stayed(_Event, tag="stayed"):
    """The history does not replay on `version`, so the workflow stays on its code."""

    version: str
    reason: str


class DropsLogged(_Event, tag="drops_logged"):
    """The log now says how many lines were dropped before this event."""


class Closing(_Event, tag="closing"):
    """The workflow's code has ended, with children still open. This will be its outcome."""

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
    """A placeholder, never stored, for an event that a retry has undone."""


# What a workflow's code did. Replay compares each command with these.


class _CommandEvent(_Event, kw_only=True):
    clock: int = 0  # the time that the code was given, if it read its clock since the last event
    dropped: int = 0  # log lines since the last event that did not fit within `log_limit`


class Opened(_CommandEvent, tag="opened"):
    """The code created a join set."""

    set: str


class Submitted(_CommandEvent, tag="submitted"):
    """The code started a child."""

    member: str
    function: str
    params: Raw
    kind: Kind = "activity"
    concurrent: bool = False  # it was started in a turn, beside others, so `Settled` answers it


class Delayed(_CommandEvent, tag="delayed"):
    """The code started a timer."""

    member: str
    when: When
    due: int
    concurrent: bool = False  # as for a child


class Receiving(Delayed, tag="receiving"):
    """The code began to wait for a message. With no timeout, `when` is empty and `due` is 0."""

    names: list[str] = []
    entries: list[str] | None = None  # in the index of open waits, if it is a subscription


class MessageRejected(_CommandEvent, tag="message_rejected"):
    """The code turned down the message that a receive was given, as its value does not fit."""

    member: str
    reason: str


class MessagePutBack(_CommandEvent, tag="message_put_back"):
    """The code never looked at the message that a receive was given, so it is unread again."""

    member: str


class Waiting(_CommandEvent, tag="waiting"):
    """A join or a turn found no response ready. The log lines so far are stored with it."""

    set: str


class Joined(_CommandEvent, tag="joined"):
    """The code took a join set's next response."""

    set: str
    member: str | None  # None when a join that does not block found nothing ready
    blocking: bool = True


class Settled(_CommandEvent, tag="settled"):
    """The code was given these members' responses together, in this order, in reply to a turn."""

    members: list[str]


class Cancelling(_CommandEvent, tag="cancelling"):
    """The code cancelled a child or a timer that it had started in a turn."""

    member: str


class Closed(_CommandEvent, tag="closed"):
    """The code closed a join set."""

    set: str


class ClockRead(_CommandEvent, tag="clock_read"):
    """The code read the clock."""

    value: int


class Drew(_CommandEvent, tag="drew"):
    """The code drew a random value."""

    kind: RandomKind
    low: int
    high: int
    value: int | float | str


class Formatted(_CommandEvent, tag="formatted"):
    """The code used `Intl`, whose answers depend on the version of the locale and zone data."""

    params: Raw
    answer: dict[str, Any]


class Scheduled(_CommandEvent, tag="scheduled"):
    """The code started a top-level execution."""

    id: str
    function: str
    params: Raw
    when: When


class Stubbed(_CommandEvent, tag="stubbed"):
    """The code answered a stub."""

    id: str
    outcome: Raw


class CallRefused(_CommandEvent, tag="refused"):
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
    Created | AttemptFailed | Abandoned | Finished | Retried | Isolated | Cleared | Seeded
    | Upgraded | Stayed | DropsLogged | Closing | Reopened | Rewound | Undone
)  # fmt: skip
CommandEvent = (
    Opened | Submitted | Delayed | Waiting | Joined | Settled | Cancelling | Closed
    | ClockRead | Drew | Formatted | Scheduled | Stubbed | CallRefused | Interrupted
    | Receiving | MessageRejected | MessagePutBack
)  # fmt: skip
Event = LifecycleEvent | CommandEvent


class MemberResponse(Struct, omit_defaults=True, gc=False):
    """The end of a workflow's child or delay. Responses have a list of their own."""

    member: str
    outcome: Raw
    at: int = 0
    stack: str = ""  # of a child that failed


class LogLine(Struct, omit_defaults=True, gc=False):
    """One line of an execution's log."""

    level: str
    message: str
    attempt: int | None = None
    at: int = 0


_encode = msgspec.json.Encoder().encode


def to_text(value: Event | LogLine) -> str:
    """Encodes a value as JSON text, which Lua stores unparsed, as cjson would round numbers."""
    return _encode(value).decode()


def name_of(tagged: Struct) -> str:
    return str(tagged.__struct_config__.tag)


def new_seed() -> str:
    return secrets.token_hex(16)


def seed_of(events: Iterable[Event]) -> str | None:
    """A workflow's secret seed. One that format 2 created has none until it next runs."""
    seeds = (event.seed for event in events if isinstance(event, Created | Seeded))
    return next(filter(None, seeds), None)


class _OkOutcome(Struct, gc=False):
    """An outcome's `ok` value, left undecoded. It is empty if the outcome is an error."""

    ok: Raw = Raw()


_decode_ok = msgspec.json.Decoder(_OkOutcome).decode


def is_ok(outcome: Raw | bytes) -> bool:
    return len(_decode_ok(outcome).ok) > 0


def is_cancellation(outcome: Raw) -> bool:
    failed = msgspec.json.decode(outcome).get("execution_failed")
    return failed is not None and failed["kind"] == "cancelled"
