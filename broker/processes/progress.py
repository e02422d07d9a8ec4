"""What a run of a process publishes as its state."""

import msgspec
from msgspec import Raw, Struct


class Failure(Struct):
    """The node at which a run failed."""

    element: str
    message: str


class Progress(Struct):
    """Where a run's tokens are and have been. They stay in place if it fails or is cancelled."""

    active: dict[str, int] = {}  # how many tokens each node has
    waiting: list[str] = []  # the kinds of their waits: task, timer, message, signal and call
    taken: list[str] = []  # the ids of flows
    completed: list[str] = []  # the ids of nodes
    failed: Failure | None = None
    business_key: str | None = None
    variables: Raw = Raw(b"{}")


decode_progress = msgspec.json.Decoder(Progress).decode
