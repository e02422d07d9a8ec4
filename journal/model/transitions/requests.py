"""Transitions that carry out a request: submit, await, status, cancel or answer."""

from typing import Literal

from journal.model.events import Outcome
from journal.model.transitions.base import (
    LuaTable,
    NewExecution,
    Progress,
    Transition,
)

CreateVerdict = Literal["created", "exists", "merged", "conflict", "stale", "taken"]
CancelVerdict = Literal[
    "cancelled",
    "cancelling",
    "finished",
    "not_cancellable",
    "no_timer",
    "unknown",
    "again",
    "taken",
]
AnswerVerdict = Literal[
    "answered", "kept", "repeated", "conflict", "repeat", "key_reused", "not_a_stub",
    "finished", "closed", "too_many", "unknown", "again", "taken",
]  # fmt: skip


class Requester(LuaTable):
    """Where a request came from, and where its reply goes."""

    invocation: str | None = None
    consumer: str | None = None
    reply_to: str | None = None


class Create(Transition[CreateVerdict]):
    """Creates a top-level execution, unless the same request has already created it."""

    new: NewExecution
    source: Requester
    revision: int


class RejectEntry(Transition[Literal["rejected", "stale", "taken"]]):
    """Moves an invalid entry of the invocations stream to the rejected entries, and replies."""

    source: Requester
    outcome: str
    revision: int
    id: str | None = None
    name: str | None = None


class AwaitOutcome(Transition[Literal["watching", "unknown", "again", "taken"]]):
    """Sends an execution's outcome to the requester, now or when it ends."""

    id: str
    source: Requester


class ReportStatus(Transition[Literal["reported", "again", "taken"]]):
    """Replies with what the sender has read. With an `id` and no `name`, it found no execution."""

    action: str
    outcome: str
    source: Requester
    id: str | None = None
    name: str | None = None


class OpenedStream(LuaTable):
    """The id that a stream is kept under, and the key of its links if it has one."""

    id: str
    link_key: str | None = None


class OpenStream(Transition[Literal["unknown", "not_top_level"] | OpenedStream]):
    """Gives an execution a stream, and `link_key` to sign links with, unless it has them."""

    id: str
    link_key: str | None = None


class OlderEntry(LuaTable, tag="older_entry"):
    """An older answer or cancel waits in the stream. The sender must handle it, and send again."""

    older_entry: str


class Cancel(Transition[CancelVerdict | OlderEntry]):
    """Cancels an execution or, given `member`, one of its delays."""

    id: str
    named: str  # the id that the request gave, which is not `id` for a delay
    source: Requester
    member: str | None = None
    force: bool = False


class CheckCancel(
    Transition[Literal["cancellable", "cancelling", "finished", "not_cancellable", "unknown"]]
):
    """Says whether `Cancel` would cancel an execution, and changes nothing."""

    id: str
    force: bool = False


class StubFunction(LuaTable, tag="stub_function"):
    """The function of a stub. The sender must check its answer against this, and send again."""

    name: str
    version: str


class AnswerStub(Transition[AnswerVerdict | StubFunction | OlderEntry]):
    """Answers a stub, or keeps the answer for a stub that does not exist yet."""

    id: str
    outcome: str  # of the right shape, but not yet checked against a type
    source: Requester
    join_set: str | None = None
    name: str | None = None
    version: str | None = None
    result: Outcome | None = None
    # For an answer to a join set, what tells a repeat from a new answer.
    digest: str | None = None  # of `outcome`
    key: str | None = None
    delivery: str | None = None


class Acknowledge(Transition[Literal["acknowledged", "taken"]]):
    """Replies to a request that was carried out on another shard."""

    id: str
    name: str
    source: Requester


class ClaimedEntries(LuaTable):
    """The entries of the invocations stream that the sender must now handle."""

    entries: list[str]


class ClaimExpedited(Transition[Progress | ClaimedEntries]):
    """Claims answers and cancels that may overtake a backlog of submits in the stream."""

    consumer: str
