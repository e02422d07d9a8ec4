"""One attempt at an activity."""

from functools import partial
from time import monotonic

from broker.catalog.definitions import Function
from broker.catalog.settings import Settings
from broker.executions import outcomes
from broker.executions.outcomes import AttemptResult
from broker.types import offloading
from sandbox.engine.memory_budget import SMALL
from sandbox.guest import Guest, GuestResult, HostCall, Returned, value_size
from workers.hosts.activity import ActivityHost
from workers.hosts.drive import drive_on
from workers.hosts.environment import Access
from workers.runs.attempt import Attempt
from workers.runs.run import SUSPECT_DEATHS


class ActivityRun(Attempt):
    async def attempt(self, function: Function) -> AttemptResult | None:
        context, registry = self.context, self.context.registry
        access = context.environment.access(function)
        if access.lacks:
            return None
        if self.lease.deaths >= SUSPECT_DEATHS:
            await self.isolate()
        guest, host = await context.guest(function), None
        self.claim.guests.append(guest)
        try:
            step = await guest.start(bytes(self.lease.created.params))
            if isinstance(step, HostCall):  # many ask nothing, and need no host
                host = self._open_host(function, access, guest)
                step = await drive_on(guest, step, partial(self._serve, host, guest), self.claim)
            elif self.claim.granted or guest.size > SMALL:
                self.claim.observe()
        finally:
            guest.close()
            if host:
                host.close()
        settings = registry.catalog.settings
        if type(step) is Returned and len(step.value) < offloading.TINY and not access.secrets:
            return outcomes.attempt_result(function, step, settings)
        return await offloading.check(value_size(step), _judge, function, access, step, settings)

    async def _serve(self, host: ActivityHost, guest: Guest, asked: HostCall) -> bytes:
        if not (self.isolated and asked.op == "wait"):
            return await host(asked)
        self.leave_isolation()  # waiting kills nobody, and may take hours
        reply, left = await host(asked), guest.deadline.left()
        await self.isolate()
        guest.deadline.ends = monotonic() + left
        return reply

    def _open_host(self, function: Function, access: Access, guest: Guest) -> ActivityHost:
        settings, network = self.context.registry.catalog.settings, self.context.network
        host = ActivityHost(
            self.lease.id, self.lease.attempt, function, access, settings, guest.deadline, network
        )
        self.keep_logs(host.execution_log)
        return host


def _judge(
    function: Function, access: Access, guest_result: GuestResult, settings: Settings
) -> AttemptResult:
    if access.secrets:
        guest_result = access.redact_ending(guest_result, function)
    return outcomes.attempt_result(function, guest_result, settings)
