"""One attempt at an activity."""

from time import monotonic

from broker import outcomes
from broker.functions import Function
from broker.outcomes import Verdict
from sandbox.guest import Asked, Ending, Guest
from workers.drive import drive
from workers.environment import Access
from workers.hosts.activity import ActivityHost
from workers.runs.attempt import Attempt
from workers.runs.run import SUSPECT_DEATHS


class ActivityRun(Attempt):
    _host: ActivityHost | None = None  # made by the guest's first request; many make none

    async def attempt(self, function: Function) -> Verdict | None:
        access = self.shop.environment.access(function)
        if access.lacks:
            return None
        if self.lease.deaths >= SUSPECT_DEATHS:
            await self.isolate()
        ending = await self._drive(function, access)
        await self.shop.registry.pacer.wait()
        if access.secrets:
            ending = access.redact_ending(ending, function)
        return outcomes.judge(function, ending, self.shop.registry.catalog.settings)

    async def _drive(self, function: Function, access: Access) -> Ending:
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

    def _open_host(self, function: Function, access: Access, guest: Guest) -> ActivityHost:
        settings, network = self.shop.registry.catalog.settings, self.shop.network
        self._host = ActivityHost(self.lease, function, access, settings, guest.allowance, network)
        self.keep_logs(self._host.logbook)
        return self._host
