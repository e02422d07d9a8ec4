"""Parses entries of the invocations stream."""

import re

from msgspec import Struct

from broker.executions.options import OPTION_FIELDS, parse_options
from broker.executions.rejection import Rejection
from broker.executions.times import parse_time
from stele_core import ids
from stele_core.apps.description import AppFunctionKind
from stele_core.execution_options import OPTION_NAMES, ExecutionOptions
from stele_core.text import quote, suggest
from stele_core.tracing import traceparent

_LIST_FIELDS = b"since", b"until", b"ended_since", b"ended_until", b"limit", b"cursor"
# A propagator that injects into an entry may add the last two, which are ignored.
_TRACE_FIELDS = b"traceparent", b"tracestate", b"baggage"
FIELDS = {
    "submit": {
        b"action", b"function", b"params", b"id", b"reply_to", b"at", b"app", b"kind",
        *OPTION_FIELDS, *_TRACE_FIELDS,
    },
    "await": {b"action", b"id", b"reply_to"},
    "status": {b"action", b"id", b"reply_to", b"after"},
    "state": {b"action", b"id", b"reply_to", b"after"},
    "stream": {b"action", b"id", b"reply_to", b"after", b"expires_ms"},
    "cancel": {b"action", b"id", b"reply_to", b"of"},
    "list": {b"action", b"reply_to", b"after", b"function", b"outcome", b"tags", *_LIST_FIELDS},
    "stub": {b"action", b"id", b"reply_to", b"outcome", b"join_set", b"key", b"delivery"},
    "send": {
        b"action", b"id", b"reply_to", b"name", b"value", b"key", b"function", b"params", b"app",
        b"of", b"tags", b"priority", *_TRACE_FIELDS,
    },
}  # fmt: skip
_REQUIRED = {
    "submit": (b"function",),
    "await": (b"id", b"reply_to"),
    "status": (b"id", b"reply_to"),
    "state": (b"id", b"reply_to"),
    "stream": (b"id", b"reply_to"),
    "cancel": (b"id",),
    "list": (b"reply_to",),
    "stub": (b"id", b"outcome"),
    "send": (b"id", b"name"),
}
# The fields that are plain text, each with its attribute of `Invocation`.
_TEXT_NAMES = (
    "function", "id", "reply_to", "join_set", "key", "delivery", "app", "after", "name",
    "expires_ms", "of",
)  # fmt: skip
_TEXT_ATTRIBUTES = {name.encode(): name for name in _TEXT_NAMES}
_ENTRY_ID = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")
_KNOWN = sorted({name.decode() for names in FIELDS.values() for name in names})
MAX_TEXT_LENGTH = 16_384  # of any field but those that hold JSON; a deep child's id is long


class Invocation(Struct, gc=False):
    """A request to submit, await, cancel or answer an execution, or to send it a message."""

    action: str = "submit"
    function: str = ""
    id: str | None = None
    reply_to: str | None = None
    join_set: str | None = None
    params: bytes | None = None
    outcome: bytes = b""
    at: int | None = None
    key: str | None = None
    delivery: str | None = None
    app: str | None = None  # the Python app that has the function, or will once it is published
    kind: AppFunctionKind = "activity"  # of that function
    after: str | None = None  # the entry that a question, such as a `status`, waits for
    options: ExecutionOptions | None = None
    name: str = ""  # of a message
    value: bytes = b"{}"  # of a message
    of: str | None = None  # the function that the id of a send or a cancel must belong to
    expires_ms: str | None = None  # for how long the link that a `stream` asks for is valid
    selection: dict[str, str] | None = None  # the fields of a `list`, but for its tags
    traceparent: str | None = None  # of an entry's sender


