"""The transitions that give a message to a workflow."""

from typing import Literal

from journal.model.transitions.base import LuaTable, NewExecution, Transition
from journal.model.transitions.requests import OlderEntry, Requester

SendVerdict = Literal[
    "sent", "started", "repeated", "run_ended", "inbox_full", "other_function",
    "message_key_reused", "unknown", "again", "stale", "taken",
]  # fmt: skip


CorrelateVerdict = Literal[
    "sent", "repeated", "open", "no_match", "ambiguous", "behind", "message_key_reused"
]


class Correlate(Transition[CorrelateVerdict]):
    """Answers a workflow's subscriptions. It is "behind" until it has acted on earlier events."""

    id: str
    prefixes: list[str]  # of the entries that match
    waits: Literal["only", "first", "all"]  # which of those get the value
    value: str | None = None  # as JSON. Without one, it only says whether a wait is "open".
    key: str | None = None
    digest: str | None = None  # as for `SendMessage`
    force: bool = False  # send it even if the workflow is behind

    def weight(self) -> int:
        return 2


class NoteReceiver(Transition[Literal["noted", "lease_lost"]]):
    """Records where a process is about to send a thrown message, so that a repeat goes there."""

    id: str
    token: str
    origin: str  # identifies the throw
    receiver: str  # the id of a run, or "" for a start event


class RunRequest(LuaTable):
    """The run that a message begins if its id has none that is open."""

    new: NewExecution
    params: str  # as its sender wrote them, for a rejected entry


class Receiver(LuaTable, tag="receiver"):
    """The function of the execution. The sender must check the name against this, and resend."""

    name: str
    version: str


class SendMessage(Transition[SendVerdict | Receiver | OlderEntry]):
    """Answers a workflow's open receive with a message, or adds that to its inbox."""

    id: str
    name: str
    value: str  # as JSON, not yet checked against a type
    receivers: dict[str, bool]  # the functions that take this name, as a set
    source: Requester
    revision: int
    key: str | None = None
    digest: str | None = None  # of the name and the value, if there is a key
    start: RunRequest | None = None

    def weight(self) -> int:
        return 2
