"""A message to a workflow, as Redis stores it in an inbox or in the response of a receive."""

import msgspec
from msgspec import Raw, Struct

INBOX_LIMIT = 10_000  # unread messages for one id
MAX_EARLY_ANSWERS = 10_000  # kept for one workflow until their stubs exist


class Message(Struct, omit_defaults=True, gc=False):
    """One message. Its `number` counts those that were sent to its id, from 1."""

    name: str
    number: int
    at: int  # when Redis stored it
    value: Raw
    key: str | None = None


class _Outcome(Struct, gc=False):
    ok: Message | None = None


decode_message = msgspec.json.Decoder(Message).decode
_decode_outcome = msgspec.json.Decoder(_Outcome).decode


def message_in(outcome: Raw) -> Message | None:
    """Returns the message that ended a receive, or None if it timed out or was cancelled."""
    return _decode_outcome(outcome).ok
