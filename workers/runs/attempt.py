"""A run that takes a slot and is never replayed: an activity's attempt, or a handler's call."""

import asyncio

from broker.catalog.definitions import Function
from broker.executions import backoff, outcomes
from broker.executions.outcomes import AttemptResult
from journal.model.transitions import Append, EndAttempt, ReleaseLease
from workers.apps.routing import leaves_call
from workers.hosts.execution_log import ExecutionLog
from workers.runs.run import BaseRun

LOG_DELAY_SECONDS = 0.2


class Attempt(BaseRun):
    """Runs a function once, stores its log as it goes, and decides whether to retry it."""

    _execution_log: ExecutionLog | None = None  # made when it is first needed, which is often never

    async def attempt(self, function: Function) -> AttemptResult | None:
        """Runs the function. Returns None if this worker cannot run it."""
        raise NotImplementedError

    def before_release(self) -> None:
        """Called just before the lease is settled or released."""

    async def perform(self) -> None:
        lease = self.lease
        registry = self.context.registry
        if registry.is_stale:
            await registry.current()
        name = lease.created.function
        if (deployed := registry.catalog.functions.get(name)) and deployed.version == lease.version:
            submitted_to = deployed
            function = deployed
        else:
            submitted_to = await registry.deployments.function(name, lease.version)
            function = (
                submitted_to if submitted_to.pinned else registry.catalog.newest(submitted_to)
            )
        if function.native:
            if (own := self._choose_native(submitted_to)) is None:
                self.hand_back()
                return
            function = own
        if lease.deaths and lease.attempt > function.max_retries + 1:
            reason = f"Its worker died during its last attempt (deaths in all: {lease.deaths})."
            self._end_attempt(
                function, AttemptResult(outcomes.failure(function, "timed_out", reason))
            )
        elif result := await self.attempt(function):
            self._end_attempt(function, result)
        else:
            self.owner.decline(submitted_to.queue or name)
            self.hand_back()

    def hand_back(self) -> None:
        self.before_release()
        lease = self.lease
        self.shard.post(ReleaseLease(id=lease.id, token=lease.token, logs=self._last_logs()))
        self.stop()

    def keep_logs(self, execution_log: ExecutionLog) -> ExecutionLog:
        """Starts storing a log's lines in Redis, and returns that log."""
        self._execution_log = execution_log
        self._store_logs()
        return execution_log

    def _choose_native(self, called: Function) -> Function | None:
        """Returns this worker's version of a Python activity, unless it leaves the call alone."""
        apps = self.context.apps
        own = apps.own(called)
        if (own and own.version == called.version) or not leaves_call(
            apps, self.context.registry.catalog, called
        ):
            return own
        if own is None:
            apps.lacked_queues.add(called.queue or called.name)
        self.owner.decline(called.name)
        return None

    def _store_logs(self) -> None:
        """Stores new lines at intervals, so that a long attempt can be watched."""
        if self._execution_log and not self.over:
            if lines := self._execution_log.take():
                self.shard.post(Append(id=self.lease.id, token=self.lease.token, logs=lines))
            asyncio.get_running_loop().call_later(LOG_DELAY_SECONDS, self._store_logs)

    def _last_logs(self) -> list[str] | None:
        return self._execution_log.take(last=True) if self._execution_log else None

    def _end_attempt(self, function: Function, result: AttemptResult) -> None:
        self.before_release()
        lease = self.lease
        step = EndAttempt(id=lease.id, token=lease.token, logs=self._last_logs())
        if function.version != lease.version:
            step.version = function.version
        backoff.finish_or_retry(step, function, lease.attempt, result)
        self.settle(step)
