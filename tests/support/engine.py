"""A whole engine inside the test's process: real Redis, real sandbox, workers that can crash."""

import asyncio
import contextlib
import functools
import inspect
import json

import msgspec
import redis.asyncio

from broker.catalog.changes import configure
from broker.catalog.registry import Registry
from broker.deploy import publish
from broker.dispatcher import Dispatcher
from broker.executions.manual_retry import RetryService
from broker.executions.service import ExecutionService
from broker.executions.status import describe_execution
from journal.journal import open_journal
from journal.model import records
from journal.model.execution import StoredExecution
from journal.model.keys import Keys
from journal.model.transitions import FireTimers, ReclaimLeases, Requester
from journal.read.listing import OPEN, Filter
from stele import AsyncClient
from stele.views.records import timeline
from stele_core.tasks import running
from tests.support.apps import API, write_app
from workers.context import WorkerContext
from workers.worker import EngineWorker

KEYS = Keys()
PATIENCE = 30


async def until(probe):
    """The probe's first true value."""
    async with asyncio.timeout(PATIENCE):
        while True:
            value = probe()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.003)


class Process:
    """What `python -m workers` runs."""

    def __init__(self, url, concurrency, only, env, dispatcher, apps=()):
        self._apps = apps
        self._ready = asyncio.Event()
        self.task = asyncio.create_task(self._run(url, concurrency, only, env, dispatcher))

    async def _run(self, url, concurrency, only, env, dispatcher):
        async with open_journal(url, retry_forever=True) as self.journal:
            self.context = WorkerContext(self.journal, Registry(self.journal), env)
            await self.context.sandbox.warm()
            self.worker = EngineWorker(self.context, concurrency, only)
            parts = [self.worker] * bool(concurrency)
            parts += [
                Dispatcher(self.journal, each, self.context.registry)
                for each in self.journal.shards
            ] * dispatcher
            try:
                for app in self._apps:
                    self.context.apps.add(app)
                await self.context.apps.publish()
                async with running(self.journal.listen(), *(part.run() for part in parts)):
                    self._ready.set()
                    await asyncio.Future()
            finally:
                await self.context.close()

    async def crash(self):
        """Stop at once. Nothing that is still queued reaches Redis."""
        self.journal.first.post = self.journal.first.request_batch = lambda *_: None
        self.journal.first._queue.clear()
        self.task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self.task

    async def stop(self, grace=0):
        await self.worker.drain(grace)
        await self.crash()


