"""The time as a workflow sees it: the same on every replay, and never going back."""

from broker.executions.rejection import Rejection
from journal.model import events as ev
from journal.model.events import When
from stele_core.durations import LATEST
from workers.replay.history_cursor import HistoryCursor
from workers.replay.services import EngineServices


class WorkflowClock:
    """Gives a workflow its readings of the time, in epoch milliseconds."""

    def __init__(self, cursor: HistoryCursor, services: EngineServices | None) -> None:
        self._cursor = cursor
        self._services = services
        self._floor = 0  # no later reading may be below this
        self._reading = 0  # the latest time that the code was given
        self._read_at = -1  # the cursor's progress when `offer` last took a new reading

    def read(self) -> int:
        """Returns the time without recording an event. It changes at most once between two events.

        The next event stores the reading. If none is written, the reading had no lasting effect.
        """
        reading = self.offer()
        self.keep()
        return reading

    def offer(self) -> int:
        """Does as `read`, for code that may ignore the time. Only `keep` has it stored."""
        cursor = self._cursor
        if self._read_at == cursor.progress:
            return self._reading
        self._read_at = cursor.progress
        if cursor.replaying:
            self._reading = max(self._reading, cursor.recorded_time())
            self._floor = max(self._floor, self._reading)
        elif self._services is not None:
            self._reading = self._live_time()
        return self._reading

    def keep(self) -> None:
        """Has the next event store the reading that was last offered."""
        if not self._cursor.replaying:
            self._cursor.unstored_reading = self._reading

    def read_recorded(self) -> int:
        """Returns the time, and records it as an event of its own."""
        event = self._cursor.expect(ev.ClockRead)
        if event is None:
            event = self._cursor.write(ev.ClockRead(self._live_time()))
        self._floor = event.value
        self._reading = event.value
        return event.value

    def advance_to(self, time: int) -> None:
        """Keeps later readings at or after `time`."""
        self._floor = max(self._floor, time)

    def due(self, when: When, since: int | None = None) -> int:
        """Returns the time that `when` means as of `since` or now. Raises if it is out of range."""
        due = (since or self._live_time()) + (when.after or 0) if when.at is None else when.at
        if not 0 <= due <= LATEST:
            asked = f"{when.after:,} ms from now" if when.at is None else f"{due:,} ms after 1970"
            problem = "before 1970" if due < 0 else "past the year 9999"
            raise Rejection("invalid_request", f"The time {asked} is {problem}. Check its unit.")
        return due

    def _live_time(self) -> int:
        assert self._services is not None, "a replay check stops where its history does"
        self._floor = max(self._floor, self._services.now())
        return self._floor
