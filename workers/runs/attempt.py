"""A run that takes a slot and is never replayed: an activity's attempt, or a handler's call."""

import asyncio

from msgspec import Raw

from broker.catalog.definitions import Function
from broker.executions import outcomes
from broker.executions.outcomes import AttemptResult
from journal.model.events import AttemptFailed, to_text
from journal.model.transitions import Append, EndAttempt, ReleaseLease
from workers.hosts.execution_log import ExecutionLog
from workers.runs.run import Run

LOG_DELAY_SECONDS = 0.2


class Attempt(Run):
    _execution_log: ExecutionLog | None = None  # made when it is first needed, which is often never

    async def attempt(self, function: Function) -> AttemptResult | None:
        """Returns nothing if this worker cannot run the function."""
        raise NotImplementedError

    def wind_up(self) -> None:
        """The lease is about to be settled or handed back."""

    async def perform(self) -> None:
        lease, registry = self.lease, self.context.registry
        if registry.is_stale:
            await registry.current()
        name = lease.created.function
        if (deployed := registry.catalog.functions.get(name)) and deployed.version == lease.version:
            function = made_for = deployed
        else:
            made_for = await registry.deployments.function(name, lease.version)
            function = made_for if made_for.pinned else registry.catalog.newest(made_for)
        if lease.deaths and lease.attempt > function.max_retries + 1:
            reason = f"Its worker died during its last attempt (deaths in all: {lease.deaths})."
            self._conclude(function, AttemptResult(outcomes.failure(function, "timed_out", reason)))
        elif verdict := await self.attempt(function):
            self._conclude(function, verdict)
        else:
            self.owner.decline(made_for.queue or name)
            self.hand_back()

    def hand_back(self) -> None:
        self.wind_up()
        lease = self.lease
        self.shard.post(ReleaseLease(id=lease.id, token=lease.token, logs=self._last_logs()))
        self.stop()

    def keep_logs(self, execution_log: ExecutionLog) -> ExecutionLog:
        self._execution_log = execution_log
        self._store_logs()
        return execution_log

    def _store_logs(self) -> None:
        """Every so often, so that a long attempt can be watched."""
        if self._execution_log and not self.over:
            if lines := self._execution_log.take():
                self.shard.post(Append(id=self.lease.id, token=self.lease.token, logs=lines))
            asyncio.get_running_loop().call_later(LOG_DELAY_SECONDS, self._store_logs)

    def _last_logs(self) -> list[str] | None:
        return self._execution_log.take(last=True) if self._execution_log else None

    def _conclude(self, function: Function, verdict: AttemptResult) -> None:
        self.wind_up()
        lease, outcome = self.lease, verdict.outcome
        step = EndAttempt(id=lease.id, token=lease.token, logs=self._last_logs())
        if function.version != lease.version:
            step.version = function.version
        if verdict.retry and lease.attempt <= function.max_retries:
            wait = verdict.wait_ms
            step.wait_ms = outcomes.backoff_ms(function, lease.attempt) if wait is None else wait
            failed = AttemptFailed(lease.attempt, Raw(outcome.json), step.wait_ms, outcome.stack)
            step.event = to_text(failed)
        else:
            step.result = outcome
        self.settle(step)