class Engine:
    def __init__(self, url, folder, journal):
        self.url, self.folder, self.journal = url, folder, journal
        self.read = journal.read
        self.registry = Registry(journal)
        self.execution_service = ExecutionService(journal, self.registry)
        self.retry_service = RetryService(journal, self.registry)
        self.context = WorkerContext(journal, self.registry, {})
        self.client = AsyncClient(url)
        self.processes = []
        self.cleanups = contextlib.ExitStack()

    @functools.cached_property
    def redis(self):
        plain = self.url.partition("?")[0]
        return redis.asyncio.Redis.from_url(
            plain, protocol=2, decode_responses=True, encoding_errors="replace"
        )

    async def deploy(self, *entries, files=None, app="app", approve=()):
        folder = write_app(self.folder / app, *entries, files=files)
        return await self.deploy_folder(folder, *approve)

    async def deploy_folder(self, path, *approve):
        sandbox = self.context.sandbox
        return await publish.deploy(path, None, self.journal, self.registry, sandbox, approve)

    async def worker(self, concurrency=8, *, only=(), env=None, dispatcher=True, url=None, apps=()):
        process = Process(url or self.url, concurrency, only, env or {}, dispatcher, apps)
        self.processes.append(process)
        process.task.add_done_callback(lambda _: process._ready.set())
        await process._ready.wait()
        if process.task.done():
            self.processes.remove(process)
            process.task.result()
        return process

    async def start(self, *entries, files=None, **options):
        """Deploy, and run one worker."""
        approve = ["all"] if "realm.ts" in (files or {}) else []
        await self.deploy(*entries, files=files, approve=approve)
        return await self.worker(**options)

    async def configure(self, name, value):
        await configure(self.journal, self.registry, name, value)

    async def submit(self, name, *params, id="run", **options):
        """Returns once the execution exists."""
        execution = await self.client.submit(_full(name), params, id=id, **options)
        await until(lambda: self.read.execution(execution.id))
        return execution

    async def call(self, name, *params, id=None):
        """The outcome."""
        return await (await self.client.submit(_full(name), params, id=id)).outcome(PATIENCE)

    async def handle(self, name, input=None, id=None):
        """The outcome of a call of a handler."""
        return await (await self.client.submit(name, input, id=id)).outcome(PATIENCE)

    async def outcome(self, id="run"):
        return json.loads(await until(lambda: self.read.outcome(id)))

    async def send(self, *fields, **named):
        """Add a raw entry, and return the reply to it."""
        pairs = [*fields, *(item for pair in named.items() for item in pair)]
        await self.redis.execute_command("XADD", KEYS.invocations, "*", *pairs, "reply_to", "me")
        return await self.reply("me")

    async def reply(self, name):
        return json.loads(await until(lambda: self.redis.lpop(KEYS.reply + name)))

    async def status(self, id="run"):
        found = await self.read.execution(id)
        return describe_execution(found) if found else {}

    async def reach(self, id="run", **expected):
        """Wait for an execution's status to have these fields."""

        async def reached():
            status = await self.status(id)
            return expected.items() <= status.items() and status

        return await until(reached)

    async def evicted(self, id="run"):
        """Have a waiting workflow leave memory, so that its next step needs a replay."""
        await self.reach(id, state="waiting")
        for process in self.processes:
            if run := process.worker.runs.get(id):
                run.hand_back()

        async def blocked():
            return (await self.read.execution(id)).state == "blocked"

        await until(blocked)

    async def events(self, id="run", kind=None):
        events = timeline(id, await self.read.history(id))
        return [event for event in events if kind in (None, event["event"])]

    async def logs(self, id="run"):
        return [line.message for line in await self.read.logs(id)]

    async def cancel(self, id="run", force=False):
        return await self.execution_service.cancel(id, Requester(), force)

    async def answer(self, id, outcome, join_set=None):
        return await self.execution_service.stub(
            id, json.dumps(outcome).encode(), join_set, Requester()
        )

    async def tamper(self, id, **fields):
        """Change an execution's state behind the engine's back."""
        script = """local x = cmsgpack.unpack(redis.call('GET', KEYS[1]))
            for field, value in pairs(cjson.decode(ARGV[1])) do x[field] = value end
            redis.call('SET', KEYS[1], cmsgpack.pack(x))"""
        await self.redis.eval(script, 1, KEYS.execution + id, json.dumps(fields))

    async def skip_time(self):
        """Make every timer due."""
        for name in await self.redis.zrange(KEYS.timers, 0, -1):
            await self.redis.zadd(KEYS.timers, {name: 0}, xx=True)
        await self.journal.first.send(FireTimers())

    async def lapse_leases(self):
        """As if a lease period had passed with no renewal."""
        for id in await self.redis.zrange(KEYS.leases, 0, -1):
            await self.redis.zadd(KEYS.leases, {id: 0}, xx=True)
        await self.redis.hdel(KEYS.meta, "pulse", "grace_until")
        while await self.journal.first.send(ReclaimLeases()) == "more":
            pass

    async def dump(self):
        """Every value in Redis, as text."""
        readers = {
            "string": self.redis.get,
            "hash": self.redis.hgetall,
            "set": self.redis.smembers,
            "stream": self.redis.xrange,
            "list": lambda key: self.redis.lrange(key, 0, -1),
            "zset": lambda key: self.redis.zrange(key, 0, -1),
            "none": self.redis.get,
        }
        keys = await self.redis.keys()
        return repr([(key, await readers[await self.redis.type(key)](key)) for key in keys])

    async def close(self):
        for process in self.processes:
            if not process.task.done():
                await process.crash()
            elif not process.task.cancelled():
                process.task.result()
        await self.client.close()
        await self.context.close()
        self.cleanups.close()

    async def check_stored_fields(self, ids):
        """Raises if an execution has a field that journal/model/execution.py does not list."""
        for start in range(0, len(ids), 1000):
            keys = [KEYS.execution + id for id in ids[start : start + 1000]]
            stored = await self.redis.execute_command("MGET", *keys, NEVER_DECODE=True)
            for packed in filter(None, stored):
                form = records.SucceededChild if records.is_array(packed) else StoredExecution
                msgspec.msgpack.decode(packed, type=form)

    async def check_invariants(self):
        """Every execution is in exactly the place that its state says, and no child is orphaned."""
        assert all(key.startswith("{stele}:") for key in await self.redis.keys())
        stored = [
            key.removeprefix(KEYS.execution) for key in await self.redis.keys(KEYS.execution + "*")
        ]
        await self.check_stored_fields(stored)
        states = {execution.id: execution.state for execution in await self.read.executions(stored)}
        queues = [
            await self.redis.zrange(key, 0, -1) for key in await self.redis.keys(KEYS.queue + "*")
        ]
        timers = await self.redis.zrange(KEYS.timers, 0, -1)
        locked = [name for name in timers if states.get(name) == "running"]  # external tasks
        places = {
            "running": await self.redis.zrange(KEYS.leases, 0, -1) + locked,
            "queued": [id for queue in queues for id in queue],
            "scheduled": [name for name in timers if " " not in name and name not in locked],
        }
        for state, ids in places.items():
            assert sorted(ids) == sorted(id for id in states if states[id] == state), state
        in_partitions = [
            id
            for key in await self.redis.keys(KEYS.partition + "*")
            for id in await self.redis.zrange(key, 0, -1)
        ]
        in_turn = [
            id
            for key in await self.redis.keys(KEYS.queue + "* turns*")
            for id in await self.redis.zrange(key, 0, -1)
        ]
        assert sorted(in_partitions) == sorted(in_turn)
        for key in await self.redis.keys(KEYS.permits + "*"):
            assert "finished" not in [states[id] for id in await self.redis.smembers(key)]
        roots = [each async for each in self.journal.listing.each(Filter())]
        assert (
            len(roots) == len({root.id for root in roots}) == (await self.read.counts())["started"]
        )
        unfinished = await self.journal.listing.count(Filter(outcomes=(OPEN,)))
        assert unfinished == sum(root.state != "finished" for root in roots)
        await self.check_indexes(roots, await self.read.executions(stored))
        parents = [name.split(" ")[0] for name in timers if " " in name]
        parents += [id.rpartition(".")[0] for id in states if states[id] != "finished"]
        assert [id for id in parents if states.get(id) == "finished"] == []

    async def check_indexes(self, roots, everything):
        """The indexes by end, by cause and by wait have exactly the executions that they should."""
        unfinished = [each for each in everything if each.state != "finished"]
        failed = [root for root in roots if root.outcome not in (None, "ok", "cancelled")]
        indexed = {
            KEYS.by_end: [root for root in roots if root.outcome],
            KEYS.by_cause: failed,
            KEYS.waiting + "pause": [each for each in unfinished if each.paused],
            KEYS.waiting + "message": [each for each in unfinished if each.receives],
            KEYS.waiting + "stub": [
                each for each in unfinished if (each.kind, each.state) == ("stub", "blocked")
            ],
        }
        for prefix, executions in indexed.items():
            sets = await self.redis.keys(prefix + "*")
            ids = [id for key in sets for id in await self.redis.zrange(key, 0, -1)]
            assert sorted(ids) == sorted(each.id for each in executions), prefix
        for key in KEYS.recent_causes, KEYS.cause_sizes:
            assert await self.redis.zcard(key) == len({root.cause for root in failed})


def _full(name):
    return name if "/" in name else f"{API}.{name}"


@contextlib.asynccontextmanager
async def engine_at(url, folder):
    async with open_journal(url, retry_forever=True) as journal:
        engine = Engine(url, folder, journal)
        try:
            yield engine
        finally:
            await engine.close()
