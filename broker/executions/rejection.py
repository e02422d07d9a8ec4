"""The error for a request that Stele will not carry out, whichever interface it came through."""

import msgspec

from journal.model.messages import INBOX_LIMIT, MAX_EARLY_ANSWERS
from stele_core import ids
from stele_core.errors import SteleError
from stele_core.text import quote

# The code and message for each verdict by which a transition refuses a request.
REFUSING_VERDICTS = {
    "unknown": (
        "unknown_execution",
        "There is no execution {id}. `stele execution list` shows ids.",
    ),
    "finished": ("conflict", "{id} has already finished."),
    "not_cancellable": (
        "conflict",
        "The workflow {id} cannot be cancelled: its name does not end in -cancellable, and it has "
        'no on_cancel = "throw". `stele execution cancel --force` ends it all the same.',
    ),
    "not_a_stub": (
        "invalid_request",
        "{id} cannot be answered. Give a stub's id, or a workflow's id and a join_set.",
    ),
    "is_a_stub": ("invalid_request", "{id} is a stub, which has no code to pause."),
    "not_top_level": (
        "invalid_request",
        "{id} has no stream of its own, as a whole tree shares one. Give the id of its top-level "
        "execution. Each item's source says which step emitted it.",
    ),
    "conflict": ("conflict", "{id} already has a different outcome. The first answer stands."),
    "closed": ("conflict", "{id} has closed that join set, so the answer comes too late."),
    "repeat": (
        "conflict",
        "That join set of {id} has already had an equal answer, so this one is taken for a "
        "repeat. If it is meant for another stub, give each answer a key of its own.",
    ),
    "key_reused": (
        "conflict",
        "That join set of {id} has already had a different answer with this key. "
        "Give each answer a key of its own.",
    ),
    "run_ended": (
        "conflict",
        "{id} has ended, so it takes no more messages. To begin another run under that id, use "
        "start or send.",
    ),
    "inbox_full": (
        "too_large",
        f"{{id}} has {INBOX_LIMIT:,} unread messages, which is the limit. Send again once it has "
        "read some.",
    ),
    "other_function": ("conflict", "The id {id} belongs to another function. Choose a new id."),
    "message_key_reused": (
        "conflict",
        "{id} has already had a different message with this key. Give each a key of its own.",
    ),
    "no_timer": ("conflict", "{id} is not a running timer: it has ended, or was never set."),
    "too_many": (
        "too_large",
        f"{{id}} holds {MAX_EARLY_ANSWERS:,} unused answers, which is the limit.",
    ),
}


class Rejection(SteleError):
    """A request was refused and changed nothing. Its sender is told the code and the message."""

    def outcome(self) -> str:
        """Return the JSON that the sender receives in place of an execution's outcome."""
        rejected = {"code": self.code, "message": self.message}
        return msgspec.json.encode({"rejected": rejected}).decode()


class VerdictRejection(Rejection):
    """A transition refused a request about the execution `id`.

    Several verdicts share one public code, so a caller that must tell them apart uses `verdict`.
    """

    def __init__(self, verdict: str, id: str) -> None:
        code, message = REFUSING_VERDICTS[verdict]
        super().__init__(code, message.format(id=quote(id, 400)))
        self.verdict = verdict


def check_printable(what: str, text: str | None) -> None:
    """Refuse an id, a key or the like that is too long, or has spaces or control characters."""
    if text is not None and not ids.is_printable(text):
        raise Rejection(
            "invalid_request", f"The {what} {quote(text)} must be {ids.PRINTABLE_RULE}."
        )
