"""The engine of one test: a worker, with the test in place of the dispatcher.

Nothing here reclaims leases or deletes old runs, so any amount of time may pass.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from broker.catalog.definitions import TOPIC
from broker.deploy import publish
from broker.deploy.realm.reader import REALM
from broker.executions.admission import from_arguments
from broker.executions.external_tasks import MAX_AT_ONCE, ExternalTasks
from broker.executions.rejection import Rejection
from broker.executions.requests import Invocation
from broker.executions.service import ExecutionService
from broker.schedules.scheduler import Scheduler
from journal.journal import Journal
from journal.model.transitions import FireTimers, Heartbeat, Requester
from journal.read.listing import OPEN, Filter
from journal.read.queries import Execution
from journal.redis.server import RedisServer
from sandbox.guest import Faulted, Returned, Threw
from stele.testing import names
from stele.testing.clock import StoppedShard
from stele.testing.context import MockingContext
from stele.testing.errors import Unfinished
from stele.testing.mocks import Mocks, ending_of
from stele.testing.waits import Wait, describe, waits_of
from stele.views.steps import Steps
from stele_core import ids
from stele_core.durations import MAX_DURATION
from stele_core.tasks import running
from stele_core.text import moment, quote
from workers.runs.run import Run
from workers.worker import Worker

CONCURRENCY = 64
BUSY_SECONDS = 0.001
MAX_LISTED = 10


class EngineRuntime:
    def __init__(
        self, url: str, mocks: Mocks, env: Mapping[str, str], start: int, schedules: bool
    ) -> None:
        self._shard = StoppedShard(RedisServer(url), start)
        journal = Journal([self._shard])
        self.journal = journal
        self._context = MockingContext(journal, env, mocks)
        self.read, self.registry = journal.read, self._context.registry
        self._mocks, self._schedules = mocks, schedules
        self._worker = Worker(self._context, CONCURRENCY)
        self._execution_service = ExecutionService(journal, self.registry)
        self._tasks = ExternalTasks(journal, self.registry)
        # The stub that each key first answered, so that a repeat goes to the same join set.
        self._keyed: dict[tuple[str | None, str, str | None], Execution] = {}
        self._scheduler = Scheduler(journal, self.registry)

    @contextlib.asynccontextmanager
    async def playing(self, apps: Sequence[Path]) -> AsyncIterator[None]:
        journal, context = self.journal, self._context
        try:
            async with running(self._shard.run()):
                for app in apps:
                    approve = ["all"] if app.name == REALM or (app / REALM).exists() else []
                    await publish.deploy(
                        app, None, journal, self.registry, context.sandbox, approve
                    )
                await context.sandbox.warm()
                async with running(self._worker.run()):
                    while not self._shard.is_leasing:
                        await asyncio.sleep(0)
                    yield
        finally:
            await context.close()
            await self._shard.server.close()

    async def submit(self, name: str, arguments: bytes, id: str | None, at: int | None) -> str:
        function = names.find(self.registry.catalog, name)
        params = from_arguments(function, arguments)
        request = Invocation(function=function.name, id=id, params=params and bytes(params), at=at)
        return await self._execution_service.submit(request, Requester())

    async def cancel(self, id: str, force: bool) -> None:
        await self._execution_service.cancel(id, Requester(), force)

    async def answer(self, target: str, value: Any, root: str | None, key: str | None) -> None:
        x = self._keyed.get((root, target, key)) or await self._asker(target, root)
        ending = ending_of(self.registry.catalog.find(x.name), value, "The answer to")
        if key is None:
            await self._give(x, ending)
            return
        workflow, member = ids.parent_of(x.id) or (x.id, "")
        join_set = ids.set_of(member)
        if x.kind != "stub" or not ids.is_named(join_set):
            message = (
                f"A key is for a stub in a named join set, and {x.id} is not one. Leave it out."
            )
            raise Rejection("invalid_request", message)
        await self._execution_service.stub(
            workflow, _as_outcome(ending), join_set, Requester(), key
        )
        self._keyed[root, target, key] = x

    async def _asker(self, target: str, root: str | None) -> Execution:
        """Return the first open stub or external task that `target` names."""
        waits = await self._waits(root)
        askers = [x for x in waits if isinstance(x, Execution) and _is_answerable(x)]
        if not (x := next((x for x in askers if names.shorten(target) in _aliases(x)), None)):
            raise Rejection(
                "unknown_execution",
                f"Nothing waits for an answer as {quote(target, 200)}. Give the function, join set "
                f"or id of an open stub or external task. {await self.account(root)}",
            )
        return x

    async def advance(self, until: int) -> None:
        """Do all that can be done by then, in order of time. A fault of the test stops it."""
        journal = self.journal
        while True:
            await self._settle()
            if self._mocks.faults:
                return
            timer, tick = await self.read.next_timer(), await self._next_tick()
            dues = [due for due in (timer, tick) if due is not None and due <= until]
            if not dues and journal.now() >= until:
                return
            self._shard.stopped_at = max(journal.now(), min(dues, default=until))
            if timer is not None and timer <= journal.now():
                await self._shard.send(FireTimers())
            elif dues:
                await self._scheduler.fire(journal.now(), again=True)

    async def account(self, root: str | None = None) -> str:
        """In words, what one tree or every tree waits for."""
        waits, now = await self._waits(root), self.journal.now()
        lines = [await describe(self.read, wait, now) for wait in waits[:MAX_LISTED]]
        lines += [f"{len(waits) - MAX_LISTED:,} more"] * (len(waits) > MAX_LISTED)
        return "\n- ".join(["It is waiting for:", *lines]) if lines else "Nothing is waiting."

    async def overrun(self, seconds: float) -> Unfinished:
        ticking = self._schedules and self.registry.catalog.schedules
        return Unfinished(
            f"The engine was still busy after {seconds:g} s of real time, with its clock at "
            f"{moment(self.journal.now())}. Give the Engine a longer timeout"
            f"{', or schedules=False' if ticking else ''}. {await self.account()}"
        )

    async def _settle(self) -> None:
        while True:
            while not await self._is_quiet():
                if not all(run.is_waiting for run in self._worker.runs.values()):
                    await asyncio.sleep(BUSY_SECONDS)
            if self._mocks.faults or not await self._answer_a_mocked_call():
                return

    async def _is_quiet(self) -> bool:
        """Whether every step is stored, and none can follow."""
        committed, steps = self._shard.send(Heartbeat()), self._shard.steps
        await committed
        for run in list(self._worker.runs.values()):
            if not await self._is_stuck(run):
                return False
        return self._shard.steps == steps

    async def _is_stuck(self, run: Run) -> bool:
        id, known = run.lease.id, run.known or 0
        if not run.is_waiting and not (
            run.lease.kind == "handler" and Steps(await self.read.history(id)).unfinished
        ):
            return False
        return not await self.read.responses(id, known, 1)

    async def _answer_a_mocked_call(self) -> bool:
        """One at a time, as an answer may end the others' wait."""
        functions = self.registry.catalog.functions
        mocked = {it for it in self._mocks.by_name if functions[it].kind in ("stub", "external")}
        for x in await self._waits(None) if mocked else ():
            if isinstance(x, Execution) and x.name in mocked and _is_answerable(x):
                params = bytes((await self.read.history(x.id)).created.params)
                if not isinstance(
                    end := await self._mocks.call(functions[x.name], params), Faulted
                ):
                    await self._give(x, end)
                return True
        return False

    async def _give(self, x: Execution, ending: Returned | Threw) -> None:
        side, value = "ok" if isinstance(ending, Returned) else "err", msgspec.Raw(ending.value)
        if x.kind == "stub":
            await self._execution_service.stub(x.id, _as_outcome(ending), None, Requester())
            return
        topics: dict[str, list[str]] = {x.name.removeprefix(TOPIC): []}
        locked = []
        while tasks := await self._tasks.fetch("test", topics, MAX_AT_ONCE, MAX_DURATION):
            locked += tasks  # a poller cannot ask for one by its id
        for task in locked:
            if task.id != x.id:
                self._tasks.release(task)
            elif side == "err":
                await self._tasks.fail(task, "", error=value)
            else:
                variables = value if x.name.startswith(TOPIC) else {"result": value}
                await self._tasks.complete(task, msgspec.json.encode(variables))

    async def _waits(self, root: str | None) -> list[Wait]:
        if root is None:
            roots = [x async for x in self.journal.listing.each(Filter(outcomes=(OPEN,)))][::-1]
        else:
            roots = await self.read.executions([root])
        return [wait for x in roots async for wait in waits_of(self.read, x)]

    async def _next_tick(self) -> int | None:
        schedules = self.registry.catalog.schedules
        if not (self._schedules and schedules):
            return None
        progress = (await self.read.progress()).items()
        dues = [it.next for name, it in progress if it.next and schedules[name].is_active]
        return min(dues, default=None)


def _as_outcome(ending: Returned | Threw) -> bytes:
    side = "ok" if isinstance(ending, Returned) else "err"
    return msgspec.json.encode({side: msgspec.Raw(ending.value)})


def _is_answerable(x: Execution) -> bool:
    return (x.kind, x.state) in (("stub", "blocked"), ("external", "queued"))


def _aliases(x: Execution) -> set[str]:
    aliases = {x.id, *names.spellings(x.name)}
    if parent := ids.parent_of(x.id):
        join_set = ids.set_of(parent[1])
        if ids.is_numbered(join_set):
            aliases.add(str(ids.set_number(join_set)))
        else:
            aliases.add(ids.given_name(join_set))
    return aliases
