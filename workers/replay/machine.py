"""Answers a workflow's commands: from its history while that lasts, then from the world.

It owns the ids, the counters and closing, so a workflow can be ended without running its code.
A command that may wait gives a generator, which yields the join set that it waits for and returns
the answer.
"""

import functools
import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from msgspec import Raw

from broker.executions import retry_plan
from broker.executions.rejection import Rejection
from journal.model import events as ev
from journal.model.events import Event, Outcome, Response, When
from journal.model.transitions import (
    CancelMember,
    GiveAnswer,
    NewExecution,
    ReopenChild,
    SealJoinSet,
    StartChild,
    StartRoot,
    StartTimer,
)
from stele_core import ids
from stele_core.durations import LATEST
from workers.replay import commands as do
from workers.replay import random_values, unjoined
from workers.replay.entropy import Entropy
from workers.replay.history_cursor import HistoryCursor
from workers.replay.join_sets import JoinSet, JoinSets

T = TypeVar("T")
Asking = Generator[JoinSet, None, Any]

MAX_ID_LENGTH = 16_000
INTERRUPTED = {"interrupted": True}


class CatchableError(Exception):
    """An error that the workflow can catch."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class FatalError(Exception):
    """An error that ends the workflow."""


class EngineServices(Protocol):
    """Asked only past the end of history. Every answer is recorded, and so is a `Rejection`."""

    def now(self) -> int: ...

    def new_id(self) -> str: ...

    def child(self, id: str, function: str, params: Raw) -> NewExecution: ...

    def root(self, id: str, function: str, params: Raw, start_at: int) -> NewExecution: ...

    def answer(self, stub: str, outcome: Raw) -> Outcome: ...


class Replay:
    def __init__(
        self,
        id: str,
        events: Sequence[Event],
        responses: Iterable[Response],
        world: EngineServices | None,
        *,
        cancelled: bool = False,
        forced: bool = False,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`cancelled` has the code told so, once, and `forced` has closing spare no step.

        `warn` writes to the workflow's log. A trial replay has no world.
        """
        self.id = id
        self.record = HistoryCursor(events)
        self.sets = JoinSets(retry_plan.deferred(events))
        self._maybe_services = world
        self._must_interrupt = cancelled and not any(type(e) is ev.Interrupted for e in events)
        self._forced = forced
        self._warn = warn
        # Code that has been handed an error may be compensating, which a cancel must not stop.
        self._may_be_compensating = False
        self._spared: set[str] = set()  # the steps that were open when such code was interrupted
        self._consumed: set[str] = set()
        # Only Redis knows whether a schedule or a stub worked.
        self._effects = JoinSet(ids.EFFECTS_SET)
        self._events = events
        self._time = 0  # no later reading of any clock is below this
        self._reading = 0  # the latest time that the code was given
        self._read_at = -1  # the record's progress when `clock` last moved on
        self._dues: dict[str, int] = {}  # of the delays that the code has not taken yet
        for response in responses:
            self.sets.deliver(response.member, response.outcome)

    def ask(self, command: do.Command) -> Asking | Any:
        return _HANDLERS[type(command)](self, command)

    def result(self, id: str) -> dict[str, Any]:
        """The response of a child that the workflow has already consumed."""
        member = ids.member_in(self.id, id)
        if member is None or member not in self._consumed or ids.is_delay(member):
            raise CatchableError(
                f"{id} is not a child that this workflow has joined. Join it first."
            )
        return self._response(member)

    @property
    def replaying_format_2(self) -> bool:
        """Whether the next event to be replayed was recorded under storage format 2."""
        return self.record.replaying and self.record.position <= self._format_2_length

    @property
    def is_cancel_deferred(self) -> bool:
        """Whether a cancellation is waiting for steps that it must not cut short."""
        if self._must_interrupt:
            return self._may_be_compensating
        open_sets = self.sets.open.values()
        return any(not self._spared.isdisjoint(join_set.pending) for join_set in open_sets)

    def entropy(self, count: int) -> bytes:
        """The next bytes of the run's own random stream, which every replay repeats."""
        return self._entropy.read(count)

    def clock(self) -> int:
        """The time in epoch milliseconds. It moves on at most once between two events.

        The next event stores the reading. If none is written, nothing came of the reading.
        """
        record = self.record
        if self._read_at == record.progress:
            return self._reading
        self._read_at = record.progress
        if record.replaying:
            self._reading = max(self._reading, record.recorded_time())
            self._time = max(self._time, self._reading)
        elif self._maybe_services is not None:
            self._reading = record.stamp = self._clock()
        return self._reading

    def close(self, ended_itself: bool = False) -> Iterator[JoinSet]:
        """End every child and delay, newest set first. The code need not have got this far.

        `ended_itself` is false for a workflow that ends as cancelled.
        """
        while self.record.replaying:
            self._apply(self.record.advance())
        closing = list(self.sets.open.values())
        for join_set in reversed(closing):
            yield from self._empty(join_set)
        # Only now, or a holder that took over midway would repeat the warnings.
        for join_set in closing:
            self._warn_of_unjoined(join_set, names_cancelled=ended_itself)
        if self._must_interrupt and ended_itself:
            self._warn("It was cancelled, but it ended before any wait at which it could be told.")

    # Commands.

    def _call(self, command: do.Call) -> Asking:
        if command.label is not None and not ids.NAME.fullmatch(command.label):
            raise CatchableError(f"A label must be {ids.NAME_RULE}.", "invalid_name")
        if self._is_interrupted(awaits_step=True):
            return INTERRUPTED
        # Cut short, as `label_for` remembers what it is given, and the name is not checked yet.
        label = command.label or ids.label_for(command.function[:MAX_ID_LENGTH])
        id = self.sets.next_one_off(label)
        event = self._start_child(ids.child_member(id, 1), command)
        return (yield from self._await_one(id, event.member, event.kind))

    def _sleep(self, command: do.Sleep) -> Asking:
        if command.name is not None and not ids.NAME.fullmatch(command.name):
            raise FatalError(f"A sleep's name must be {ids.NAME_RULE}.")
        if self._is_interrupted():
            return INTERRUPTED
        id = self.sets.next_one_off(command.name or "sleep")
        event = self._start_delay(ids.delay_member(id, 1), command)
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
        if not self.record.expect(ev.Opened, set=id):
            self.record.write(ev.Opened(id))
        return self.sets.create(id).id

    def _submit(self, command: do.Submit) -> str:
        member = self._set(command.set).next_child()
        self._admit_member(self._start_child(member, command))
        return ids.member_id(self.id, member)

    def _delay(self, command: do.Delay) -> str:
        event = self._start_delay(self._set(command.set).next_delay(), command)
        self._admit_member(event)
        return ids.member_id(self.id, event.member)

    def _join(self, command: do.Join) -> Asking:
        join_set, record = self._set(command.set), self.record
        if not join_set.unconsumed:
            return {"exhausted": True}
        if command.blocking:
            if join_set.outrun_at == record.progress:  # it waits on, so it gave up on nothing
                join_set.outrun = frozenset()
            waited = type(record.peek()) is ev.Waiting
            waiting = waited and record.take(ev.Waiting, set=join_set.id)
            if self._is_interrupted(awaits_step=self._must_interrupt and _has_step(join_set)):
                return INTERRUPTED
            while not record.replaying and not self._has_response(join_set):
                waiting = waiting or record.write(ev.Waiting(join_set.id))
                yield join_set
        event = record.expect(ev.Joined, set=join_set.id, blocking=command.blocking)
        if event is None:
            member = join_set.oldest_ready() if self._has_response(join_set) else None
            event = record.write(ev.Joined(join_set.id, member, command.blocking))
        if event.member is None:
            return {"pending": True}
        del join_set.unconsumed[event.member]
        if join_set.deferred:
            join_set.deferred.pop(event.member, None)
            if ids.is_delay(event.member) and ev.is_ok(self.sets.outcomes[event.member]):
                join_set.outrun = frozenset(join_set.deferred)
                join_set.outrun_at = record.progress
        return self._response(event.member)

    def _close(self, command: do.Close) -> Asking:
        join_set = self._set(command.set)
        if not self.record.expect(ev.Closed, set=join_set.id):
            named = ids.is_named(join_set.id)
            self.record.write(
                ev.Closed(join_set.id), SealJoinSet(ids.set_name(join_set.id)) if named else None
            )
        yield from self._empty(join_set)
        if not self.record.replaying:
            self._warn_of_unjoined(join_set, names_cancelled=False)

    def _now(self, _: do.Now) -> int:
        event = self.record.expect(ev.ClockRead) or self.record.write(ev.ClockRead(self._clock()))
        self.sets.skip_one_off()
        self._time = self._reading = event.value
        return event.value

    def _random(self, command: do.Random) -> int | float | str:
        if problem := random_values.problem(command):
            raise FatalError(problem)
        kind, low, high = command.kind, command.low, command.high
        event = self.record.expect(ev.Drew, kind=kind, low=low, high=high)
        if event is None:
            value = self._services.new_id() if kind == "id" else random_values.draw(command)
            event = self.record.write(ev.Drew(kind, low, high, value))
        return event.value

    def _schedule(self, command: do.Schedule) -> Asking:
        id, function, params, when = command.id, command.function, command.params, command.when
        self._replay_refusal(function, params)
        if not self.record.expect(ev.Scheduled, id=id, function=function, params=params, when=when):
            start_at = self._consult(function, params, lambda _: self._due(when))
            new = self._consult(function, params, lambda w: w.root(id, function, params, start_at))
            effect = StartRoot(self._effects.next_child(), new)
            self.record.write(ev.Scheduled(id, function, params, when), effect)
        yield from self._await_effect(f"The id {id} belongs to a different execution.")

    def _stub(self, command: do.Stub) -> Asking:
        id, outcome = command.id, command.outcome
        self._replay_refusal(id, outcome)
        if not self.record.expect(ev.Stubbed, id=id, outcome=outcome):
            result = self._consult(id, outcome, lambda world: world.answer(id, outcome))
            self.record.write(
                ev.Stubbed(id, outcome), GiveAnswer(self._effects.next_child(), id, result)
            )
        yield from self._await_effect(f"The stub {id} already has a different outcome.")

    # Their parts.

    @property
    def _services(self) -> EngineServices:
        assert self._maybe_services is not None, "a trial replay stops where its history does"
        return self._maybe_services

    @functools.cached_property
    def _entropy(self) -> Entropy:
        # Only a trial of a format 2 history has no seed, and that history depends on none.
        return Entropy(ev.seed_of(self._events) or ev.new_seed())

    @functools.cached_property
    def _format_2_length(self) -> int:
        """How many events at the start of the history were recorded under format 2."""
        for index, event in enumerate(self._events):
            if isinstance(event, ev.Created | ev.Seeded) and event.seed:
                return index
        return len(self._events)

    def _clock(self) -> int:
        self._time = max(self._time, self._services.now())
        return self._time

    def _due(self, when: When) -> int:
        due = self._clock() + (when.after or 0) if when.at is None else when.at
        if not 0 <= due <= LATEST:
            asked = f"{when.after:,} ms from now" if when.at is None else f"{due:,} ms after 1970"
            problem = "before 1970" if due < 0 else "past the year 9999"
            raise Rejection("invalid_request", f"The time {asked} is {problem}. Check its unit.")
        return due

    def _set(self, id: str) -> JoinSet:
        if id not in self.sets.open:
            raise CatchableError(f"The join set {id} is closed. Create another.")
        return self.sets.open[id]

    def _has_response(self, join_set: JoinSet) -> bool:
        """Whether a join has a response to take. If not, deferred children run again."""
        if join_set.deferred and not join_set.oldest_ready():
            for member in self.sets.resume(join_set):
                self.record.output.append((ev.Reopened(member), ReopenChild(member)))
        return join_set.oldest_ready() is not None

    def _start_child(self, member: str, command: do.Call | do.Submit) -> ev.Submitted:
        function, params, record = command.function, command.params, self.record
        if record.replaying:
            self._replay_refusal(function, params)
            return record.take(ev.Submitted, member=member, function=function, params=params)
        if len(self.id) > MAX_ID_LENGTH:
            raise FatalError(
                f"Workflows are nested so deeply that ids pass {MAX_ID_LENGTH} characters."
            )
        try:
            new = self._services.child(ids.child_id(self.id, member), function, params)
        except Rejection as rejection:
            raise self._refuse(function, params, rejection) from None
        return record.write(ev.Submitted(member, function, params, new.kind), StartChild(new))

    def _start_delay(self, member: str, command: do.Sleep | do.Delay) -> ev.Delayed:
        when = command.when
        arguments = Raw(f"{when.after} {when.at}")  # what a refusal is recorded under
        self._replay_refusal(member, arguments)
        event = self.record.expect(ev.Delayed, member=member, when=when)
        if event is None:
            due = self._consult(member, arguments, lambda _: self._due(when))
            event = self.record.write(ev.Delayed(member, when, due), StartTimer(member, due))
        self._dues[member] = event.due
        return event

    def _admit_member(self, event: ev.Submitted | ev.Delayed) -> None:
        self.sets.add(event.member, event.due if isinstance(event, ev.Delayed) else event.kind)

    def _apply(self, event: ev.CommandEvent) -> None:
        """Bring the join sets up to date with an event, without the code that caused it."""
        if isinstance(event, ev.Opened):
            self.sets.create(event.set)
        elif isinstance(event, ev.Submitted | ev.Delayed):
            self._admit_member(event)
            if ids.is_one_off(event.member):  # a direct call is joined with no event
                self.sets.open[ids.set_of(event.member)].unconsumed.clear()
        elif isinstance(event, ev.Joined) and event.member is not None:
            del self.sets.open[event.set].unconsumed[event.member]
        elif isinstance(event, ev.Closed):
            # The warnings about this set were stored with the next event, if there is one.
            if self.record.replaying or any(type(it) is ev.Closing for it in self._events):
                self.sets.open[event.set].unconsumed.clear()
        elif isinstance(event, ev.Interrupted):
            self._spare_steps(event)

    def _warn_of_unjoined(self, join_set: JoinSet, names_cancelled: bool) -> None:
        outcomes = self.sets.outcomes
        for text in unjoined.warnings(self.id, join_set, outcomes, names_cancelled=names_cancelled):
            self._warn(text)

    def _consult(self, target: str, arguments: Raw, ask: Callable[[EngineServices], T]) -> T:
        try:
            return ask(self._services)
        except Rejection as rejection:
            raise self._refuse(target, arguments, rejection) from None

    def _refuse(self, target: str, arguments: Raw, rejection: Rejection) -> CatchableError:
        message, code = rejection.message, rejection.code
        self.record.write(ev.Refused(target[:400], _digest(arguments), message, code))
        self._may_be_compensating = True
        return CatchableError(message, code)

    def _replay_refusal(self, target: str, arguments: Raw) -> None:
        if type(event := self.record.peek()) is ev.Refused:
            self.record.expect(ev.Refused, target=target[:400], digest=_digest(arguments))
            self._may_be_compensating = True
            raise CatchableError(event.message, event.code)

    def _await_one(self, id: str, member: str, what: ev.Kind | int) -> Asking:
        """A one-off set has only one response to take, so taking it needs no event."""
        if join_set := self.sets.add_one_off(id, member, what):
            if self._must_interrupt and not (self._may_be_compensating and _has_step(join_set)):
                self.record.output.append((None, CancelMember(member)))
            while join_set.pending:
                yield join_set
            del self.sets.open[id]
        # A step that finished all the same is still reported, so that it can be compensated.
        if self._is_interrupted(member):
            return INTERRUPTED
        return self._response(member)

    def _await_effect(self, conflict: str) -> Asking:
        member = self._effects.next_child()
        self._effects.children += 1
        while member not in self.sets.outcomes:
            yield self._effects
        if bytes(self.sets.outcomes[member]).startswith(b'{"err"'):
            self._may_be_compensating = True
            raise CatchableError(conflict, "conflict")

    def _is_interrupted(self, member: str | None = None, awaits_step: bool = False) -> bool:
        """Whether the code learns of its cancellation here: at a wait, or as `member` ends."""
        if self.record.replaying:
            event = self.record.peek()
            if type(event) is not ev.Interrupted or event.member != member:
                return False
            self.record.advance()
            self._spare_steps(event)
            return True
        if not self._must_interrupt or (awaits_step and self._may_be_compensating):
            return False
        if member and not ev.is_cancellation(self.sets.outcomes[member]):
            return False
        self._spare_steps(self.record.write(ev.Interrupted(member, self._may_be_compensating)))
        self._must_interrupt = False
        return True

    def _spare_steps(self, event: ev.Interrupted) -> None:
        """The interrupted code will close its sets, which would cut short the steps in them."""
        if event.spares_steps and not self._forced:
            for join_set in self.sets.open.values():
                self._spared.update(join_set.open_steps())

    def _empty(self, join_set: JoinSet) -> Iterator[JoinSet]:
        # Stopping a member twice does no harm, so whoever takes over midway just starts again.
        members = (it for it in join_set.order_of_stopping() if it not in self._spared)
        self.record.output += [(None, CancelMember(member)) for member in members]
        while join_set.pending:
            yield join_set
        del self.sets.open[join_set.id]

    def _response(self, member: str) -> dict[str, Any]:
        self._consumed.add(member)
        outcome = self.sets.outcomes[member]
        if self._must_interrupt and not ev.is_ok(outcome):
            self._may_be_compensating = True
        if ids.is_delay(member):
            due = self._dues.pop(member)
            if ev.is_ok(outcome):
                # A worker's estimate of Redis's time may lag, and no timer may seem to end early.
                self._time = max(self._time, due)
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
    do.Schedule: Replay._schedule,
    do.Stub: Replay._stub,
}


def _has_step(join_set: JoinSet) -> bool:
    """Whether joining the set is more than a wait for timers and stubs."""
    return join_set.oldest_ready() is not None or any(join_set.open_steps())


def _digest(arguments: Raw) -> str:
    return hashlib.blake2b(arguments, digest_size=8).hexdigest()
