"""Which version of its code a workflow runs, and the note that explains that to operators."""

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import Function
from journal.model import events as ev
from journal.model.events import Event
from journal.model.transitions import CodeVersion

CANCEL_DEFERRED = (
    "Its cancellation is waiting. It has been handed a step's error and may be compensating, so no "
    "step is cut short, and it is told only at a wait for a timer or a stub. "
    "`stele execution cancel --force` ends it now."
)


class CodeChoice:
    """A workflow moves to the newest code if its history replays there, and otherwise stays."""

    def __init__(self, function: Function, events: list[Event]) -> None:
        self.function = function
        self._tried = {event.version for event in events if isinstance(event, ev.Stayed)}
        self._stayed = _last_stay(events)

    def candidate(self, catalog: Catalog) -> Function | None:
        """Returns newer code that the workflow has not been tried on, if it may move."""
        old = self.function
        if old.native:  # a worker has one version of a Python app, whatever the catalog says
            return None
        new = catalog.newest(old)
        if new.version == old.version or old.pinned or new.pinned or new.version in self._tried:
            return None
        return new

    def has_tried(self, new: Function) -> bool:
        return new.version in self._tried

    @property
    def reason_to_stay(self) -> str | None:
        return self._stayed.reason if self._stayed else None

    def upgrade(self, new: Function) -> ev.Upgraded:
        """Moves to the candidate, and returns the event that records that."""
        self.function = new
        self._stayed = None
        return ev.Upgraded(new.version)

    def stay(self, new: Function, reason: str) -> ev.Stayed:
        """Turns the candidate down for good, and returns the event that records that."""
        self._tried.add(new.version)
        self._stayed = ev.Stayed(new.version, reason)
        return self._stayed

    def code_version(self, is_cancel_deferred: bool) -> CodeVersion:
        """Returns what to store in the execution: its version, and its note."""
        notes = [CANCEL_DEFERRED] if is_cancel_deferred else []
        if stayed := self._stayed:
            notes.append(
                f"It stays on its code, as it does not replay on {stayed.version}. {stayed.reason}"
            )
        return CodeVersion(self.function.version, self.function.on_cancel, " ".join(notes) or None)


def _last_stay(events: list[Event]) -> ev.Stayed | None:
    """Why the workflow is not on the newest code that it was tried on, if it is not."""
    for event in reversed(events):
        if type(event) is ev.Stayed:
            return event
        if type(event) is ev.Upgraded:
            break
    return None
