"""Runs a workflow while this worker holds its lease: load, replay, continue, close, finish."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable
from typing import Any

from msgspec import Raw

from broker.catalog.definitions import Function
from broker.executions import backoff, outcomes
from broker.types import offloading
from journal.model import events as ev
from journal.model.events import Event, Outcome
from journal.model.history import History
from journal.model.transitions import ContinueAsNew, EndAttempt, Lease, NewExecution, ReleaseLease
from journal.shard import Shard
from sandbox.guest import Faulted, Guest, GuestResult, Returned, Threw, Trapped, value_size
from stele_core import ids
from stele_core.apps import turns
from stele_core.errors import SteleError
from workers.apps import moving, routing
from workers.capacity.workflow_cache import IDLE_SECONDS, WorkflowCache
from workers.context import WorkerContext
from workers.hosts.drive import drive
from workers.hosts.execution_log import ExecutionLog
from workers.hosts.publisher import TurnPublication
from workers.hosts.workflow import WorkflowHost
from workers.replay.errors import FatalError
from workers.replay.history_cursor import Diverged
from workers.replay.join_sets import JoinSet
from workers.replay.machine import Replay
from workers.runs import continuation, upgrades
from workers.runs.code_choice import CodeChoice
from workers.runs.history_writer import HistoryWriter, LeaseLost
from workers.runs.live_services import LiveServices
from workers.runs.preparation import CommandPreparer
from workers.runs.recent_failures import (
    MAX_DEATHS_ALONE,
    MAX_TIMEOUTS,
    count_deaths,
    has_died_in_isolation,
    recent_failures,
)
from workers.runs.rewind import rewind
from workers.runs.run import SUSPECT_DEATHS, BaseRun, RunOwner

SHORT_HISTORY = 20  # events


class WorkflowRun(BaseRun):
    """One workflow in this worker's memory. It connects a guest to a `Replay` and to Redis."""

    _replay: Replay
    _writer: HistoryWriter
    _code: CodeChoice

    def __init__(
        self,
        lease: Lease,
        shard: Shard,
        context: WorkerContext,
        owner: RunOwner,
        cache: WorkflowCache,
    ) -> None:
        super().__init__(lease, shard, context, owner)
        self._workflow_cache = cache
        self._loop = asyncio.get_running_loop()
        self._guest: Guest | None = None
        self._loaded = False  # whether `_replay` exists, and so can take responses
        self._poll_once_loaded = False
        self._is_send_scheduled = False
        self._is_cancel_deferred: bool | None = None  # None until this run has written the note
        self._waiting: tuple[str, asyncio.Future[None]] | None = None  # a join set, and its wakeup

    @property
    def known(self) -> int | None:
        return self._writer.response_count if self._loaded else None

    @property
    def size(self) -> int:
        return self._writer.size + (self._guest.size if self._guest else 0)

    @property
    def is_waiting(self) -> bool:
        return self._waiting is not None

    def is_outdated(self) -> bool:
        """Whether there is newer code that it has not been tried on."""
        return self._loaded and self._code.candidate(self.context.registry.catalog) is not None

    async def perform(self) -> None:
        with contextlib.suppress(LeaseLost):
            history = await self._load()
            outcome = self._decided_outcome(history) or await self._run_code(history)
            if outcome is not None:
                await self._finish(history, outcome)

    # The stages of a run, in order.

    async def _load(self) -> History:
        """Reads the history, and first carries out a retry if one is outstanding."""
        lease = self.lease
        context = self.context
        settings = (await context.registry.current()).settings
        function = await context.registry.deployments.function(
            lease.created.function, lease.version
        )
        if lease.unstarted:
            history = History([lease.created], [], len(lease.created.params))
        else:
            history = await context.journal.read.history(lease.id, self.claim.hold)
        execution_log = ExecutionLog(function.log_level, settings.log_limit)
        self._writer = HistoryWriter(self.shard, lease, history, execution_log)
        self.fetched = len(history.responses)
        if not lease.unstarted:
            history = await rewind(history, lease, self._writer, self.shard.now())
        if lease.created.seed is None and ev.seed_of(history.events) is None:
            seeded = ev.Seeded(ev.new_seed())
            await self._write_event(seeded)
            history = History([*history.events, seeded], history.responses, history.size)
        self._code = CodeChoice(function, history.events)
        self._recent_failures = recent_failures(history.events)
        return history

    def _decided_outcome(self, history: History) -> Outcome | None:
        """Returns the outcome of a workflow whose code must not run again, and otherwise None."""
        if self.lease.cancel in ("stop", "force"):
            return outcomes.cancelled(self._code.function)
        for event in reversed(history.events):
            if isinstance(event, ev.Closing):
                return event.outcome
        if (deaths := self._recent_failures.count("died alone")) >= MAX_DEATHS_ALONE:
            reason = f"Its worker died {deaths} times while running it as the only suspect."
            return outcomes.failure(self._code.function, "uncategorized", reason)
        return None

    async def _run_code(self, history: History) -> Outcome | None:
        """Runs the code to its end. Returns None if it timed out and will be tried again."""
        try:
            if count_deaths(self._recent_failures) >= SUSPECT_DEATHS:
                is_alone = await self.isolate(has_died_in_isolation(self._recent_failures))
                await self._write_event(ev.Isolated(not is_alone, self.lease.token))
                await self._writer.commit()
            context = self.context
            is_app = self._code.function.native
            choose = upgrades.choose_app_code if is_app else upgrades.choose_deployed_code
            placement, trial = await choose(context, self.lease, history, self._code)
            if trial is not None:
                self._store_code_version()
                await self._write_event(trial)
            if placement == "other_worker":
                await self._leave_to_others()
                return None
            if placement == "stored_module":
                peers = await moving.stored_module_peers(context, self._code.function)
                self._start_live_replay(history, peers)
                guest_result = await self._drive_stored()
            else:
                peers = await context.peers(self._code.function)
                self._start_live_replay(history, peers)
                guest_result = await self._drive_own()
            if guest_result is None:
                return None
        except Diverged as diverged:
            return outcomes.failure(self._code.function, "nondeterminism_detected", str(diverged))
        finally:
            self.leave_isolation()
        if isinstance(guest_result, Returned) and (params := self._replay.next_params):
            return continuation.outcome_for(params)
        settings = self.context.registry.catalog.settings
        size = value_size(guest_result)
        result = await offloading.check(
            size, outcomes.attempt_result, self._code.function, guest_result, settings
        )
        outcome = result.outcome
        timeouts = self._recent_failures.count("timed out") + 1
        has_timed_out = isinstance(guest_result, Trapped) and guest_result.timed_out
        if not has_timed_out or timeouts >= MAX_TIMEOUTS:
            return outcome
        wait_ms = backoff.backoff_ms(self._code.function, timeouts)
        event = ev.to_text(ev.AttemptFailed(timeouts, Raw(outcome.json), wait_ms))
        self.settle(EndAttempt(**self._flush(), event=event, wait_ms=wait_ms))
        return None

    async def _leave_to_others(self) -> None:
        await self._writer.commit()
        self.owner.decline(routing.begun_queue(self._code.function))
        self.hand_back()

    async def _drive_own(self) -> GuestResult | None:
        """Runs this worker's code. Returns None if it is held for a result that it cannot read."""
        guest_result = await self._drive()
        if not (isinstance(guest_result, Threw) and guest_result.misfit):
            return guest_result
        await self._writer.commit()
        history = await self.context.journal.read.history(self.lease.id)
        if not history.responses:  # so it is the run's own params that do not fit
            return guest_result
        problem = moving.describe_misfit(guest_result, is_replaying=False)
        reason = f"It cannot read the result of a step that another version ran. {problem}"
        function = self._code.function
        if self._code.reason_to_stay:  # other code has refused it, and would only hand it back
            self.hold(function.app, reason)
        else:
            self.hold_or_leave(function, reason, routing.begun_queue(function))
        return None

    async def _drive_stored(self) -> GuestResult | None:
        """Runs the stored module. Returns None if that fails, and so the run is held."""
        try:
            guest_result = await self._drive()
            problem = moving.describe_misfit(guest_result, self._replay.cursor.replaying)
            if problem is None:
                return guest_result
            problem = f"Its stored module fails beside today's code. {problem}"
        except Diverged as diverged:
            problem = f"Its stored module does not replay beside today's code. {diverged}"
        except SteleError as error:
            if error.code != "app_failed":
                raise
            problem = error.message
        function = self._code.function
        cause = upgrades.explain_stored_module(self.context, self._code)
        await self._writer.commit()
        self.hold_or_leave(function, f"{cause} {problem}", routing.begun_queue(function))
        return None

    async def _drive(self) -> GuestResult:
        guest = await self.context.guest(self._code.function, self.lease.id)
        self._guest = guest
        try:
            host = WorkflowHost(self._replay, self, guest.deadline)
            guest_result = await drive(guest, bytes(self.lease.created.params), host.serve)
        except FatalError as fatal:
            return Faulted(str(fatal))
        finally:
            self._guest = None
            guest.close()
        if isinstance(guest_result, Threw) and guest_result.misfit:
            return guest_result
        if self._replay.cursor.replaying and isinstance(guest_result, Returned | Threw):
            raise self._replay.cursor.diverged("ended")
        return guest_result

    async def _finish(self, history: History, outcome: Outcome) -> None:
        """Ends the workflow's children and delays, and then stores its outcome."""
        if not self._loaded:
            self._start_replay(history, None)
        is_recorded = any(
            isinstance(event, ev.Closing) and event.outcome == outcome for event in history.events
        )
        cancellation = self._replay.cancellation
        was_interrupted = self.lease.cancel is not None and not cancellation.pending
        if outcome.kind == "continued":
            cancellation.pending = False  # Redis passes it on to the next run
        for join_set in self._replay.close(ended_itself=outcome.kind != "cancelled"):
            if not is_recorded:
                is_recorded = True
                self._replay.cursor.output.insert(0, (ev.Closing(outcome), None))
            await self.wait(join_set)
        if output := self._replay.cursor.output:  # closing has given messages back
            self._replay.cursor.output = []
            if not is_recorded:
                output.insert(0, (ev.Closing(outcome), None))
            await self._writer.write(output)
        self._update_cancel_note(is_deferred=False)
        ending: Outcome | NewExecution = outcome
        if outcome.kind == "continued":
            catalog = await self.context.registry.current()
            function = self._code.function
            ending = await continuation.next_run(catalog, function, self.lease.id, outcome)
        logs = self._writer.final_log_lines()
        last = self._flush()
        last.update(logs=logs, publication=self._writer.final_publication())
        if isinstance(ending, Outcome):
            self.settle(EndAttempt(**last, result=ending))
            return
        self.shard.post(ContinueAsNew(**last, new=ending, was_interrupted=was_interrupted))
        self._end()

    # The `HistoryOwner` protocol, which its host calls. `_start_live_replay` sets `before`.

    def after(self) -> Awaitable[None] | None:
        if self._take_output():
            return self._write_backlog()
        if self._writer.has_unsent and not self._is_send_scheduled:
            # Children must start even if the code now computes for a long time.
            self._is_send_scheduled = True
            self._loop.call_soon(self._send_if_running)
        return None

    def wait(self, join_set: JoinSet) -> Awaitable[None]:
        if self._take_output():
            return self._write_backlog()  # the host then checks for a response, and calls again
        if self.lease.cancel:
            self._update_cancel_note(self._replay.cancellation.is_deferred)
        if self.isolated:
            self._writer.buffer([(ev.Cleared(), None)])
        waits_on = join_set.waits_on
        self._writer.send(waits_on)
        self.shard.stop_expecting(self)
        woken = self._loop.create_future()
        self._waiting = waits_on, woken
        is_quiet = join_set.may_be_quiet and (
            join_set.is_quiet_until(self._idle_horizon()) or self._is_young_subscriber()
        )
        # Left in memory, a suspect could crash on a child's result before that is committed.
        if self.isolated or is_quiet:
            self.hand_back()
        else:
            self._workflow_cache.park(self)
        return woken

    def log(self, request: bytes) -> None:
        self._writer.execution_log.write_request(request)

    def publish(self, operation: turns.State | turns.Emit | turns.Tags) -> None:
        writer = self._writer
        writer.pending_publication = writer.pending_publication or TurnPublication()
        if self._code.function.process and type(operation) is turns.State:
            # It has all the variables, which only the guest's memory limits.
            writer.pending_publication.state = bytes(operation.value).decode(errors="replace")
            return
        writer.pending_publication.add(operation, self.context.registry.catalog.settings)

    # What the worker and the other runs call.

    def deliver_uncommitted(self, member: str, outcome: Outcome) -> bool:
        # A result must not overtake a message that Redis has acknowledged, and cancel its wait.
        if self._loaded and self._code.function.process and self._replay.turns.has_subscriptions:
            return False
        was_waiting = self._waiting is not None
        is_taken = self._loaded and self.deliver(member, Raw(outcome.json), outcome.stack)
        if was_waiting and self._waiting is None and self._code.function.native:
            self.shard.expect_step(self)  # so that the child's end and the next call share a commit
        return is_taken

    def deliver(self, member: str, outcome: Raw, stack: str) -> bool:
        if not self._replay.sets.deliver(member, outcome, stack):
            return False
        self._writer.response_count += 1
        self._writer.size += len(outcome) + len(stack)
        if self._waiting and self._waiting[0] in (ids.set_of(member), ids.ANY_SET):
            self._waiting[1].set_result(None)
            self._waiting = None
            self._workflow_cache.unpark(self)
        return True

    def poll(self) -> None:
        self._poll_once_loaded = not self._loaded
        super().poll()

    def hand_back(self) -> None:
        if not self._loaded:
            return super().hand_back()
        self.shard.post(ReleaseLease(**self._flush(), waits_on=self._waits_on()))
        return self.stop()

    def hold(self, app: str, reason: str) -> None:
        self._writer.send()  # such as the record of the code that it was tried on
        super().hold(app, reason)

    def _end(self) -> None:
        self.shard.stop_expecting(self)
        super()._end()

    def _waits_on(self) -> str | None:
        return self._waiting[0] if self._waiting else None

    # Helpers.

    def _start_live_replay(self, history: History, peers: dict[str, Function]) -> None:
        """Starts a replay that may go on past the end of the history."""
        context = self.context
        services = LiveServices(self.shard, context.journal.read, context.registry, peers)
        preparer = CommandPreparer(self.lease, self.shard, context, self._writer, services)
        self.before = preparer.prepare  # bound directly, as it is called for every step
        self._start_replay(history, services)

    def _start_replay(self, history: History, services: LiveServices | None) -> None:
        self._replay = Replay(
            self.lease.id,
            history.events,
            history.responses,
            services,
            cancelled=self.lease.cancel == "throw",
            forced=self.lease.cancel == "force",
            warn=functools.partial(self._writer.execution_log.write, "warn"),
        )
        self._replay.cancellation.waits_for_compensation = not self._code.function.process
        self._loaded = True
        if self._poll_once_loaded:
            self.poll()

    async def _write_event(self, event: Event) -> None:
        await self._writer.write([(event, None)])

    def _is_young_subscriber(self) -> bool:
        """Whether it waits for a BPMN event, and costs less to replay than to keep in memory."""
        return self._writer.event_count <= SHORT_HISTORY and self._replay.turns.has_subscriptions

    def _idle_horizon(self) -> int:
        """Returns the time past which a sleep is too long to spend in this worker's memory."""
        return self.shard.now() + int(IDLE_SECONDS * 1000)

    def _update_cancel_note(self, is_deferred: bool) -> None:
        """Makes the execution's note say whether its cancellation is waiting."""
        is_told = self.lease.cancel and self._code.function.on_cancel == "throw"
        if is_told and is_deferred != self._is_cancel_deferred:
            self._is_cancel_deferred = is_deferred
            self._store_code_version()

    def _store_code_version(self) -> None:
        self._writer.code_version = self._code.code_version(bool(self._is_cancel_deferred))

    def _take_output(self) -> bool:
        """Passes new events to the writer. Returns whether that must now wait for a commit."""
        cursor = self._replay.cursor
        if not (output := cursor.output):
            return False
        cursor.output = []
        if self._recent_failures and output[0][0] is not None:  # it has taken a step
            self._recent_failures = []
            self.leave_isolation()
        return self._writer.buffer(output)

    async def _write_backlog(self) -> None:
        await self._writer.send_backlog()
        self.after()

    def _send_if_running(self) -> None:
        self._is_send_scheduled = False
        if not self.over:
            self._writer.send()

    def _flush(self) -> dict[str, Any]:
        """Sends all that is unsent, and returns the fields for this lease's last transition."""
        writer = self._writer
        lease = self.lease
        writer.report_dropped_lines()
        writer.send()
        return {
            "id": lease.id,
            "token": lease.token,
            "position": writer.sent_event_count,
            "known": writer.response_count,
        }
