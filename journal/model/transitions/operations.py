"""Transitions that an operator asks for: pause, upgrade, retry, and handling rejected entries."""

from typing import Literal

from journal.model.transitions.base import (
    CodeVersion,
    LuaTable,
    Transition,
)


class Pause(Transition[Literal["done", "finished", "cancelling", "is_a_stub", "unknown"]]):
    """Pauses or resumes an execution."""

    id: str
    paused: bool


class Upgrade(Transition[Literal["upgraded", "moved", "finished", "unknown"]]):
    """Moves a workflow to other code. It answers "moved" if the history has grown meanwhile."""

    id: str
    code_version: CodeVersion
    position: int
    event: str


class Retry(Transition[Literal["reopened", "moved", "unknown"]]):
    """Reopens a failed execution. It answers "moved" if the execution has changed meanwhile."""

    id: str
    position: int


class RetryHeld(Transition[Literal["done"]]):
    """Tries an app's held executions again. Those past the first page are left to a follow-up."""

    app: str


class ResendRejected(Transition[Literal["sent", "empty", "cut", "unknown"]]):
    """Puts a rejected entry back on the invocations stream, if it was kept whole."""

    entry: str  # of the stream of rejections


class DroppedEntries(LuaTable):
    """How many rejected entries were deleted, and whether more are left to delete."""

    dropped: int
    more: bool


class DropRejected(Transition[DroppedEntries]):
    """Deletes one rejected entry or, with `and_older`, a page of those up to it."""

    entry: str
    and_older: bool = False
