"""The JSON that passes between the host and a workflow that waits for several things at once.

The guest asks for `begin`, and runs until everything waits. It then makes one `turn` request with
its operations, which the host answers with a `Reply` once something has settled. When its code has
ended, it sends any last operations as `flush`. An operation that will be answered has a `number`,
counted from 1 in each run.

A turn that is only a `Call` may be sent as `step`. Its reply is then just the child's outcome if
that is ok and nothing else has happened, and otherwise {"turn": `Reply`}.
"""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

NO_STATE = Raw(b"null")  # an empty `Raw` would be encoded as nothing, which is not JSON


class _Operation(Struct, array_like=True, gc=False):
    pass


class Call(_Operation, tag="call", omit_defaults=True):
    """Starts a child. `params` is a JSON array by position, or an object by name."""

    number: int
    function: str
    params: Raw
    priority: int | None = None  # in place of the workflow's own
    label: str | None = None  # for the child's id, in place of the function's name
    state: Raw = NO_STATE  # only in a `step` request, which has no room for a `State` before it


class Timer(_Operation, tag="timer"):
    """Starts a timer."""

    number: int
    ms: int


class Throw(Timer, tag="throw"):
    """Sends a process's event to other runs. The history has it as a timer that is due at once."""

    kind: Literal["message", "signal", "escalation"]
    name: str
    value: Raw
    label: str


class Subscription(Struct, gc=False):
    """What a receive waits for in the index of open waits, in place of the workflow's inbox."""

    kind: str
    name: str
    key: str | None = None
    business_key: str | None = None


class Receive(_Operation, tag="receive"):
    """Takes the oldest message with one of these names. A timeout may be negative.

    Its outcome is {"ok": {"name": …, "value": …}} or, at the timeout, {"ok": null}. A message
    is alone in its reply. A receive that is cancelled takes nothing, whatever its answer says.
    """

    number: int
    names: list[str]
    timeout_ms: int | None = None
    resumes: int = 0  # a receive whose message was rejected, and whose deadline this one keeps
    subscription: Subscription | None = None
    may_put_back: bool = False  # the code may never look at its message

    @property
    def function(self) -> str:
        """What an error calls it, as an error names a `Call` by its function."""
        return "stele.receive"


class Reject(_Operation, tag="reject"):
    """Turns down the message that a receive has just been given, as its value does not fit."""

    number: int
    reason: str


class PutBack(_Operation, tag="put_back"):
    """Returns a receive's message to the inbox, as the code has never looked at it.

    With a `reason` it is rejected instead, as the code that took it may have acted on it.
    """

    number: int
    reason: str | None = None


class Cancel(_Operation, tag="cancel"):
    """Cancels a child, timer or receive. It is still answered, perhaps with an earlier outcome."""

    number: int


class Start(_Operation, tag="start"):
    """Starts an independent execution, and is answered with its id.

    The options are `id` and `at`, which are strings, and those of `ExecutionOptions`.
    """

    number: int
    function: str
    params: Raw
    options: dict[str, Any]


class Log(_Operation, tag="log"):
    """Adds a line to the execution's log. The level is debug, info, warn or error."""

    level: str
    message: str


class State(_Operation, tag="state"):
    """Replaces the workflow's published state. The host ignores it during replay."""

    value: Raw


class Emit(_Operation, tag="emit"):
    """Adds an item to the stream of the workflow's tree. The host ignores it during replay."""

    value: Raw


class Tags(_Operation, tag="tags"):
    """Adds tags to the top-level execution of the workflow's tree."""

    tags: dict[str, str]


class Clock(_Operation, tag="clock"):
    """Says that the code has read the latest `now`. Only then is a replay sure to get the same."""


class Awaited(_Operation, tag="awaited"):
    """Answers `ask_awaited`, with those of its calls that the code still waits for."""

    numbers: list[int]
    lost: list[int] = []  # those that it is known to have given up on, which never run again


class Continue(_Operation, tag="continue"):
    """Gives the params of the workflow's next run. The guest then ends by returning null."""

    params: Raw


Operation = (
    Call
    | Continue
    | Timer
    | Throw
    | Receive
    | Reject
    | PutBack
    | Cancel
    | Start
    | Log
    | Tags
    | State
    | Emit
    | Clock
    | Awaited
)


class Refusal(Struct, gc=False):
    """Why the host did not carry out an operation."""

    code: str
    message: str


class Answer(Struct, omit_defaults=True, gc=False):
    """How an operation settled. A timer's answer may be empty."""

    id: str = ""
    outcome: Raw = Raw()
    traceback: str = ""
    refused: Refusal | None = None


class Begin(Struct, omit_defaults=True, gc=False):
    """The reply to `begin`."""

    id: str
    now: int  # the run's clock, in milliseconds since the epoch
    seed: str  # secret, and the same on every replay
    replaying: bool = False  # the code up to the first turn has run before


class Reply(Struct, omit_defaults=True, gc=False):
    """The reply to `turn`. Every replay gets the same answers, in the same order and groups."""

    now: int
    settled: list[tuple[int, Answer]] = []
    cancelled: bool = False  # true once, when the workflow is cancelled from outside
    replaying: bool = False  # the code up to the next turn has run before
    # After a retry, the calls that run again only if they are awaited. Such a reply has no answers.
    ask_awaited: list[int] = []


encode = msgspec.json.Encoder().encode
decode_operations = msgspec.json.Decoder(list[Operation]).decode
decode_call = msgspec.json.Decoder(Call).decode
