"""Answers a workflow's commands: from its history while that lasts, and then from the engine."""

import functools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from msgspec import Raw

from broker.executions import rewinds
from journal.model import events as ev
from journal.model.events import Event, MemberResponse
from journal.model.transitions import CancelMember, GiveAnswer, ReopenChild, SealJoinSet
from stele_core import ids
from workers.replay import commands as do
from workers.replay import random_values
from workers.replay.cancellation import Cancellation
from workers.replay.clock import WorkflowClock
from workers.replay.closing import Closer
from workers.replay.entropy import Entropy
from workers.replay.errors import CatchableError, FatalError
from workers.replay.history_cursor import HistoryCursor
from workers.replay.join_sets import JoinSet, JoinSets
from workers.replay.refusals import Refusals
from workers.replay.services import EngineServices
from workers.replay.starts import Starter, default_label
from workers.replay.turns import Turns

WaitingCommand = Generator[
    JoinSet, None, Any
]  # yields each set to wait for, then returns the answer

INTERRUPTED = {"interrupted": True}


class Replay:
    """The deterministic state of one workflow, whatever language it is written in.

    It does no I/O. A host passes it commands with `ask`, and stores what gathers in
    `cursor.output`. It owns the ids of children and the join sets, so a workflow can be closed
    without running its code.
    """

    def __init__(
        self,
        id: str,
        events: Sequence[Event],
        responses: Iterable[MemberResponse],
        services: EngineServices | None,
        *,
        cancelled: bool = False,
        forced: bool = False,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`cancelled` interrupts the code once, and `forced` makes closing cancel every step.

        `warn` writes to the workflow's log. A replay check passes no `services`.
        """
        id = ids.without_run(id)
        self.id = id
        self.cursor = HistoryCursor(events)
        self.sets = JoinSets(rewinds.deferred(events), _run_label(events))
        is_untold = cancelled and not any(type(event) is ev.Interrupted for event in events)
        self.cancellation = Cancellation(self.cursor, self.sets, is_untold, forced)
        self._clock = WorkflowClock(self.cursor, services)
        self._refusals = Refusals(self.cursor, self.cancellation)
        self._starter = Starter(id, self.cursor, self._clock, self._refusals, services)
        self._warn = warn
        self._closer = Closer(id, events, self.cursor, self.sets, self.cancellation, warn)
        self._consumed: set[str] = set()  # the members whose response the code has been given
        # Only Redis knows whether a schedule or an answer worked. It responds in this hidden set.
        self._effects = JoinSet(ids.EFFECTS_SET)
        self._events = events
        self._dues: dict[str, int] = {}  # of the delays that the code has not taken yet
        for response in responses:
            self.sets.deliver(response.member, response.outcome, response.stack)

    def ask(self, command: do.Command) -> WaitingCommand | Any:
        """Returns a command's answer or, if the command may have to wait, a `WaitingCommand`."""
        return _HANDLERS[type(command)](self, command)

    @functools.cached_property
    def turns(self) -> Turns:
        """Answers a guest that sends turns in place of commands."""
        return Turns(
            self.id,
            self.cursor,
            self.sets,
            self._starter,
            self._clock,
            self.cancellation,
            self._warn,
        )

    @property
    def next_params(self) -> Raw | None:
        """The params of the next run, if the code has asked to continue as new."""
        return None if self.sets.steps is None else self.turns.next_params

    def result(self, id: str) -> dict[str, Any]:
        """Returns the response of a child that the workflow has already joined."""
        member = ids.member_in(self.id, id)
        if member is None or member not in self._consumed or ids.is_delay(member):
            raise CatchableError(
                f"{id} is not a child that this workflow has joined. Join it first."
            )
        return self._response(member)

    @property
    def replaying_format_2(self) -> bool:
        """Whether the next event to be replayed was recorded under storage format 2."""
        return self.cursor.replaying and self.cursor.position <= self._format_2_length

    def entropy(self, count: int) -> bytes:
        """The next bytes of the run's own random stream, which every replay repeats."""
        return self._entropy.read(count)

    def clock(self) -> int:
        """Returns the time in epoch milliseconds, without recording an event."""
        return self._clock.read()

    def close(self, ended_itself: bool = False) -> Iterator[JoinSet]:
        """Ends every child and delay, and yields each set that must be waited for."""
        return self._closer.close_all(ended_itself)

    # One method for each command.

    def _call(self, command: do.Call) -> WaitingCommand:
        if command.label is not None and not ids.NAME.fullmatch(command.label):
            raise CatchableError(f"A label must be {ids.NAME_RULE}.", "invalid_name")
        if self.cancellation.interrupts(awaits_step=True):
            return INTERRUPTED
        id = self.sets.next_one_off(command.label or default_label(command.function))
        member = ids.child_member(id, 1, self.sets.run_label)
        event = self._starter.child(member, command.function, command.params)
        return (yield from self._await_one(id, event.member, event.kind))

    def _sleep(self, command: do.Sleep) -> WaitingCommand:
        if command.name is not None and not ids.NAME.fullmatch(command.name):
            raise FatalError(f"A sleep's name must be {ids.NAME_RULE}.")
        if self.cancellation.interrupts():
            return INTERRUPTED
        id = self.sets.next_one_off(command.name or "sleep")
        event = self._start_delay(ids.delay_member(id, 1, self.sets.run_label), command)
        response = yield from self._await_one(id, event.member, event.due)
        return response | {"due": event.due}

    def _open(self, command: do.Open) -> str:
        id = self.sets.next_unnamed() if command.name is None else ids.named_set(command.name)
        if command.name is not None and not ids.NAME.fullmatch(command.name):
            raise CatchableError(f"A join set's name must be {ids.NAME_RULE}.", "invalid_name")
        if self.sets.was_used(id):
            raise CatchableError(
                f"This workflow has already used the join set name {command.name}."
            )
        if not self.cursor.expect(ev.Opened, set=id):
            self.cursor.write(ev.Opened(id))
        return self.sets.create(id).id

    def _submit(self, command: do.Submit) -> str:
        member = self._open_set(command.set).next_child(self.sets.run_label)
        self.sets.add_started(self._starter.child(member, command.function, command.params))
        return ids.member_id(self.id, member)

    def _delay(self, command: do.Delay) -> str:
        event = self._start_delay(
            self._open_set(command.set).next_delay(self.sets.run_label), command
        )
        self.sets.add_started(event)
        return ids.member_id(self.id, event.member)

    def _join(self, command: do.Join) -> WaitingCommand:
        join_set = self._open_set(command.set)
        cursor = self.cursor
        if not join_set.unconsumed:
            return {"exhausted": True}
        if command.blocking:
            if join_set.outrun_at == cursor.progress:  # so the timer was no timeout
                join_set.outrun = frozenset()
            waited = type(cursor.peek()) is ev.Waiting
            waiting = waited and cursor.take(ev.Waiting, set=join_set.id)
            if self.cancellation.interrupts(
                awaits_step=self.cancellation.pending and _has_step(join_set)
            ):
                return INTERRUPTED
            while not cursor.replaying and not self._has_response(join_set):
                waiting = waiting or cursor.write(ev.Waiting(join_set.id))
                yield join_set
        event = cursor.expect(ev.Joined, set=join_set.id, blocking=command.blocking)
        if event is None:
            member = join_set.oldest_ready() if self._has_response(join_set) else None
            event = cursor.write(ev.Joined(join_set.id, member, command.blocking))
        if event.member is None:
            return {"pending": True}
        del join_set.unconsumed[event.member]
        if join_set.deferred:
            join_set.deferred.pop(event.member, None)
            if ids.is_delay(event.member) and ev.is_ok(self.sets.outcomes[event.member]):
                join_set.outrun = frozenset(join_set.deferred)
                join_set.outrun_at = cursor.progress
        return self._response(event.member)

    def _close(self, command: do.Close) -> WaitingCommand:
        join_set = self._open_set(command.set)
        if not self.cursor.expect(ev.Closed, set=join_set.id):
            named = ids.is_named(join_set.id)
            self.cursor.write(
                ev.Closed(join_set.id), SealJoinSet(ids.set_name(join_set.id)) if named else None
            )
        yield from self._closer.close_set(join_set)

    def _now(self, _: do.Now) -> int:
        now = self._clock.read_recorded()
        self.sets.skip_one_off()
        return now

    def _random(self, command: do.Random) -> int | float | str:
        if problem := random_values.problem(command):
            raise FatalError(problem)
        kind = command.kind
        low = command.low
        high = command.high
        event = self.cursor.expect(ev.Drew, kind=kind, low=low, high=high)
        if event is None:
            services = self._starter.services
            value = services.new_id() if kind == "id" else random_values.draw(command)
            event = self.cursor.write(ev.Drew(kind, low, high, value))
        return event.value

    def _intl(self, command: do.Intl) -> dict[str, Any]:
        cursor = self.cursor
        if type(cursor.peek()) is ev.Formatted:
            return cursor.take(ev.Formatted, params=command.params).answer
        # A history may lack the event, as new code can format what the recorded code did not.
        if not cursor.replaying:
            self._clock.keep()  # the value may be the time, which a turn reports only later
            cursor.write(ev.Formatted(command.params, command.answer))
        return command.answer

    def _schedule(self, command: do.Schedule) -> WaitingCommand:
        id, member = self._starter.root(command.id, command.function, command.params, command.when)
        yield from self._await_effect(member, f"The id {id} belongs to a different execution.")

    def _stub(self, command: do.Stub) -> WaitingCommand:
        id = command.id
        outcome = command.outcome
        self._refusals.replay(id, outcome)
        if self.cursor.expect(ev.Stubbed, id=id, outcome=outcome):
            member = self._starter.next_effect()
        else:
            services = self._starter.services
            result = self._refusals.guard(id, outcome, lambda: services.answer(id, outcome))
            member = self._starter.next_effect()
            self.cursor.write(ev.Stubbed(id, outcome), GiveAnswer(member, id, result))
        yield from self._await_effect(member, f"The stub {id} already has a different outcome.")

    # Helpers of the commands.

    @functools.cached_property
    def _entropy(self) -> Entropy:
        # Only a replay check of a format 2 history has no seed, and that history depends on none.
        return Entropy(ev.seed_of(self._events) or ev.new_seed())

    @functools.cached_property
    def _format_2_length(self) -> int:
        """How many events at the start of the history were recorded under format 2."""
        for index, event in enumerate(self._events):
            if isinstance(event, ev.Created | ev.Seeded) and event.seed:
                return index
        return len(self._events)

    def _open_set(self, id: str) -> JoinSet:
        if id not in self.sets.open:
            raise CatchableError(f"The join set {id} is closed. Create another.")
        return self.sets.open[id]

    def _has_response(self, join_set: JoinSet) -> bool:
        """Whether a join has a response to take. If not, deferred children run again."""
        if join_set.deferred and not join_set.oldest_ready():
            for member in self.sets.resume(join_set):
                self.cursor.output.append((ev.Reopened(member), ReopenChild(member)))
        return join_set.oldest_ready() is not None

    def _start_delay(self, member: str, command: do.Sleep | do.Delay) -> ev.Delayed:
        event = self._starter.delay(member, command.when)
        self._dues[member] = event.due
        return event

    def _await_one(self, id: str, member: str, kind_or_due: ev.Kind | int) -> WaitingCommand:
        """Waits for a direct call or a sleep. Its set has one member, so joining needs no event."""
        if join_set := self.sets.add_one_off(id, member, kind_or_due):
            if self.cancellation.pending and not (
                self.cancellation.may_be_compensating and _has_step(join_set)
            ):
                self.cursor.output.append((None, CancelMember(member)))
            while join_set.pending:
                yield join_set
            del self.sets.open[id]
        # A step that finished all the same is still reported, so that it can be compensated.
        if self.cancellation.interrupts(member):
            return INTERRUPTED
        return self._response(member)

    def _await_effect(self, member: str, conflict: str) -> WaitingCommand:
        """Waits for Redis to carry out an effect, and raises `conflict` if it refused."""
        while member not in self.sets.outcomes:
            yield self._effects
        if not ev.is_ok(self.sets.outcomes[member]):
            self.cancellation.may_be_compensating = True
            raise CatchableError(conflict, "conflict")

    def _response(self, member: str) -> dict[str, Any]:
        """Marks a member as joined, and returns its response as the code is given it."""
        self._consumed.add(member)
        outcome = self.sets.outcomes[member]
        if self.cancellation.pending and not ev.is_ok(outcome):
            self.cancellation.may_be_compensating = True
        if ids.is_delay(member):
            due = self._dues.pop(member)
            if ev.is_ok(outcome):
                # A worker's estimate of Redis's time may lag, and no timer may seem to end early.
                self._clock.advance_to(due)
            return {"id": ids.member_id(self.id, member), "outcome": outcome, "delay": True}
        return {"id": ids.child_id(self.id, member), "outcome": outcome}


_HANDLERS: dict[type, Callable[[Replay, Any], Any]] = {
    do.Call: Replay._call,
    do.Sleep: Replay._sleep,
    do.Open: Replay._open,
    do.Submit: Replay._submit,
    do.Delay: Replay._delay,
    do.Join: Replay._join,
    do.Close: Replay._close,
    do.Now: Replay._now,
    do.Random: Replay._random,
    do.Intl: Replay._intl,
    do.Schedule: Replay._schedule,
    do.Stub: Replay._stub,
}


def _run_label(events: Sequence[Event]) -> str:
    return events[0].run_label if events and type(events[0]) is ev.Created else ""


def _has_step(join_set: JoinSet) -> bool:
    """Whether joining the set is more than a wait for timers and stubs."""
    return join_set.oldest_ready() is not None or any(join_set.open_steps())
