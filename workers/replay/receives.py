"""Starts a workflow's waits for messages, or replays those starts."""

from msgspec import Raw

from journal.model import events as ev
from journal.model.events import When
from journal.model.subscriptions import entries_for
from journal.model.transitions import PutBackMessage, RejectMessage, StartReceive
from stele_core.apps import turns
from stele_core.apps.description import MESSAGE_NAME, MESSAGE_NAME_RULE
from stele_core.durations import LATEST
from workers.replay.errors import CatchableError, FatalError
from workers.replay.history_cursor import HistoryCursor

MAX_OPEN = 1000
MAX_NAMES = 200
MAX_REASON_LENGTH = 2000

TIMED_OUT = Raw(b'{"ok":null}')


class Receives:
    """Writes each receive's event with its effect. A refused one raises `CatchableError`."""

    def __init__(self, cursor: HistoryCursor) -> None:
        self._cursor = cursor
        self.open: dict[str, ev.Receiving] = {}  # by member, those not yet answered
        # By number, those whose message the code has been given since it last began a receive.
        self._given: dict[int, ev.Receiving] = {}
        # By number, those whose message may be put back for as long as the run lasts.
        self._returnable: dict[int, str] = {}
        self._rejected: dict[int, ev.Receiving] = {}  # by number, until a receive resumes each

    def start(self, member: str, operation: turns.Receive, concurrent: bool, now: int) -> None:
        """Starts a receive, whose timeout counts from `now`."""
        names = sorted(set(operation.names))
        self._check(names)
        when = self._when(operation)
        cursor = self._cursor
        kept = [
            event.member for number, event in self._given.items() if number not in self._returnable
        ]
        self._given.clear()
        event = cursor.expect(
            ev.Receiving, member=member, names=names, when=when, concurrent=concurrent
        )
        if event is None:
            event = ev.Receiving(member, when, _due(when, now), concurrent, names)
            if wanted := operation.subscription:
                event.entries = entries_for(
                    wanted.kind, wanted.name, wanted.key, wanted.business_key
                )
            due = event.due or None
            effect = StartReceive(member, names, due, concurrent, kept or None, event.entries)
            cursor.write(event, effect)
        self.open[member] = event
        if operation.may_put_back:
            self._returnable[operation.number] = member

    def has_message(self, member: str, outcome: Raw) -> bool:
        """Whether this member is a receive, and its outcome is a message."""
        return member in self.open and outcome != TIMED_OUT and ev.is_ok(outcome)

    def note_answer(self, number: int, member: str, is_given: bool) -> None:
        """Forgets an open receive. `is_given` says that the code now gets its message."""
        event = self.open.pop(member)
        if is_given:
            self._given[number] = event
        else:
            self._returnable.pop(number, None)

    def note_rejection(self, operation: turns.Reject) -> None:
        """Keeps a message from counting as the workflow's, until `reject` is called for it."""
        if operation.number not in self._given:
            raise FatalError(
                f"The workflow's runtime rejected operation {operation.number}, which has not just "
                "been given a message."
            )
        self._rejected[operation.number] = self._given.pop(operation.number)

    def reject(self, operation: turns.Reject) -> None:
        self._reject(self._rejected[operation.number].member, operation.reason, "invalid_params")

    def put_back(self, operation: turns.PutBack) -> None:
        member = self._returnable.pop(operation.number, None)
        if member is None or member in self.open:
            raise FatalError(
                f"The workflow's runtime put back operation {operation.number}, which has no "
                "message to put back."
            )
        if operation.reason is not None:
            self._reject(member, operation.reason, "conflict")
        elif not self._cursor.expect(ev.MessagePutBack, member=member):
            self._cursor.write(ev.MessagePutBack(member), PutBackMessage(member))

    def _reject(self, member: str, reason: str, code: str) -> None:
        if not self._cursor.expect(ev.MessageRejected, member=member):
            reason = reason[:MAX_REASON_LENGTH]
            effect = RejectMessage(member, reason, code)
            self._cursor.write(ev.MessageRejected(member, reason), effect)

    def _check(self, names: list[str]) -> None:
        if not 0 < len(names) <= MAX_NAMES or not all(map(MESSAGE_NAME.fullmatch, names)):
            raise CatchableError(
                f"A receive takes 1 to {MAX_NAMES} names, each of {MESSAGE_NAME_RULE}.",
                "invalid_request",
            )
        if len(self.open) >= MAX_OPEN:
            raise CatchableError(
                f"This workflow has {MAX_OPEN:,} receives open, which is the limit. Receive in one "
                "task, and pass the messages on.",
                "too_large",
            )

    def _when(self, operation: turns.Receive) -> When:
        if (resumed := self._rejected.pop(operation.resumes, None)) is not None:
            return When(at=resumed.due or None)
        return When(after=operation.timeout_ms)


def _due(when: When, now: int) -> int:
    """Returns when a receive times out, or 0 if it never does."""
    if when.after is None:
        return when.at or 0
    return max(now + when.after, 1) if now + when.after <= LATEST else 0
