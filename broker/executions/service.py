"""Carries out requests about executions, from the stream, HTTP or the command line."""

import asyncio
import hashlib
from weakref import WeakValueDictionary

import msgspec

from broker.apps.unpublished import add_placeholder
from broker.catalog.catalog import Catalog
from broker.catalog.definitions import PROCESS, Function
from broker.catalog.registry import Registry
from broker.executions import requests
from broker.executions.admission import admit, admit_root, check_params, older_version_for
from broker.executions.options import apply_options, check_debounce_shard
from broker.executions.outcomes import check_answer
from broker.executions.rejection import (
    REFUSING_VERDICTS,
    Rejection,
    VerdictRejection,
    check_printable,
)
from broker.executions.reports import RETRY_SECONDS, Reporter
from broker.executions.requests import Invocation
from broker.messages.checking import check_message, check_name, decode_value, misfit
from broker.messages.open_waits import OpenWaits, correlation
from broker.messages.retry_rounds import RetryRounds
from broker.types import offloading
from journal.commit import Verdict
from journal.errors import TransitionFailed
from journal.journal import Journal
from journal.model.execution import ExecutionState
from journal.model.subscriptions import prefixes_for
from journal.model.transitions import (
    Acknowledge,
    AnswerStub,
    AnswerVerdict,
    AwaitOutcome,
    Cancel,
    CancelVerdict,
    Create,
    CreateVerdict,
    NewExecution,
    OlderEntry,
    Pause,
    Receiver,
    RejectEntry,
    Requester,
    SendMessage,
    SendVerdict,
    StubFunction,
    Transition,
)
from journal.read.queries import Queries
from journal.redis.invocations import Entry
from journal.redis.memory import FULL
from journal.shard import Shard
from stele_core import ids
from stele_core.logs import log
from stele_core.redis.sharding import debounced_id
from stele_core.text import quote
from stele_core.tracing import traceparent


async def find(read: Queries, id: str) -> ExecutionState:
    """Return an execution, or raise a `Rejection` if there is none."""
    if (found := await read.execution(id)) is None:
        raise VerdictRejection("unknown", id)
    return found


