"""One attempt at an activity."""

import asyncio
from time import monotonic

from msgspec import Raw

from broker import outcomes
from broker.functions import Function
from broker.outcomes import Verdict
from journal.events import AttemptFailed, to_text
from journal.transitions import Append, Release, Settle
from sandbox.guest import Asked, Ending, Guest
from workers.drive import drive
from workers.environment import Access
from workers.hosts.activity import ActivityHost
from workers.runs.run import SUSPECT_DEATHS, Run

LOG_DELAY_SECONDS = 0.2


class ActivityRun(Run):
    # Made by the guest's first request. Many activities make none.
    _host: ActivityHost | None = None
    _log_timer: asyncio.TimerHandle | None = None

    async def perform(self) -> None:
        lease, registry = self.lease, self.shop.registry
        catalog = await registry.current()
        function = await registry.function(lease.created.function, lease.version)
        if not function.pinned:
            function = catalog.newest(function)
        if lease.deaths and lease.attempt > function.max_retries + 1:
            reason = (
                f"Its worker died during the last of its {lease.attempt - 1} attempts "
                f"(deaths in all: {lease.deaths})."
            )
            return self._conclude(
                function, Verdict(outcomes.failure(function, "timed_out", reason))
            )
        access = self.shop.environment.access(function)
        if access.lacks:
            self.owner.decline(function.name)
            return self.hand_back()

        if lease.deaths >= SUSPECT_DEATHS:
            await self.isolate()
        ending = await self._attempt(function, access)
        if access.secrets:
            ending = access.redact_ending(ending, function)
        return self._conclude(function, outcomes.judge(function, ending, catalog.settings))

    def hand_back(self) -> None:
        lease = self.lease
        self.shop.journal.post(Release(id=lease.id, token=lease.token, logs=self._last_logs()))
        self.stop()

    async def _attempt(self, function: Function, access: Access) -> Ending:
        guest = await self.shop.guest(function)

        async def serve(asked: Asked) -> bytes:
            host = self._host or self._open_host(function, access, guest)
            if not (self.isolated and asked.op == "wait"):
                return await host(asked)
            self.leave_isolation()  # waiting kills nobody, and may take hours
            reply, left = await host(asked), guest.allowance.left()
            await self.isolate()
            guest.allowance.ends = monotonic() + left
            return reply

        try:
            return await drive(guest, bytes(self.lease.created.params), serve)
        finally:
            guest.close()
            if self._host:
                self._host.close()
            if self._log_timer:
                self._log_timer.cancel()

    def _open_host(self, function: Function, access: Access, guest: Guest) -> ActivityHost:
        settings, network = self.shop.registry.catalog.settings, self.shop.network
        self._host = ActivityHost(self.lease, function, access, settings, guest.allowance, network)
        self._store_logs()
        return self._host

    def _store_logs(self) -> None:
        """Every so often, so that a long attempt can be watched."""
        if self._host and not self.over:
            if lines := self._host.logbook.take():
                self.shop.journal.post(Append(id=self.lease.id, token=self.lease.token, logs=lines))
            loop = asyncio.get_running_loop()
            self._log_timer = loop.call_later(LOG_DELAY_SECONDS, self._store_logs)

    def _last_logs(self) -> list[str] | None:
        return self._host.logbook.take(last=True) if self._host else None

    def _conclude(self, function: Function, verdict: Verdict) -> None:
        lease, outcome = self.lease, verdict.outcome
        step = Settle(id=lease.id, token=lease.token, logs=self._last_logs())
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
