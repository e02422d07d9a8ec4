"""One attempt at an activity."""

from functools import partial
from time import monotonic

from broker import outcomes
from broker.functions import Function
from broker.outcomes import Verdict
from sandbox.guest import Asked, Guest
from workers.drive import drive_on
from workers.environment import Access
from workers.hosts.activity import ActivityHost
from workers.runs.attempt import Attempt
from workers.runs.run import SUSPECT_DEATHS


class ActivityRun(Attempt):
    async def attempt(self, function: Function) -> Verdict | None:
        shop, registry = self.shop, self.shop.registry
        access = shop.environment.access(function)
        if access.lacks:
            return None
        if self.lease.deaths >= SUSPECT_DEATHS:
            await self.isolate()
        guest, host = await shop.guest(function), None
        try:
            step = await guest.start(bytes(self.lease.created.params))
            if isinstance(step, Asked):  # many ask nothing, and need no host
                host = self._open_host(function, access, guest)
                step = await drive_on(guest, step, partial(self._serve, host, guest))
        finally:
            guest.close()
            if host:
                host.close()
        if registry.pacer.is_overdue():
            await registry.pacer.wait()
        if access.secrets:
            step = access.redact_ending(step, function)
        return outcomes.judge(function, step, registry.catalog.settings)

    async def _serve(self, host: ActivityHost, guest: Guest, asked: Asked) -> bytes:
        if not (self.isolated and asked.op == "wait"):
            return await host(asked)
        self.leave_isolation()  # waiting kills nobody, and may take hours
        reply, left = await host(asked), guest.allowance.left()
        await self.isolate()
        guest.allowance.ends = monotonic() + left
        return reply

    def _open_host(self, function: Function, access: Access, guest: Guest) -> ActivityHost:
        settings, network = self.shop.registry.catalog.settings, self.shop.network
        host = ActivityHost(self.lease, function, access, settings, guest.allowance, network)
        self.keep_logs(host.logbook)
        return host
