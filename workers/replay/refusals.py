"""Records the commands that the engine refused, so that replay raises the same errors."""

import hashlib
from collections.abc import Callable
from typing import TypeVar

from msgspec import Raw

from broker.executions.rejection import Rejection
from journal.model import events as ev
from workers.replay.cancellation import Cancellation
from workers.replay.errors import CatchableError
from workers.replay.history_cursor import HistoryCursor

T = TypeVar("T")

MAX_TARGET_LENGTH = 400


class Refusals:
    """Writes and replays `CallRefused` events, identified by their target and arguments."""

    def __init__(self, cursor: HistoryCursor, cancellation: Cancellation) -> None:
        self._cursor = cursor
        self._cancellation = cancellation

    def guard(self, target: str, arguments: Raw, check: Callable[[], T]) -> T:
        """Returns what `check` does. If that raises a `Rejection`, records it and raises."""
        try:
            return check()
        except Rejection as rejection:
            raise self.record(target, arguments, rejection) from None

    def record(self, target: str, arguments: Raw, rejection: Rejection) -> CatchableError:
        """Writes a refusal to the history, and returns the error to raise in the workflow."""
        target = target[:MAX_TARGET_LENGTH]
        event = ev.CallRefused(target, _digest(arguments), rejection.message, rejection.code)
        self._cursor.write(event)
        self._cancellation.may_be_compensating = True
        return CatchableError(event.message, event.code)

    def replay(self, target: str, arguments: Raw) -> None:
        """Raises the recorded error, if the history says that this command was refused."""
        if type(event := self._cursor.peek()) is ev.CallRefused:
            target = target[:MAX_TARGET_LENGTH]
            self._cursor.expect(ev.CallRefused, target=target, digest=_digest(arguments))
            self._cancellation.may_be_compensating = True
            raise CatchableError(event.message, event.code)


def _digest(arguments: Raw) -> str:
    return hashlib.blake2b(arguments, digest_size=8).hexdigest()
