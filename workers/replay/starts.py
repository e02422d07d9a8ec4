"""Starts a workflow's children, timers and independent executions, or replays those starts."""

from msgspec import Raw

from broker.executions.rejection import Rejection
from journal.model import events as ev
from journal.model.events import When
from journal.model.transitions import ConfirmStart, StartChild, StartRoot, StartTimer
from stele_core import ids
from stele_core.execution_options import ExecutionOptions
from workers.replay.clock import WorkflowClock
from workers.replay.errors import FatalError
from workers.replay.history_cursor import HistoryCursor
from workers.replay.refusals import Refusals
from workers.replay.services import EngineServices

MAX_ID_LENGTH = 16_000


class Starter:
    """Writes each start's event with its effect. A refused start raises `CatchableError`."""

    def __init__(
        self,
        id: str,
        cursor: HistoryCursor,
        clock: WorkflowClock,
        refusals: Refusals,
        services: EngineServices | None,
    ) -> None:
        self._id = id
        self._cursor = cursor
        self._clock = clock
        self._refusals = refusals
        self._maybe_services = services
        self._effects = 0

    @property
    def services(self) -> EngineServices:
        assert self._maybe_services is not None, "a replay check stops where its history does"
        return self._maybe_services

    def child(
        self,
        member: str,
        function: str,
        params: Raw,
        concurrent: bool = False,
        priority: int | None = None,
    ) -> ev.Submitted:
        cursor = self._cursor
        if cursor.replaying:
            self._refusals.replay(function, params)
            event = cursor.peek()
            if type(event) is ev.Submitted and event.concurrent != concurrent:
                raise cursor.diverged(_describe_start(function, concurrent))
            return cursor.take(ev.Submitted, member=member, function=function, params=params)
        if len(self._id) > MAX_ID_LENGTH:
            raise FatalError(
                f"Workflows are nested so deeply that ids pass {MAX_ID_LENGTH} characters."
            )
        try:
            new = self.services.child(ids.child_id(self._id, member), function, params)
        except Rejection as rejection:
            raise self._refusals.record(function, params, rejection) from None
        new.priority = priority
        event = ev.Submitted(member, function, params, new.kind, concurrent)
        return cursor.write(event, StartChild(new))

    def delay(
        self, member: str, when: When, concurrent: bool = False, since: int | None = None
    ) -> ev.Delayed:
        """Starts a timer. A relative one counts from `since`, or else from now."""
        cursor = self._cursor
        arguments = Raw(f"{when.after} {when.at}")  # what a refusal is recorded under
        self._refusals.replay(member, arguments)
        if cursor.replaying:
            event = cursor.peek()
            if type(event) is ev.Delayed and event.concurrent != concurrent:
                raise cursor.diverged(_describe_start("a timer", concurrent))
            return cursor.take(ev.Delayed, member=member, when=when)
        due = self._refusals.guard(member, arguments, lambda: self._clock.due(when, since))
        event = ev.Delayed(member, when, due, concurrent)
        return cursor.write(event, StartTimer(member, due, concurrent))

    def root(
        self,
        id: str | None,
        function: str,
        params: Raw,
        when: When,
        options: ExecutionOptions | None = None,
    ) -> tuple[str, str]:
        """Starts a top-level execution. Returns its id, and the member that says if that worked."""
        cursor = self._cursor
        refusals = self._refusals
        refusals.replay(function, params)
        if cursor.replaying:
            chosen = {} if id is None else {"id": id}
            event = cursor.take(ev.Scheduled, **chosen, function=function, params=params, when=when)
            return event.id, self.next_effect()
        if options is not None and (
            remote_id := refusals.guard(
                function, params, lambda: self.services.remote_start(params)
            )
        ):
            member = self.next_effect()
            cursor.write(ev.Scheduled(remote_id, function, params, when), ConfirmStart(member))
            return remote_id, member
        new_id = self.services.new_id() if id is None else id
        start_at = refusals.guard(function, params, lambda: self._clock.due(when))
        new = refusals.guard(
            function, params, lambda: self.services.root(new_id, function, params, start_at)
        )
        if options is not None:
            new.start_at = None if when == When() else start_at
            refusals.guard(function, params, lambda: self.services.apply_options(new, options))
        member = self.next_effect()
        cursor.write(ev.Scheduled(new_id, function, params, when), StartRoot(member, new))
        return new_id, member

    def next_effect(self) -> str:
        """Returns a new member of the hidden set in which Redis says whether an effect worked."""
        self._effects += 1
        return ids.child_member(ids.EFFECTS_SET, self._effects)


def default_label(function: str) -> str:
    # Truncated because `label_for` caches its argument, and the name is not checked yet.
    return ids.label_for(function[:MAX_ID_LENGTH])


def _describe_start(what: str, concurrent: bool) -> str:
    return f"started {what[:200]} {'beside other steps' if concurrent else 'on its own'}"
