"""A workflow's position in its history, and the check that its code agrees with that history."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from journal.model.events import ClockRead, CommandEvent, Event, LifecycleEvent, name_of
from journal.model.transitions import Effect

E = TypeVar("E", bound=CommandEvent)

Output = tuple[Event | None, Effect | None]  # the two are committed together


class Diverged(Exception):
    """The code does not do what its history says."""


class HistoryCursor:
    """Reads a workflow's history during replay, then collects its new events in `output`."""

    def __init__(self, events: Iterable[Event]) -> None:
        # The events still to replay, each with its position in the whole history, counted from 1.
        # They are in reverse order, so that the next one can be popped.
        self._remaining: list[tuple[int, CommandEvent]] = [
            (position, event)
            for position, event in enumerate(events, 1)
            if not isinstance(event, LifecycleEvent)
        ][::-1]
        self.output: list[Output] = []  # written, and not yet taken to be stored
        self.replaying = bool(self._remaining)
        self.progress = 0  # how many events have been replayed or written
        self.unstored_reading = 0  # a reading of the clock, for the next new event to store
        self._readings: list[tuple[int, int]] | None = None  # positions and times, last first

    @property
    def position(self) -> int:
        """The position of the next event to be replayed. Call it only while replaying."""
        return self._remaining[-1][0]

    def peek(self) -> CommandEvent | None:
        """Returns the next event to replay, if there is one, without moving past it."""
        return self._remaining[-1][1] if self._remaining else None

    def advance(self) -> CommandEvent:
        """Moves past the next event, whatever it is, and returns it."""
        event = self._remaining.pop()[1]
        self.replaying = bool(self._remaining)
        self.progress += 1
        return event

    def expect(self, kind: type[E], /, **asked: Any) -> E | None:
        """Does as `take` during replay, and returns None once the history has run out."""
        return self.take(kind, **asked) if self.replaying else None

    def take(self, kind: type[E], /, **asked: Any) -> E:
        """Moves past the next event and returns it. Raises `Diverged` unless it matches."""
        event = self._remaining[-1][1]
        if type(event) is kind:
            for field, value in asked.items():
                if (recorded := getattr(event, field)) != value and not _is_same_json(
                    recorded, value
                ):
                    break
            else:
                self.advance()
                return event
        raise self.diverged(f"asked for {_describe(str(kind.__struct_config__.tag), asked)}")

    def diverged(self, instead: str) -> Diverged:
        """Returns the error for code that did `instead` where the history has its next event."""
        position, event = self._remaining[-1]
        fields = msgspec.structs.asdict(event)
        recorded = _describe(
            name_of(event), {name: value for name, value in fields.items() if name in _COMPARED}
        )
        return Diverged(f"At event {position} the history has {recorded}, but the code {instead}.")

    def write(self, event: E, effect: Effect | None = None) -> E:
        """Adds a new event, with the effect to commit together with it."""
        if self.unstored_reading:
            event.clock = self.unstored_reading
            self.unstored_reading = 0
        self.output.append((event, effect))
        self.progress += 1
        return event

    def recorded_time(self) -> int:
        """The time to give to code that reads its clock just before the next recorded event."""
        position, event = self._remaining[-1]
        if event.clock:
            return event.clock
        # Newer code may read the clock where the recorded code did not. It is told when the event
        # was stored. A run goes ahead of its commits, so that can be past a later reading.
        return min(event.at, self._next_reading(position))

    def _next_reading(self, position: int) -> int:
        """The first reading of the clock that is recorded at or after a position."""
        if self._readings is None:
            readings = ((index, _reading_in(event)) for index, event in self._remaining)
            self._readings = [(index, time) for index, time in readings if time]
        while self._readings and self._readings[-1][0] < position:
            self._readings.pop()
        return self._readings[-1][1] if self._readings else sys.maxsize


def _reading_in(event: CommandEvent) -> int:
    return event.clock or (event.value if isinstance(event, ClockRead) else 0)


_COMPARED = {
    "set", "member", "members", "function", "params", "when", "id", "outcome", "target", "blocking",
    "names",
}  # fmt: skip


def _is_same_json(recorded: object, asked: object) -> bool:
    if not (isinstance(recorded, Raw) and isinstance(asked, Raw)):
        return False
    try:  # the order of an object's keys does not count
        return _canonical(recorded) == _canonical(asked)
    except (msgspec.DecodeError, RecursionError):
        return False


def _canonical(json: Raw) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(json), order="sorted")


def _describe(name: str, fields: dict[str, Any]) -> str:
    def show(value: object) -> str:
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return text if len(text) <= 200 else f"{text[:199]}…"

    return f"{name}({', '.join(f'{field}={show(value)}' for field, value in fields.items())})"