class ExecutionService:
    """Submits, awaits, messages, cancels, answers and pauses executions, or raises `Rejection`."""

    def __init__(self, journal: Journal, registry: Registry, shard: Shard | None = None) -> None:
        """`shard` is the one whose invocations stream the requests come from, if any."""
        self._journal = journal
        self._registry = registry
        self._home = shard or journal.first
        self._reporter = Reporter(journal)
        self._adding_placeholder = asyncio.Lock()
        self._retry_rounds = RetryRounds()
        self._answering: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def handle_entry(self, entry: Entry, consumer: str) -> None:
        """Carry out an entry of the invocations stream, or reject it."""
        sender = requests.parse_sender(entry[1])
        source = Requester(entry[0].decode(), consumer, sender.reply_to)
        while True:
            revision = (await self._registry.current()).revision
            try:
                return await self.perform(requests.parse(entry[1]), source)
            except Rejection as error:
                rejection = error
            except Exception as error:  # one entry must never stop the stream
                log.exception("An invocation could not be handled", invocation=source.invocation)
                rejection = Rejection("internal", f"Stele failed on this entry: {error}")
            step = RejectEntry(
                source, rejection.outcome(), revision, sender.id, sender.function or None
            )
            try:
                if await self._home.send(step) != "stale":
                    return None
            except TransitionFailed as error:
                log.error(error.message, invocation=source.invocation)
                return None

    async def perform(self, request: Invocation, source: Requester) -> None:
        """Carry out a request's action."""
        id = request.id or ""
        if request.action == "submit":
            await self.submit(request, source)
        elif request.action == "await":
            await self.watch(id, source)
        elif request.action in ("status", "state", "stream"):
            await self._reporter.report(request, self._shard(id, source), source)
        elif request.action == "list":
            await self._reporter.report_list(request, self._home, source)
        elif request.action == "send":
            await self.send(request, source)
        elif request.action == "cancel":
            if request.of is not None:
                await self.check_function(id, request.of)
            await self.cancel(id, source)
        else:
            await self.stub(
                id, request.outcome, request.join_set, source, request.key, request.delivery
            )

    def creation(self, request: Invocation, source: Requester) -> Create:
        """Check a submit, and return the transition that would create its execution."""
        catalog = self._registry.catalog
        function = catalog.find(request.function)
        try:
            new = admit_root(catalog, function, request.id, request.params, request.at)
        except Rejection:
            if (older := older_version_for(catalog, function, request.params)) is None:
                raise
            new = admit_root(catalog, older, request.id, request.params, request.at)
        new.traceparent = request.traceparent
        if request.options is not None:
            apply_options(new, request.options)
        if new.debounce_key is not None:
            new.id = self._debounced_id(request.id, new.debounce_key, source)
        elif request.id is not None:
            self._shard(request.id, source)
        elif source.invocation is not None and not self._home.owns(new.id):
            new.id = self._home.new_id()
        return Create(new, source, catalog.revision)

    async def submit(self, request: Invocation, source: Requester) -> str:
        """Start an execution, and return its id."""
        return (await self.start(request, source))[0]

    async def start(
        self, request: Invocation, source: Requester, paused: bool = False
    ) -> tuple[str, bool]:
        """Start an execution. Return its id, and whether it is new."""
        while True:
            catalog = await self._registry.current()
            if request.app is not None and request.function not in catalog.functions:
                await self._add_placeholder(request.app, request)
                continue
            try:
                step = await offloading.check(
                    len(request.params or b""), self.creation, request, source
                )
            except Rejection:
                if (repeat := await self._repeat(request)) is None:
                    raise
                step = Create(repeat, source, catalog.revision)
            step.new.paused = paused
            verdict = await self.create(step)
            if verdict in ("merged", "exists") and step.new.debounce_key is not None:
                found = await self._journal.read.execution(step.new.id)
                return (found or step.new).id, False
            if verdict != "stale":
                return step.new.id, verdict == "created"

    async def create(self, step: Create) -> CreateVerdict:
        shard = self._shard(step.new.id, step.source)
        _join_current_trace(step.new, step.source)
        if step.source.invocation is None and await shard.memory.is_full():
            raise Rejection("no_room", FULL)  # an entry of the stream waits there instead
        if (verdict := await shard.send(step)) == "conflict":
            raise Rejection(
                "conflict",
                f"The id {quote(step.new.id, 200)} belongs to an execution with another "
                "function or other params. Choose a new id.",
            )
        return verdict

    async def watch(self, id: str, source: Requester) -> None:
        """Have an execution's outcome sent to the requester's reply list when it ends."""
        await self._send(id, AwaitOutcome(id, source))

    async def check_function(self, id: str, expected: str) -> None:
        """Refuse an id that belongs to another function."""
        for execution in await self._journal.read.executions([id]):
            if execution.name != expected:
                raise _other_function(id, execution.name, expected)

    async def cancel(self, id: str, source: Requester, force: bool = False) -> CancelVerdict:
        if not (delays := ids.find_delay(id)):
            return await self._send(id, Cancel(id, id, source, force=force))
        found = await self._journal.read.executions([workflow for workflow, _ in delays])
        workflow = found[0].id if found else delays[0][0]
        member = delays[0][1]
        if source.invocation is None or not found or self._home.owns(workflow):
            return await self._send(id, Cancel(workflow, id, source, member), workflow)
        # Its sender could not tell from the delay's id which shard has the workflow.
        verdict = await self._send(id, Cancel(workflow, id, Requester(), member), workflow)
        await self._home.send(Acknowledge(id, found[0].name, source))
        return verdict

    async def stub(
        self,
        id: str,
        answer: bytes,
        join_set: str | None,
        source: Requester,
        key: str | None = None,
        delivery: str | None = None,
    ) -> AnswerVerdict:
        """Answer a stub. Return "answered", "repeated", or "kept" if the stub is yet to come.

        Equal answers to a join set count twice only if each has its own `key`. A client that may
        send one call's answer again gives it a `delivery`, and is then acknowledged again.
        """
        if join_set is not None:
            join_set = ids.set_name(join_set)
            if not ids.is_printable(join_set):
                raise Rejection("invalid_request", f"{quote(join_set)} is not a join set's name.")
        check_printable("key", key)
        check_printable("delivery", delivery)
        # Answers to one join set are used in the order they came.
        async with self._answering.setdefault(id, asyncio.Lock()):
            settings = (await self._registry.current()).settings
            size = len(answer)
            shape = await offloading.check(size, check_answer, None, answer, settings)
            step = AnswerStub(id, shape.json, source, join_set, key=key, delivery=delivery)
            if join_set is not None:
                step.digest = await offloading.check(size, _digest, shape.json)
            while isinstance(verdict := await self._send(id, step), StubFunction):
                function = await self._registry.deployments.function(verdict.name, verdict.version)
                step.name = function.name
                step.version = function.version
                step.result = await offloading.check(size, check_answer, function, answer, settings)
            return verdict

    def message(self, request: Invocation, source: Requester) -> SendMessage:
        """Check a send, and return the transition that would store its message."""
        self._shard(request.id or "", source)
        new = self.creation(request, source).new if request.function else None
        return check_message(self._registry.catalog, request, source, new)

    async def send(self, request: Invocation, source: Requester) -> SendVerdict:
        """Send a message. Return "sent", "repeated", or "started" if it began a run."""
        shard = self._shard(request.id or "", source)
        if source.invocation is None and await shard.memory.is_full():
            raise Rejection("no_room", FULL)
        size = len(request.value) + len(request.params or b"")
        while True:
            catalog = await self._registry.current()
            if request.app is not None and request.function not in catalog.functions:
                await self._add_placeholder(request.app, request)
                continue
            step = await offloading.check(size, self.message, request, source)
            if step.start:
                _join_current_trace(step.start.new, source)
            verdict = await self._store_message(shard, step, request.of)
            if verdict in REFUSING_VERDICTS:
                raise VerdictRejection(verdict, step.id)
            if verdict != "stale":
                return verdict

    async def send_checked(self, request: Invocation) -> SendVerdict:
        """As `send`, but first refuse a value that plainly does not fit the message's type."""
        catalog = await self._registry.current()
        name = request.name
        value = await offloading.check(len(request.value), decode_value, catalog, request.value)
        receivers = [catalog.functions[each] for each in catalog.receivers.get(name, ())]
        # Most values fit whichever function the id has, which then need not be read.
        is_doubted = any(misfit(name, value, [receiver]) for receiver in receivers)
        if is_doubted and (rejection := misfit(name, value, await self._takers(catalog, request))):
            raise rejection
        return await self.send(request, Requester())

    async def _takers(self, catalog: Catalog, request: Invocation) -> list[Function]:
        """Return each version of a workflow that may come to receive a message."""
        versions = []
        name = request.function
        if found := await self._journal.read.execution(request.id or ""):
            name = found.name
            versions.append(await self._registry.deployments.function(name, found.version))
        newest = catalog.functions.get(name)
        return [*versions, *catalog.served.get(name, ()), *([newest] if newest else [])]

    async def pause(self, id: str, paused: bool) -> None:
        if await self._send(id, Pause(id, paused)) == "cancelling":
            raise Rejection("conflict", f"{quote(id, 400)} is being cancelled.")

    async def _send(
        self, id: str, step: Transition[Verdict | OlderEntry], workflow: str | None = None
    ) -> Verdict:
        """Send a step about `id`, and raise if refused. `workflow` is set if `id` is a delay."""
        shard = self._shard(workflow or id, getattr(step, "source", None))
        while True:
            verdict = await shard.send(step)
            if isinstance(verdict, OlderEntry):
                await self._handle_older(shard, verdict.older_entry)
            elif verdict == "again":
                await asyncio.sleep(RETRY_SECONDS)
            elif isinstance(verdict, str) and verdict in REFUSING_VERDICTS:
                raise VerdictRejection(verdict, id)
            else:
                return verdict

    async def _store_message(self, shard: Shard, step: SendMessage, of: str | None) -> SendVerdict:
        has_waited = False
        while True:
            verdict = await shard.send(step)
            if isinstance(verdict, OlderEntry):
                await self._handle_older(shard, verdict.older_entry)
            elif isinstance(verdict, Receiver) and of is not None and of != verdict.name:
                raise _other_function(step.id, verdict.name, of)
            elif isinstance(verdict, Receiver) and verdict.name.startswith(PROCESS):
                return await self._correlate(shard, step, verdict.name)
            elif isinstance(verdict, Receiver):
                await self._check_receiver(step.name, verdict)
                step.receivers = {verdict.name: True}
            elif verdict == "again":
                has_waited = True
                await self._retry_rounds.wait(step.source.invocation)
            else:
                if has_waited:
                    self._retry_rounds.note_progress()
                return verdict

    async def _correlate(self, shard: Shard, step: SendMessage, function: str) -> SendVerdict:
        """Give a message to a process's open wait. A process keeps none for later."""
        if not step.value.startswith("{"):
            raise Rejection("invalid_params", "A process's message must be an object of variables.")
        key = step.key or step.source.invocation
        sending = correlation(prefixes_for("message", step.name), step.value, key)
        verdict = await OpenWaits(self._journal).send(sending, step.id)
        if verdict == "message_key_reused":
            return verdict
        if verdict not in ("sent", "repeated"):
            count = "several open waits" if verdict == "ambiguous" else "no open wait"
            problem = f"{quote(step.id, 400)} has {count} for the message {quote(step.name)}."
            raise Rejection("conflict", f"{problem} Send it while exactly one is open.")
        await shard.send(Acknowledge(step.id, function, step.source))
        return "sent" if verdict == "sent" else "repeated"

    async def _check_receiver(self, name: str, receiver: Receiver) -> None:
        """Refuse a message that neither the run's own version nor a newer one declares."""
        catalog = self._registry.catalog
        own = await self._registry.deployments.function(receiver.name, receiver.version)
        newest = catalog.functions.get(receiver.name, own)
        check_name(name, own, *catalog.served.get(receiver.name, ()), newest)

    async def _handle_older(self, shard: Shard, entry_id: str) -> None:
        """Carry out an earlier entry about the same tree, which must take effect first."""
        # A service of its own, as this one may hold the lock that the entry needs.
        service = ExecutionService(self._journal, self._registry, shard)
        if entry := await shard.read_invocation(entry_id):
            await service.handle_entry(entry, shard.holder)

    def _shard(self, id: str, source: Requester | None) -> Shard:
        """Return the shard of an id. A stream entry is refused if it came to another shard."""
        shard = self._journal.of(id)
        if shard is not self._home and source and source.invocation is not None:
            raise Rejection(
                "wrong_shard",
                f"The id {quote(id, 400)} belongs in the stream {shard.stream}. Send it there. "
                f"Stele's client does, if its URL ends with ?shards={len(self._journal.shards)}.",
            )
        return shard

    def _debounced_id(self, id: str | None, key: str, source: Requester) -> str:
        """Return the id of a debounced submit, which must be on the shard of its key."""
        shards = len(self._journal.shards)
        id = id or debounced_id(key, shards)
        check_debounce_shard(id, key, shards)
        shard = self._journal.of(id)
        if shard is not self._home and source.invocation is not None:
            raise Rejection(
                "wrong_shard",
                f"The debounce_key {quote(key, 200)} belongs in the stream {shard.stream}. "
                "Send it there.",
            )
        return id

    async def _add_placeholder(self, app: str, request: Invocation) -> None:
        """Add a placeholder for a function, once for all the calls that arrive together."""
        async with self._adding_placeholder:
            if request.function not in self._registry.catalog.functions:
                name = request.function
                await add_placeholder(self._journal, self._registry, app, name, request.kind)

    async def _repeat(self, request: Invocation) -> NewExecution | None:
        """Rebuild an existing execution from a request that repeats its id, if it does.

        This lets a repeat succeed though its function has since been removed, retyped or revoked.
        """
        earlier = await self._journal.read.execution(request.id) if request.id else None
        if earlier is None or earlier.name != request.function or ids.is_derived(earlier.id):
            return None
        function = await self._registry.deployments.function(earlier.name, earlier.version)
        catalog = self._registry.catalog
        params = request.params
        approval = earlier.approval
        checked = await offloading.check(
            len(params or b""), check_params, catalog, function, params, True
        )
        return admit(catalog, function, request.id or earlier.id, checked, approval=approval)


def _join_current_trace(new: NewExecution, source: Requester) -> None:
    """Put an execution under its HTTP request or its attempt. An entry names its own parent."""
    if source.invocation is None:
        new.traceparent = traceparent.current.get()


def _digest(json: str) -> str:
    """Hash JSON so that equal values match, whatever the order of their keys."""
    canonical = msgspec.json.encode(msgspec.json.decode(json), order="sorted")
    return hashlib.blake2b(canonical, digest_size=12).hexdigest()


def _other_function(id: str, actual: str, expected: str) -> Rejection:
    problem = f"is an execution of {actual}, and not of {quote(expected)}"
    return Rejection("conflict", f"{quote(id, 400)} {problem}. Check the id.")
