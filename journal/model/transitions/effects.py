"""What an `Append` can do besides storing events."""

from journal.model.events import Outcome
from journal.model.transitions.base import (
    LuaTable,
    NewExecution,
    snake_case,
)


class _Effect(LuaTable, tag_field="effect", tag=snake_case):
    """Something that an `Append` does in the same commit as its events."""


class StartChild(_Effect):
    """Create a child execution."""

    new: NewExecution


class StartTimer(_Effect):
    """Set the timer of a delay."""

    member: str
    due: int
    concurrent: bool = False  # it races the workflow's other one-off members


class StartReceive(_Effect):
    """Wait for a message with one of these names, until `due` if that is given."""

    member: str
    names: list[str]
    due: int | None = None
    concurrent: bool = False  # as for a timer
    kept: list[str] | None = None  # earlier receives whose messages can no longer be given back
    entries: list[str] | None = None  # in the index of open waits, if it is a subscription


class WithdrawReceive(_Effect):
    """Cancel a receive, and put back any message that it has been given."""

    member: str


class RejectMessage(_Effect):
    """Move the message that a receive was given to the rejected entries."""

    member: str
    reason: str
    code: str


class PutBackMessage(_Effect):
    """Return the message that a receive was given to the inbox, and leave its response as it is."""

    member: str


class CancelMember(_Effect):
    """Cancel a member, if it is unfinished and may be cancelled."""

    member: str


class StartRoot(_Effect):
    """Create a top-level execution, and say in a response for `member` whether that worked."""

    member: str
    new: NewExecution


class ConfirmStart(_Effect):
    """Say in a response for `member` that an execution was started on another shard."""

    member: str


class GiveAnswer(_Effect):
    """Answer a stub, and say in a response for `member` whether that worked."""

    member: str
    id: str
    result: Outcome


class SealJoinSet(_Effect):
    """Refuse answers to a join set that has been closed, in place of keeping them."""

    name: str


class ReopenChild(_Effect):
    """Run a failed child again."""

    member: str


Effect = (
    StartChild | StartTimer | CancelMember | ReopenChild | SealJoinSet | StartRoot | GiveAnswer
    | StartReceive | WithdrawReceive | RejectMessage | PutBackMessage | ConfirmStart
)  # fmt: skip
