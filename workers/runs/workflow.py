"""A workflow, for as long as this worker holds it: replay, run on, close, settle."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable
from typing import Any

from msgspec import Raw

from broker.catalog.definitions import Function
from broker.executions import outcomes
from broker.types import offloading
from journal.model import events as ev
from journal.model.events import Event, Outcome
from journal.model.transitions import CodeVersion, EndAttempt, Lease, ReleaseLease
from journal.read.queries import History
from journal.shard import Shard
from sandbox.guest import Faulted, Guest, GuestResult, Returned, Threw, Trapped, value_size
from stele_core import ids
from stele_core.logs import log
from workers.capacity.workflow_cache import IDLE_SECONDS, WorkflowCache
from workers.context import WorkerContext
from workers.hosts.drive import drive
from workers.hosts.execution_log import ExecutionLog
from workers.hosts.workflow import WorkflowHost
from workers.replay import commands as do
from workers.replay.history_cursor import Diverged
from workers.replay.join_sets import JoinSet
from workers.replay.machine import FatalError, Replay
from workers.runs.history_writer import HistoryWriter, LeaseLost
from workers.runs.live_services import LiveServices
from workers.runs.rewind import rewind
from workers.runs.run import SUSPECT_DEATHS, Run, RunOwner

MAX_STRIKES = 3  # timeouts, or deaths as the only suspect, with no step in between
WARN_AT = 0.8  # of a history's limits
CANCEL_DEFERRED = (
    "Its cancellation is waiting. It has been handed a step's error and may be compensating, so no "
    "step is cut short, and it is told only at a wait for a timer or a stub. "
    "`stele execution cancel --force` ends it now."
)
_STARTS = do.Call, do.Submit, do.Schedule


class WorkflowRun(Run):
    _replay: Replay
    _writer: HistoryWriter
    _function: Function

    def __init__(
        self,
        lease: Lease,
        shard: Shard,
        context: WorkerContext,
        owner: RunOwner,
        cache: WorkflowCache,
    ) -> None:
        super().__init__(lease, shard, context, owner)
        self._workflow_cache, self._loop = cache, asyncio.get_running_loop()
        self._guest: Guest | None = None
        self._loaded = self._look_later = self._warned = self._sending = False
        self._is_cancel_deferred: bool | None = None  # as its note says, once this holder wrote it
        self._waiting: tuple[str, asyncio.Future[None]] | None = None

    @property
    def known(self) -> int | None:
        return self._writer.known if self._loaded else None

    @property
    def size(self) -> int:
        return self._writer.size + (self._guest.size if self._guest else 0)

    @property
    def is_waiting(self) -> bool:
        return self._waiting is not None

    def is_outdated(self) -> bool:
        """Whether there is newer code that it has not been tried on."""
        return self._loaded and self._candidate() is not None

    async def perform(self) -> None:
        with contextlib.suppress(LeaseLost):
            history = await self._load()
            outcome = self._foregone_outcome(history) or await self._run_code(history)
            if outcome is not None:
                await self._finish(history, outcome)

    # The stages.

    async def _load(self) -> History:
        lease, context = self.lease, self.context
        settings = (await context.registry.current()).settings
        self._function = await context.registry.deployments.function(
            lease.created.function, lease.version
        )
        if lease.unstarted:
            history = History([lease.created], [], len(lease.created.params))
        else:
            history = await context.journal.read.history(lease.id, self.claim.hold)
        execution_log = ExecutionLog(self._function.log_level, settings.log_limit)
        self._writer = HistoryWriter(self.shard, lease, history, execution_log)
        self.fetched = len(history.responses)
        if not lease.unstarted:
            history = await rewind(history, lease, self._writer, self.shard.now())
        if lease.created.seed is None and ev.seed_of(history.events) is None:
            seeded = ev.Seeded(ev.new_seed())
            await self._note(seeded)
            history = History([*history.events, seeded], history.responses, history.size)
        self._tried = {event.version for event in history.events if isinstance(event, ev.Stayed)}
        self._stayed = _last_stay(history.events)
        self._setbacks = _setbacks(history.events)
        return history

    def _foregone_outcome(self, history: History) -> Outcome | None:
        """The outcome of a workflow whose code must not run again."""
        if self.lease.cancel in ("stop", "force"):
            return outcomes.cancelled(self._function)
        if closing := next((e for e in history.events[::-1] if isinstance(e, ev.Closing)), None):
            return closing.outcome
        if (deaths := self._setbacks.count("died alone")) >= MAX_STRIKES:
            reason = f"Its worker died {deaths} times while running it as the only suspect."
            return outcomes.failure(self._function, "uncategorized", reason)
        return None

    async def _run_code(self, history: History) -> Outcome | None:
        """Returns no outcome if the workflow is to be tried again."""
        try:
            if len(self._setbacks) - self._setbacks.count("timed out") >= SUSPECT_DEATHS:
                await self.isolate()
                await self._note(ev.Isolated())
                await self._writer.commit()
            await self._choose_code(history)
            context = self.context
            peers = await context.peers(self._function)
            self._services = LiveServices(self.shard, context.journal.read, context.registry, peers)
            self._start_replay(history, self._services)
            guest_result = await self._drive()
        except Diverged as diverged:
            return outcomes.failure(self._function, "nondeterminism_detected", str(diverged))
        finally:
            self.leave_isolation()
        settings, size = self.context.registry.catalog.settings, value_size(guest_result)
        verdict = await offloading.check(
            size, outcomes.attempt_result, self._function, guest_result, settings
        )
        outcome = verdict.outcome
        timeouts = self._setbacks.count("timed out") + 1
        if (
            not (isinstance(guest_result, Trapped) and guest_result.timed_out)
            or timeouts >= MAX_STRIKES
        ):
            return outcome
        wait_ms = outcomes.backoff_ms(self._function, timeouts)
        event = ev.to_text(ev.AttemptFailed(timeouts, Raw(outcome.json), wait_ms))
        self.settle(EndAttempt(**self._last_write(), event=event, wait_ms=wait_ms))
        return None

    async def _choose_code(self, history: History) -> None:
        if (new := self._candidate()) is None:
            return
        old = self._function
        if reason := await self.context.find_mismatch(self.lease.id, history, old, new):
            self._tried.add(new.version)
            self._stayed = ev.Stayed(new.version, reason)
            self._update_footing()
            await self._note(self._stayed)
        else:
            self._function = new
            self._stayed = None
            self._update_footing()
            await self._note(ev.Upgraded(new.version))

    async def _drive(self) -> GuestResult:
        guest = self._guest = await self.context.guest(self._function)
        try:
            host = WorkflowHost(self._replay, self, guest.deadline)
            guest_result = await drive(guest, bytes(self.lease.created.params), host.serve)
        except FatalError as fatal:
            return Faulted(str(fatal))
        finally:
            self._guest = None
            guest.close()
        if self._replay.record.replaying and isinstance(guest_result, Returned | Threw):
            raise self._replay.record.diverged("ended")
        return guest_result

    async def _finish(self, history: History, outcome: Outcome) -> None:
        """No child outlives its parent."""
        if not self._loaded:
            self._start_replay(history, None)
        noted = any(isinstance(e, ev.Closing) and e.outcome == outcome for e in history.events)
        for join_set in self._replay.close(ended_itself=outcome.kind != "cancelled"):
            if not noted:
                noted = True
                self._replay.record.output.insert(0, (ev.Closing(outcome), None))
            await self.wait(join_set)
        self._explain_cancel(is_deferred=False)
        logs = self._writer.last_lines()
        self.settle(EndAttempt(**self._last_write(), logs=logs, result=outcome))

    # As the `Keeper` of its host.

    def before(self, command: do.Command) -> Awaitable[None] | None:
        if type(command) is not do.Close:  # closing must always be possible
            self._check_room()
        if type(command) is do.Stub:
            return self._find_stub(command)
        if not isinstance(command, _STARTS):
            return None
        is_known = self._services.knows(command.function)
        if (
            is_known
            and not self.context.registry.is_stale
            and offloading.is_quick(len(command.params))
        ):
            return None
        return self._prepare_start(command, is_known)

    def after(self) -> Awaitable[None] | None:
        if self._take_output():
            return self._write_backlog()
        if self._writer.has_unsent and not self._sending:
            # Children must start even if the code now computes for a long time.
            self._sending = True
            self._loop.call_soon(self._send_unless_over)
        return None

    def wait(self, join_set: JoinSet) -> Awaitable[None]:
        if self._take_output():
            return self._write_backlog()  # and it is asked again, as a response may come meanwhile
        if self.lease.cancel:
            self._explain_cancel(self._replay.is_cancel_deferred)
        self._writer.send(join_set.id)
        woken = self._loop.create_future()
        self._waiting = join_set.id, woken
        # A suspect that has made no progress must pass through isolation again when it wakes.
        if self.isolated or (join_set.delays and join_set.is_quiet_until(self._far())):
            self.hand_back()
        else:
            self._workflow_cache.park(self)
        return woken

    def log(self, request: bytes) -> None:
        self._writer.execution_log.hear(request)

    # As the worker sees it.

    def hear(self, member: str, outcome: Outcome) -> bool:
        return self._loaded and self.deliver(member, Raw(outcome.json))

    def deliver(self, member: str, outcome: Raw) -> bool:
        if not self._replay.sets.deliver(member, outcome):
            return False
        self._writer.known += 1
        self._writer.size += len(outcome)
        if self._waiting and self._waiting[0] == ids.set_of(member):
            self._waiting[1].set_result(None)
            self._waiting = None
            self._workflow_cache.unpark(self)
        return True

    def look(self) -> None:
        self._look_later = not self._loaded
        super().look()

    def hand_back(self) -> None:
        if not self._loaded:
            return super().hand_back()
        self.shard.post(ReleaseLease(**self._last_write(), waits_on=self._waits_on()))
        return self.stop()

    def _waits_on(self) -> str | None:
        return self._waiting[0] if self._waiting else None

    # Parts.

    def _candidate(self) -> Function | None:
        old = self._function
        new = self.context.registry.catalog.newest(old)
        settled = old.pinned or new.pinned or new.version in self._tried
        return None if new.version == old.version or settled else new

    def _start_replay(self, history: History, world: LiveServices | None) -> None:
        self._replay = Replay(
            self.lease.id,
            history.events,
            history.responses,
            world,
            cancelled=self.lease.cancel == "throw",
            forced=self.lease.cancel == "force",
            warn=functools.partial(self._writer.execution_log.write, "warn"),
        )
        self._loaded = True
        if self._look_later:
            self.look()

    async def _note(self, event: Event) -> None:
        await self._writer.write([(event, None)])

    def _far(self) -> int:
        return self.shard.now() + int(IDLE_SECONDS * 1000)

    async def _find_stub(self, command: do.Stub) -> None:
        await self._writer.commit()  # the stub may be a child that is not stored yet
        await self._services.prepare_answer(command.id, command.outcome)

    async def _prepare_start(
        self, command: do.Call | do.Submit | do.Schedule, is_known: bool
    ) -> None:
        registry = self.context.registry
        await (registry.current() if is_known else registry.refresh())
        is_root = type(command) is do.Schedule
        await self._services.prepare_start(command.function, command.params, is_root)

    def _explain_cancel(self, is_deferred: bool) -> None:
        """Keep the execution's note true, whatever an earlier holder left in it."""
        is_told = self.lease.cancel and self._function.on_cancel == "throw"
        if is_told and is_deferred != self._is_cancel_deferred:
            self._is_cancel_deferred = is_deferred
            self._update_footing()

    def _update_footing(self) -> None:
        notes = [CANCEL_DEFERRED] if self._is_cancel_deferred else []
        if stayed := self._stayed:
            notes.append(
                f"It stays on its code, as it does not replay on {stayed.version}. {stayed.reason}"
            )
        function = self._function
        note = " ".join(notes) or None
        self._writer.code_version = CodeVersion(function.version, function.on_cancel, note)

    def _take_output(self) -> bool:
        """Returns whether the scribe is now too far ahead of its commits."""
        record = self._replay.record
        if not (output := record.output):
            return False
        record.output = []
        if self._setbacks and output[0][0] is not None:  # a step, so they are behind it
            self._setbacks = []
            self.leave_isolation()
        return self._writer.add(output)

    async def _write_backlog(self) -> None:
        await self._writer.catch_up()
        self.after()

    def _send_unless_over(self) -> None:
        self._sending = False
        if not self.over:
            self._writer.send()

    def _last_write(self) -> dict[str, Any]:
        writer, lease = self._writer, self.lease
        writer.log_drops()
        writer.send()
        return {
            "id": lease.id,
            "token": lease.token,
            "position": writer.position,
            "known": writer.known,
        }

    def _check_room(self) -> None:
        writer, settings = self._writer, self.context.registry.catalog.settings
        if (
            writer.length < WARN_AT * settings.event_limit
            and writer.size < WARN_AT * settings.history_limit
        ):
            return
        by_count = writer.length / settings.event_limit > writer.size / settings.history_limit
        amount, name = (
            (writer.length, "event_limit") if by_count else (writer.size, "history_limit")
        )
        message = settings.excess("Its history has", amount, name)
        message += " Or split the work among child workflows."
        if amount >= getattr(settings, name):
            raise FatalError(message)
        if not self._warned:
            self._warned = True
            writer.execution_log.write("warn", message)
            log.warning(message, execution=self.lease.id)


def _last_stay(events: list[Event]) -> ev.Stayed | None:
    """Why the workflow is not on the newest code that it was tried on, if it is not."""
    for event in reversed(events):
        if type(event) is ev.Stayed:
            return event
        if type(event) is ev.Upgraded:
            break
    return None


def _setbacks(events: list[Event]) -> list[str]:
    """What has gone wrong since the workflow last took a step."""
    setbacks = []
    for index in range(len(events) - 1, 0, -1):
        event = events[index]
        if isinstance(event, ev.AttemptFailed):
            setbacks.append("timed out")
        elif isinstance(event, ev.Abandoned):
            setbacks.append("died alone" if isinstance(events[index - 1], ev.Isolated) else "died")
        elif not isinstance(event, ev.LifecycleEvent):
            break
    return setbacks
