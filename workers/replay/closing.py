"""Closes a workflow's join sets, so that no child or delay outlives its parent."""

from collections.abc import Callable, Iterator, Sequence

from journal.model import events as ev
from journal.model.events import Event
from journal.model.transitions import (
    CancelMember,
    WithdrawReceive,
)
from stele_core import ids
from workers.replay import unjoined
from workers.replay.cancellation import Cancellation
from workers.replay.history_cursor import HistoryCursor
from workers.replay.join_sets import JoinSet, JoinSets


class Closer:
    """Cancels what is unfinished in join sets, and yields each set while it waits for that."""

    def __init__(
        self,
        id: str,
        events: Sequence[Event],
        cursor: HistoryCursor,
        sets: JoinSets,
        cancellation: Cancellation,
        warn: Callable[[str], None],
    ) -> None:
        self._id = id
        self._events = events
        self._cursor = cursor
        self._sets = sets
        self._cancellation = cancellation
        self._warn = warn

    def close_all(self, ended_itself: bool) -> Iterator[JoinSet]:
        """Ends every child and delay, newest set first. The code need not have got this far.

        `ended_itself` is false for a workflow that ends as cancelled.
        """
        while self._cursor.replaying:
            self._apply(self._cursor.advance())
        closing = list(self._sets.open.values())
        if self._sets.steps is not None:
            closing.append(self._sets.steps)
            # A message that a receive has been given, and the code has not, goes back to the inbox.
            receives = sorted(self._sets.steps.receives)
            self._cursor.output += [(None, WithdrawReceive(member)) for member in receives]
        for join_set in reversed(closing):
            yield from self._cancel_and_wait(join_set)
        # Warn last, or a worker that took over midway would repeat the warnings.
        for join_set in closing:
            self._warn_of_unjoined(join_set, names_cancelled=ended_itself)
        if self._cancellation.pending and ended_itself:
            self._warn("It was cancelled, but it ended before any wait at which it could be told.")

    def close_set(self, join_set: JoinSet) -> Iterator[JoinSet]:
        """Closes one set that the code has asked to close."""
        yield from self._cancel_and_wait(join_set)
        if not self._cursor.replaying:
            self._warn_of_unjoined(join_set, names_cancelled=False)

    def _cancel_and_wait(self, join_set: JoinSet) -> Iterator[JoinSet]:
        # Cancelling a member twice does no harm, so a worker that takes over just starts again.
        members = (
            member
            for member in join_set.order_of_stopping()
            if member not in self._cancellation.spared
        )
        self._cursor.output += [(None, CancelMember(member)) for member in members]
        while join_set.pending:
            yield join_set
        self._sets.open.pop(join_set.id, None)

    def _apply(self, event: ev.CommandEvent) -> None:
        """Bring the join sets up to date with an event, without the code that caused it."""
        if isinstance(event, ev.Opened):
            self._sets.create(event.set)
        elif isinstance(event, ev.Receiving):
            self._apply_receive(event)
        elif isinstance(event, ev.Submitted | ev.Delayed):
            self._apply_start(event)
        elif isinstance(event, ev.Settled):
            for member in event.members:
                self._sets.turn_steps().consume(member)
        elif isinstance(event, ev.Cancelling):
            self._sets.turn_steps().withdraw(event.member)
        elif isinstance(event, ev.Joined) and event.member is not None:
            del self._sets.open[event.set].unconsumed[event.member]
        elif isinstance(event, ev.Closed):
            # The warnings about this set were stored with the next event, if there is one.
            if self._cursor.replaying or any(type(other) is ev.Closing for other in self._events):
                self._sets.open[event.set].unconsumed.clear()
        elif isinstance(event, ev.Interrupted):
            self._cancellation.spare_steps(event)

    def _apply_start(self, event: ev.Submitted | ev.Delayed) -> None:
        if not ids.is_one_off(event.member):
            self._sets.add_started(event)
            return
        # One-off members are closed together, as there may be very many.
        kind_or_due = event.due if isinstance(event, ev.Delayed) else event.kind
        self._sets.add_turn_step(event.member, kind_or_due)
        if not event.concurrent:  # it is joined with no event
            self._sets.turn_steps().consume(event.member)

    def _apply_receive(self, event: ev.Receiving) -> None:
        self._sets.add_receive(event.member)
        following = self._cursor.peek()
        if following is None:
            has_moved_on = any(type(other) is ev.Closing for other in self._events)
        else:
            has_moved_on = type(following) is not ev.Interrupted or following.member is None
        if has_moved_on and not event.concurrent and event.member in self._sets.outcomes:
            self._sets.turn_steps().consume(event.member)  # it is answered with no event

    def _warn_of_unjoined(self, join_set: JoinSet, names_cancelled: bool) -> None:
        outcomes = self._sets.outcomes
        for text in unjoined.warnings(
            self._id, join_set, outcomes, names_cancelled=names_cancelled
        ):
            self._warn(text)
