"""Where an execution stands, as the stream, the CLI and the HTTP API report it."""

from typing import Any

from journal.model.execution import ExecutionState
from stele_core import ids
from stele_core.text import moment

ROOM = "room in Redis"  # what a workflow waits on, in place of a join set, while Redis is full
NO_ROOM = "Its next steps wait, as Redis is near its maxmemory. Raise that, or shorten retention."


def describe_hold(record: ExecutionState) -> str:
    """Return why an execution is held, and what ends that."""
    reason = (record.hold_reason or "").rstrip().removesuffix(".")
    note = f"{reason}. It is held, and is tried again whenever a worker of its app starts."
    if record.cancel:
        note += " Its cancellation waits for that. `stele execution cancel --force` ends it now."
    return note


def describe_execution(record: ExecutionState) -> dict[str, Any]:
    view: dict[str, Any] = {
        "id": record.id,
        "function": record.name,
        "kind": record.kind,
        "state": record.phase,
    }
    if record.state in ("blocked", "running") and record.waits_on not in (None, ids.EFFECTS_SET):
        view["waits_on"] = record.waits_on
    if record.state == "scheduled" and record.due is not None:
        view["due"] = moment(record.due)
    if record.kind in ("activity", "external"):
        view["attempts"] = record.attempt
    if record.run > 1 or record.is_earlier_run:
        view["run"] = record.run
    view |= {"version": record.version, "created": moment(record.created)}
    if record.tags:
        view["tags"] = dict(sorted(record.tags.items()))
    if record.priority:
        view["priority"] = record.priority
    if record.debounce_key is not None:
        view["debounce_key"] = record.debounce_key
    if record.ended is not None:
        view |= {"ended": moment(record.ended), "outcome_kind": record.outcome}
    if record.unread:
        view["unread"] = record.unread
    if record.receives:
        names = (name for receive in record.receives for name in receive.names)
        view["receives"] = list(dict.fromkeys(names))
    notes = [record.note] if record.note else []
    if record.state == "held":
        notes.insert(0, describe_hold(record))
    if view.get("waits_on") == ROOM:
        notes.append(NO_ROOM)
    if notes:
        view["note"] = " ".join(notes)
    return view
