"""Lets a running function show its state, and add items to its stream."""

from msgspec import Raw

from stele.app import context
from stele.app.steps import current_run
from stele.errors import ValueMismatch
from stele_core import exact_json
from stele_core.apps import turns


def set_state(value: object) -> None:
    """Replaces the state that `run.state()` reads. An activity sets that of its workflow."""
    json = _encode(value, "The state")
    if workflow := current_run():
        workflow.publish(turns.State(Raw(json)))
    else:
        context.attempt_for("stele.set_state(...)").publish("state", "The state", json)


def emit(value: object) -> None:
    """Adds an item to the stream that `run.stream()` reads, which a whole tree shares."""
    json = _encode(value, "The item")
    if workflow := current_run():
        workflow.publish(turns.Emit(Raw(json)))
    else:
        context.attempt_for("stele.emit(...)").publish("emit", "The item", json)


def _encode(value: object, subject: str) -> bytes:
    try:
        return exact_json.encode(value, subject)
    except exact_json.Unencodable as error:
        raise ValueMismatch(str(error)) from None
