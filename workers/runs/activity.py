"""One attempt at an activity."""

from functools import partial
from time import monotonic

from broker import outcomes, pacing
from broker.functions import Function
from broker.outcomes import Verdict
from broker.settings import Settings
from sandbox.guest import Asked, Ending, Guest, value_size
from workers.drive import drive
from workers.environment import Access
from workers.hosts.activity import ActivityHost
from workers.runs.attempt import Attempt
from workers.runs.run import SUSPECT_DEATHS


class ActivityRun(Attempt):
    _host: ActivityHost | None = None  # many ask nothing, and need none

    async def attempt(self, function: Function) -> Verdict | None:
        shop, registry = self.shop, self.shop.registry
        access = shop.environment.access(function)
        if access.lacks:
            return None
        if self.lease.deaths >= SUSPECT_DEATHS:
            await self.isolate()
        guest = await shop.guest(function)
        try:
            serve = partial(self._serve, function, access, guest)
            step = await drive(guest, bytes(self.lease.created.params), serve)
        finally:
            guest.close()
            if self._host:
                self._host.close()
        settings = registry.catalog.settings
        return await pacing.check(value_size(step), _judge, function, access, step, settings)

    async def _serve(self, function: Function, access: Access, guest: Guest, asked: Asked) -> bytes:
        if self._host is None:
            self._host = self._open_host(function, access, guest)
        host = self._host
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


def _judge(function: Function, access: Access, ending: Ending, settings: Settings) -> Verdict:
    if access.secrets:
        ending = access.redact_ending(ending, function)
    return outcomes.judge(function, ending, settings)