def parse(entry: list[bytes]) -> Invocation:
    """Parse an entry, whose names and values alternate, or raise a `Rejection`."""
    fields = dict(zip(entry[::2], entry[1::2], strict=True))
    action = _text(fields, b"action")
    action = "submit" if action is None else action
    if action not in FIELDS:
        hint = suggest(action, FIELDS) or f" The actions are {', '.join(FIELDS)}."
        raise _invalid(f"There is no action {quote(action)}.{hint}")
    if not fields.keys() <= FIELDS[action]:
        raise _misplaced(next(name for name in fields if name not in FIELDS[action]), action)
    if 2 * len(fields) < len(entry):
        twice = next(name for name in fields if entry[::2].count(name) > 1)
        raise _invalid(f"The field {twice.decode()} is given twice. Give it once.")
    for name in _REQUIRED[action]:
        if name not in fields:
            raise _invalid(f"The action {action} needs the field {name.decode()}.")
    request = Invocation(action, params=fields.get(b"params"), outcome=fields.get(b"outcome", b""))
    for name in fields:
        if name in _TEXT_ATTRIBUTES:
            setattr(request, _TEXT_ATTRIBUTES[name], _text(fields, name))
    if request.reply_to is not None and not ids.is_printable(request.reply_to):
        raise _invalid(f"reply_to must be {ids.PRINTABLE_RULE}.")
    if b"at" in fields:
        request.at = parse_time(_text(fields, b"at") or "")
    if b"kind" in fields:
        request.kind = _kind(fields[b"kind"])
    if not OPTION_FIELDS.isdisjoint(fields):
        request.options = _options(fields)
    if b"traceparent" in fields:
        request.traceparent = traceparent.normalize(fields[b"traceparent"].decode("latin-1"))
    if action == "send":
        _read_message(request, fields)
    elif action == "list":
        names = b"function", b"outcome", *_LIST_FIELDS
        request.selection = {name.decode(): _text(fields, name) or "" for name in names}
    return request


def _read_message(request: Invocation, fields: dict[bytes, bytes]) -> None:
    request.value = fields.get(b"value", request.value)
    request.kind = "workflow"
    if not request.function and not fields.keys().isdisjoint((b"function", b"params", b"app")):
        raise _invalid("To start or send, give the field function. To only send, give no params.")
    if request.of is not None and request.function:
        raise _invalid("Give the field of to only send, or function to start or send. Not both.")
    if request.options is not None and not request.function:
        raise _invalid("tags and priority are for a run that begins. Give the field function too.")


def check_earlier(after: str, invocation: str) -> None:
    """Refuses an `after` that is not an earlier entry's id, as the wait for it might never end."""
    if entry_order(after) >= entry_order(invocation):
        raise _invalid("after must be the id of an earlier entry, as XADD returned it.")


def entry_order(id: str) -> tuple[int, int]:
    """Return a value by which entries sort in the order that Redis stored them."""
    if not (match := _ENTRY_ID.fullmatch(id)):
        raise _invalid(f"after is {quote(id)}. Give an entry's id, as XADD returned it.")
    return int(match[1]), int(match[2])


def parse_sender(entry: list[bytes]) -> Invocation:
    """Read the valid fields of a possibly malformed entry, so its sender can be answered."""
    fields = dict(zip(entry[::2], entry[1::2], strict=True))

    def usable(name: bytes) -> str | None:
        try:
            return _text(fields, name)
        except Rejection:
            return None

    reply_to = usable(b"reply_to")
    return Invocation(
        function=usable(b"function") or "",
        id=usable(b"id"),
        reply_to=reply_to if reply_to and ids.is_printable(reply_to) else None,
    )


def _options(fields: dict[bytes, bytes]) -> ExecutionOptions | None:
    return parse_options({name: _text(fields, name.encode()) for name in OPTION_NAMES})


def _kind(kind: bytes) -> AppFunctionKind:
    if kind not in (b"activity", b"workflow"):
        raise _invalid("The field kind must be activity or workflow.")
    return "workflow" if kind == b"workflow" else "activity"


def _text(fields: dict[bytes, bytes], name: bytes) -> str | None:
    if (value := fields.get(name)) is None:
        return None
    if len(value) > MAX_TEXT_LENGTH:
        raise _invalid(f"The field {name.decode()} is {len(value):,} bytes, which is too long.")
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise _invalid(f"The field {name.decode()} is not UTF-8. Send it as UTF-8.") from None


def _misplaced(field: bytes, action: str) -> Rejection:
    name = field[:200].decode(errors="replace")
    if name in _KNOWN:
        return _invalid(f"The action {action} does not take the field {name}. Leave it out.")
    hint = suggest(name, _KNOWN) or f" The fields are {', '.join(_KNOWN)}."
    return _invalid(f"There is no field {quote(name)}.{hint}")


def _invalid(message: str) -> Rejection:
    return Rejection("invalid_request", message)
