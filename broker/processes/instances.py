"""Starts runs of processes, and sends them messages and signals."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from broker.catalog.definitions import PROCESS
from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection
from broker.executions.requests import Invocation
from broker.executions.service import ExecutionService
from broker.messages.checking import decode_value
from broker.messages.open_waits import CATCH_UP_SECONDS, PAGE_LENGTH, OpenWaits, correlation
from broker.processes.variables import BUSINESS_KEY, START
from broker.types import offloading
from journal.journal import Journal
from journal.model.subscriptions import prefixes_for
from journal.model.transitions import Correlate, Requester
from journal.redis.memory import FULL
from stele_core.text import quote, suggest

ESCALATION_SECONDS = 60.0  # for a caller to listen again after its child's last escalation
_START_EVENT = ""  # noted as the receiver of a thrown message that no run was waiting for


class ProcessMessage(Struct):
    """A message, and the filters that choose its wait."""

    name: str
    variables: bytes = b"{}"
    correlation_key: str | None = None
    business_key: str | None = None
    instance: str | None = None


class Signalled(NamedTuple):
    """The ids of the runs that a signal reached."""

    woken: list[str]
    started: list[str]


class ProcessService:
    """Carries out requests about processes, or raises `Rejection`."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry
        self._executions = ExecutionService(journal, registry)
        self._waits = OpenWaits(journal)

    async def start(self, process: str, variables: bytes, business_key: str | None) -> str:
        """Starts a run of the process with this BPMN id, and returns the run's id."""
        name = PROCESS + process
        catalog = await self._registry.current()
        if name not in catalog.functions:
            catalog = await self._registry.refresh()
        if name not in catalog.functions:
            known = [found.process.id for found in catalog.functions.values() if found.process]
            hint = suggest(process, known) or " Deploy its diagram with `stele deploy`."
            raise Rejection("DEFINITION_NOT_FOUND", f"There is no process {quote(process)}.{hint}")
        value = await self._check_variables(variables)
        return await self._start(name, value, {BUSINESS_KEY: business_key})

    async def send_message(self, message: ProcessMessage) -> str | None:
        """Returns the id of the run that has the message, or None if nothing matches it.

        It returns only once that run is sure to act on the message.
        """
        value = await self._check_variables(message.variables)
        name = message.name
        prefixes = prefixes_for("message", name, message.correlation_key, message.business_key)
        step = correlation(prefixes, value)
        deadline = time.monotonic() + CATCH_UP_SECONDS
        while id := message.instance or await self._find_only(step, name, deadline):
            verdict = await self._waits.send(step, id, deadline)
            if verdict == "sent":
                return id
            if verdict == "ambiguous":
                raise _ambiguous(name)
            if message.instance or time.monotonic() > deadline:
                return None
        started = await self._start_all("message", name, value, message.business_key)
        return next(iter(started), None)

    async def send_signal(self, name: str, variables: bytes) -> Signalled:
        return await self._broadcast(name, await self._check_variables(variables))

    async def throw_signal(self, name: str, thrower: str, origin: str) -> None:
        """Sends a run's signal to other runs. `origin` is the same if the throw is repeated."""
        await self._broadcast(name, "{}", thrower, origin)

    async def throw_message(
        self, name: str, thrower: str, origin: str, note: Callable[[str], Awaitable[None]]
    ) -> None:
        """Sends a run's message to one wait of another run, or else to a start event.

        `note` stores each receiver as the thrower's `thrown_to`, before it is tried. A repeat
        tries that one first, and is ignored if it had the message.
        """
        step = correlation(prefixes_for("message", name), "{}", origin)
        step.waits = "first"
        deadline = time.monotonic() + CATCH_UP_SECONDS
        earlier = await self._noted_receiver(thrower, origin)
        if earlier != _START_EVENT:
            found = await self._waits.find(step.prefixes, PAGE_LENGTH)
            for id in [earlier, *found]:
                if id is None or id == thrower:
                    continue
                await note(id)
                if await self._waits.send(step, id, deadline) != "no_match":
                    return
            await note(_START_EVENT)
        await self._start_all("message", name, "{}", origin=origin)

    async def escalate(self, name: str, value: str, caller: str, origin: str) -> None:
        """Tells a run's caller of an escalation."""
        step = correlation(prefixes_for("escalation", name), value, origin)
        step.waits = "first"
        await self._waits.send(step, caller, time.monotonic() + ESCALATION_SECONDS)

    async def _noted_receiver(self, thrower: str, origin: str) -> str | None:
        run = await self._journal.read.execution(thrower)
        if run is None or run.thrown_to is None:
            return None
        noted_origin, receiver = run.thrown_to
        return receiver if noted_origin == origin else None

    async def _check_variables(self, variables: bytes) -> str:
        catalog = await self._registry.current()
        if await self._journal.first.memory.is_full():
            raise Rejection("no_room", FULL)
        value = await offloading.check(len(variables), decode_value, catalog, variables)
        if not isinstance(value, dict):
            raise Rejection("invalid_params", "The variables must be an object.")
        return msgspec.json.format(variables, indent=-1).decode()

    async def _find_only(self, step: Correlate, name: str, deadline: float) -> str | None:
        """Returns the id of the one run in the index that matches, if there is one."""
        probe = Correlate("", step.prefixes, "only")
        while len(found := await self._waits.find(step.prefixes, 2)) > 1:
            # An entry stays until its run has acted on whatever closed the wait.
            verdicts = [await self._waits.send(probe, id, deadline) for id in found[:2]]
            if "no_match" not in verdicts or time.monotonic() > deadline:
                raise _ambiguous(name)
        return next(iter(found), None)

    async def _broadcast(
        self, name: str, value: str, thrower: str | None = None, origin: str | None = None
    ) -> Signalled:
        step = correlation(prefixes_for("signal", name), value, origin)
        step.waits = "all"
        deadline = time.monotonic() + CATCH_UP_SECONDS
        woken = []
        async for page in self._waits.pages(step.prefixes[0]):
            others = [id for id in page if id != thrower]
            sends = (self._waits.send(step, id, deadline) for id in others)
            verdicts = zip(others, await asyncio.gather(*sends), strict=True)
            woken += [id for id, verdict in verdicts if verdict == "sent"]
        return Signalled(woken, await self._start_all("signal", name, value, origin=origin))

    async def _start_all(
        self,
        kind: str,
        name: str,
        value: str,
        business_key: str | None = None,
        origin: str | None = None,
    ) -> list[str]:
        catalog = await self._registry.refresh()
        started = []
        for function, start in catalog.process_starts.get((kind, name), ()):
            stem = f"{origin} {function.name}".encode()
            id = origin and hashlib.blake2b(stem, digest_size=13).hexdigest()
            settings = {START: start, BUSINESS_KEY: business_key}
            started.append(await self._start(function.name, value, settings, id))
        return started

    async def _start(
        self, function: str, variables: str, settings: dict[str, str | None], id: str | None = None
    ) -> str:
        given = msgspec.json.decode(variables, type=dict[str, Raw])
        added = {name: value for name, value in settings.items() if value is not None}
        params = msgspec.json.encode({**given, **added})
        request = Invocation(function=function, id=id, params=params)
        return await self._executions.submit(request, Requester())


def no_match(name: str) -> Rejection:
    return Rejection(
        "MESSAGE_NO_MATCH",
        f"No open wait or start event matches the message {quote(name)}, and it is not kept. "
        "Check its name and keys, and send it while a run waits for it.",
    )


def _ambiguous(name: str) -> Rejection:
    return Rejection(
        "CORRELATION_AMBIGUOUS",
        f"Several waits match the message {quote(name)}. Choose one with a correlation_key, a "
        "business_key or a process_instance_id.",
    )
