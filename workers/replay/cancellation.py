"""Decides where the code of a cancelled workflow is told so, and which steps are left to finish."""

from journal.model import events as ev
from workers.replay.history_cursor import HistoryCursor
from workers.replay.join_sets import JoinSets


class Cancellation:
    """The cancellation of a workflow with `on_cancel = "throw"`, whose code is interrupted once.

    Code that has been given an error may be undoing its earlier steps. A cancellation must not cut
    that short, so it then interrupts only a wait for a timer or a stub.
    """

    def __init__(self, cursor: HistoryCursor, sets: JoinSets, pending: bool, forced: bool) -> None:
        self._cursor = cursor
        self._sets = sets
        self._forced = forced
        self.pending = pending  # it has been cancelled, and its code has not been told yet
        self.may_be_compensating = False
        self.waits_for_compensation = True  # false for a BPMN process, which has none
        self.spared: set[str] = set()  # steps that closing waits for, instead of cancelling them

    @property
    def is_deferred(self) -> bool:
        """Whether the cancellation is waiting for steps that it must not cut short."""
        if self.pending:
            return self.may_be_compensating and self.waits_for_compensation
        open_sets = self._sets.open.values()
        return any(not self.spared.isdisjoint(join_set.pending) for join_set in open_sets)

    def interrupts(self, member: str | None = None, awaits_step: bool = False) -> bool:
        """Returns whether the code is told here: at a wait, or in place of `member`'s response."""
        cursor = self._cursor
        if cursor.replaying:
            event = cursor.peek()
            if type(event) is not ev.Interrupted or event.member != member:
                return False
            cursor.advance()
            self.spare_steps(event)
            return True
        if not self.pending or (awaits_step and self.may_be_compensating):
            return False
        if member and not ev.is_cancellation(self._sets.outcomes[member]):
            return False
        self.spare_steps(cursor.write(ev.Interrupted(member, self.may_be_compensating)))
        self.pending = False
        return True

    def interrupts_turn(self, member: str | None, is_idle: bool) -> bool:
        """Returns whether a turn's reply tells the code, while it waits for `member` alone if any.

        `is_idle` is true if it waits for nothing but timers and stubs. The code then cancels its
        own steps, so there are none to spare.
        """
        if self._cursor.replaying:
            return self.interrupts(member)
        if not self.pending or (self.is_deferred and not is_idle):
            return False
        self._cursor.write(ev.Interrupted(member))
        self.pending = False
        return True

    def spare_steps(self, event: ev.Interrupted) -> None:
        """Protects the open steps, which interrupted code would cancel as it closes its sets."""
        if event.spares_steps and not self._forced:
            for join_set in self._sets.open.values():
                self.spared.update(join_set.open_steps())
