"""What a worker is given in a test: mocks in place of some guests, and the test's time."""

from collections.abc import Mapping
from time import monotonic

from msgspec.structs import replace

from broker.catalog.definitions import Function
from broker.catalog.registry import Registry
from journal.journal import Journal
from sandbox.guest import Deadline, Guest, HostCall, Step, ok_reply
from stele.errors import Rejected
from stele.testing.mocks import Mocks
from workers.context import WorkerContext
from workers.hosts.environment import Access, Environment


class MockingContext(WorkerContext):
    """A worker context that runs mocks in place of the functions that have them."""

    def __init__(self, journal: Journal, variables: Mapping[str, str], mocks: Mocks) -> None:
        super().__init__(journal, Registry(journal), variables, _LenientEnvironment(variables))
        self._real_environment = Environment(variables)
        self._mocks = mocks

    async def guest(self, function: Function, execution_id: str = "", attempt: int = 1) -> Guest:
        lacks = self._real_environment.access(function).lacks
        if lacks or function.name in self._mocks.by_name:
            return _MockGuest(function, self._mocks, lacks)
        guest = await super().guest(function, execution_id, attempt)
        if function.native or function.kind == "workflow":
            return guest
        return _ShiftedClockGuest(guest, self.journal)


class _LenientEnvironment(Environment):
    """Lets the worker take functions that lack a variable, as a test has no other worker."""

    def access(self, function: Function) -> Access:
        if (access := super().access(function)).lacks:
            return Access(replace(function, env={}, allowed_hosts=[], exposed_secrets=[]), {})
        return access


class _MockGuest:
    """A guest that calls a mock, or fails the test because its function lacks a variable."""

    size = 0

    def __init__(self, function: Function, mocks: Mocks, lacks: list[str]) -> None:
        self._function = function
        self._mocks = mocks
        self._lacks = lacks
        self.deadline = Deadline(function.time_limit_ms / 1000)

    async def start(self, params: bytes) -> Step:
        if (name := self._function.name) in self._mocks.by_name:
            return await self._mocks.call(self._function, params)
        problem = f"{name} needs {', '.join(self._lacks)}. Give the Engine env={{…}}, or mock it."
        return self._mocks.fail(Rejected("lacks_variables", problem))

    async def reply(self, answer: bytes) -> Step:
        raise AssertionError("A mock makes no host calls.")

    def close(self) -> None:
        pass


class _ShiftedClockGuest:
    """A guest whose clock starts at the test's time and then runs, as its timers are real."""

    def __init__(self, guest: Guest, journal: Journal) -> None:
        self._guest = guest
        self._journal = journal
        self._began = monotonic()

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
        return await self._answer_clock_reads(await self._guest.start(params))

    async def reply(self, answer: bytes) -> Step:
        return await self._answer_clock_reads(await self._guest.reply(answer))

    def close(self) -> None:
        self._guest.close()

    async def _answer_clock_reads(self, step: Step) -> Step:
        # Past its time limit the request goes to the host, which ends the guest.
        while isinstance(step, HostCall) and step.op == "now" and self.deadline.left() > 0:
            elapsed = int((monotonic() - self._began) * 1000)
            step = await self._guest.reply(ok_reply(self._journal.now() + elapsed))
        return step
