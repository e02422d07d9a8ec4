"""What a worker is given in a test: mocks in place of some guests, and the test's time."""

from collections.abc import Mapping
from time import monotonic

from msgspec.structs import replace

from broker.catalog.definitions import Function
from broker.catalog.registry import Registry
from journal.journal import Journal
from sandbox.guest import Deadline, Guest, HostCall, Step, answer
from stele.errors import Rejected
from stele.testing.mocks import Mocks
from workers.context import WorkerContext
from workers.hosts.environment import Access, Environment


class MockingContext(WorkerContext):
    def __init__(self, journal: Journal, variables: Mapping[str, str], mocks: Mocks) -> None:
        super().__init__(journal, Registry(journal), variables, _Lenient(variables))
        self._real_environment = Environment(variables)
        self._mocks = mocks

    async def guest(self, function: Function) -> Guest:
        lacks = self._real_environment.access(function).lacks
        if lacks or function.name in self._mocks.by_name:
            return _StandIn(function, self._mocks, lacks)
        guest = await super().guest(function)
        return guest if function.kind == "workflow" else _Shifted(guest, self.journal)


class _Lenient(Environment):
    """A worker would leave a function that lacks a variable to others, and here there are none."""

    def access(self, function: Function) -> Access:
        if (access := super().access(function)).lacks:
            return Access(replace(function, env={}, allowed_hosts=[], exposed_secrets=[]), {})
        return access


class _StandIn:
    size = 0

    def __init__(self, function: Function, mocks: Mocks, lacks: list[str]) -> None:
        self._function, self._mocks, self._lacks = function, mocks, lacks
        self.deadline = Deadline(function.time_limit_ms / 1000)

    async def start(self, params: bytes) -> Step:
        if (name := self._function.name) in self._mocks.by_name:
            return await self._mocks.call(self._function, params)
        problem = f"{name} needs {', '.join(self._lacks)}. Give the Engine env={{…}}, or mock it."
        return self._mocks.fail(Rejected("lacks_variables", problem))

    async def reply(self, answer: bytes) -> Step:
        raise AssertionError("A stand-in asks nothing.")

    def close(self) -> None:
        pass


class _Shifted:
    """A guest whose clock starts at the test's time. It runs, as the guest's timers are real."""

    def __init__(self, guest: Guest, journal: Journal) -> None:
        self._guest, self._journal, self._began = guest, journal, monotonic()

    @property
    def deadline(self) -> Deadline:
        return self._guest.deadline

    @deadline.setter
    def deadline(self, deadline: Deadline) -> None:
        self._guest.deadline = deadline

    @property
    def size(self) -> int:
        return self._guest.size

    async def start(self, params: bytes) -> Step:
        return await self._tell_time(await self._guest.start(params))

    async def reply(self, answer: bytes) -> Step:
        return await self._tell_time(await self._guest.reply(answer))

    def close(self) -> None:
        self._guest.close()

    async def _tell_time(self, step: Step) -> Step:
        # Past its time limit the request goes to the host, which ends the guest.
        while isinstance(step, HostCall) and step.op == "now" and self.deadline.left() > 0:
            elapsed = int((monotonic() - self._began) * 1000)
            step = await self._guest.reply(answer(self._journal.now() + elapsed))
        return step
