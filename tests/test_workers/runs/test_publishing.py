"""Workflows and activities publish a state and a stream, each item once and in order."""

import asyncio

import msgspec
import pytest

from broker.catalog.settings import Settings
from broker.executions.manual_retry import RetryService
from broker.executions.streams import StreamService
from journal.model.transitions import Append, Lease, Publication, PurgeExpired
from sandbox.guest import Deadline, HostCall, Returned
from stele_core.errors import SteleError
from tests.support.apps import activity, workflow
from tests.support.engine import PATIENCE, until
from tests.support.python_apps import call, serve
from workers.context import WorkerContext
from workers.hosts.publisher import AttemptPublisher

APP = """
    import pathlib, threading
    from datetime import UTC, datetime

    @app.activity(retries=1, backoff=0)
    def flaky(word: str) -> None:
        thread = threading.Thread(target=stele.emit, args=[word])
        thread.start()
        thread.join()
        stele.set_state({"attempt": stele.current().attempt})
        if stele.current().attempt == 1:
            raise OSError

    @app.activity
    async def count(up_to: int, gate: str = "") -> None:
        for number in range(up_to):
            stele.emit(number)
        while gate and not pathlib.Path(gate).exists():
            await asyncio.sleep(0.01)

    @app.activity(retries=0)
    async def large() -> str:
        try:
            stele.emit("x" * 2000)
        except stele.ValueMismatch as error:
            return str(error)

    @app.workflow
    async def inner() -> None:
        stele.set_state("inner")
        await flaky("deep")

    @app.workflow
    async def outer() -> None:
        stele.set_state("first")
        stele.set_state(2**70)
        stele.emit("begun")
        await inner()
        stele.emit("ended")

    @app.workflow
    async def sleeper() -> None:
        timer = asyncio.create_task(asyncio.sleep(3600))
        await count(0)
        stele.emit(datetime.now(UTC).isoformat())  # in a turn that starts nothing
        seen = datetime.now(UTC).isoformat()
        await timer
        stele.emit(seen)

    @app.workflow
    async def rounds(left: int) -> None:
        stele.emit(left)
        if left:
            stele.continue_as_new(left - 1)

    @app.activity(retries=0)
    async def needs(path: str) -> None:
        pathlib.Path(path).stat()

    @app.workflow
    async def fragile(path: str) -> None:
        stele.emit("before")
        await needs(path)
        stele.emit("after")

    @app.workflow
    async def excessive(items: int, size: int) -> None:
        for _ in range(items):
            stele.emit("x" * size)
    """


def values(items):
    return [msgspec.json.decode(item.value) for item in items]


async def read(engine, id, after=None, count=None):
    """Returns the items to the stream's end, or the first `count` or more."""
    position = await StreamService(engine.journal).locate(id, after)
    items = []
    async with asyncio.timeout(PATIENCE):
        while not position.outcome_kind and (count is None or len(items) < count):
            page, position = await engine.journal.of(id).streams.wait(position)
            items += page
    return items


async def test_a_python_app_publishes_state_and_items(engine):
    await serve(engine, APP)

    assert await call(engine, "outer", id="tree") == {"ok": None}
    items = await read(engine, "tree")
    step = "tree.o:1-inner_1.o:1-flaky_1"
    assert values(items) == ["begun", "deep", "deep", "ended"]
    sources = [(item.source, item.attempt) for item in items]
    assert sources == [("tree", 1), (step, 1), (step, 2), ("tree", 1)]
    assert await read(engine, "tree", items[1].cursor) == items[2:]
    assert await engine.read.state("tree") == b"%d" % 2**70
    assert await engine.read.state("tree.o:1-inner_1") == b'{"attempt":2}'
    with pytest.raises(SteleError, match="a whole tree shares one"):
        await read(engine, step)

    # Items appear while their activity runs.
    gate = engine.folder / "gate"
    await engine.client.submit("shop.count", [2500, str(gate)], id="live")
    await engine.reach("live", state="running")
    items = await read(engine, "live", count=2500)
    assert values(items) == list(range(2500))
    # It starts over when it is handed back, which uses no attempt.
    engine.processes[0].worker.runs["live"].hand_back()
    again = await read(engine, "live", items[-1].cursor, count=2500)
    assert ({item.attempt for item in items}, {item.attempt for item in again}) == ({1}, {2})
    rest = asyncio.create_task(read(engine, "live", again[-1].cursor))
    gate.touch()
    assert await rest == []

    # A replay emits nothing again, and sees the time that was emitted.
    await (await engine.client.submit("shop.sleeper", id="sleeper")).accepted()
    await read(engine, "sleeper", count=1)
    await engine.evicted("sleeper")
    await engine.skip_time()
    first, second = values(await read(engine, "sleeper"))
    assert first == second

    assert await call(engine, "rounds", 3, id="rounds") == {"ok": None}
    assert values(await read(engine, "rounds")) == [3, 2, 1, 0]

    # A retry takes back the stream's end.
    needed = engine.folder / "needed"
    assert "err" in await call(engine, "fragile", str(needed), id="fragile")
    assert values(await read(engine, "fragile")) == ["before"]
    needed.touch()
    await RetryService(engine.journal, engine.registry).retry("fragile")
    items = await read(engine, "fragile")
    assert values(items) == ["before", "after"]
    assert [item.attempt for item in items] == [1, 2]

    failure = (await call(engine, "excessive", 10_001, 0))["execution_failed"]
    assert "may emit 10,000 items" in failure["reason"]
    await engine.configure("value_limit", "1 KiB")
    await engine.configure("stream_limit", "1 KiB")
    refusal = "and the limit is 1 KiB. `stele config set value_limit` changes it."
    assert (await call(engine, "large"))["ok"].endswith(refusal)
    failure = (await call(engine, "excessive", 1, 2000))["execution_failed"]
    assert failure["reason"].startswith("The item is") and failure["reason"].endswith(refusal)

    await call(engine, "count", 100, id="trimmed")
    items = await read(engine, "trimmed")
    assert values(items) == list(range(80, 100))
    assert [item.missed for item in items] == [80] + [0] * 19


class ScriptedGuest:
    """Makes the given host calls, and returns their replies."""

    size = 0

    def __init__(self, *calls):
        self.deadline = Deadline(PATIENCE)
        self._calls = [HostCall(op, body) for op, body in calls]
        self._replies = []

    async def start(self, params):
        return self._calls.pop(0)

    async def reply(self, message):
        self._replies.append(message)
        return self._calls.pop(0) if self._calls else Returned(b"[%s]" % b",".join(self._replies))

    def close(self):
        pass


async def test_a_sandboxed_activitys_values_are_checked_and_redacted(engine, monkeypatch):
    async def guest(*_):
        return ScriptedGuest(
            ("emit", b'{"key": "is hunter22"}'),
            ("start_over", b"null"),
            ("emit", b"2"),
            ("state", b'"hunter22"'),
            ("emit", b'1,"source":"forged"'),
            ("state", b'"%s"' % (b"x" * (4 << 20))),
        )

    await engine.start(
        activity("talk", "() => 1", exposed_secrets=["KEY"]), env={"KEY": "hunter22"}
    )
    monkeypatch.setattr(WorkerContext, "guest", guest)
    *accepted, malformed, large = (await engine.call("talk", id="run"))["ok"]
    assert accepted == [{"ok": None}] * 4
    assert malformed["error"]["name"] == "TypeError"
    assert large["error"]["message"].startswith("The state is")
    items = await read(engine, "run")
    assert values(items) == [{"key": "is [secret KEY]"}, 2]
    assert [item.attempt for item in items] == [1, 2]
    assert await engine.read.state("run") == b'"[secret KEY]"'


async def waiting_workflow(engine):
    """Starts a workflow that keeps its lease, and returns that lease's token."""
    await engine.start(workflow("nap", "() => obelisk.sleep({ seconds: 20 })"))
    await engine.submit("nap")
    await engine.reach(state="waiting")
    stored = await engine.redis.execute_command("GET", "{stele}:x:run", NEVER_DECODE=True)
    return msgspec.msgpack.decode(stored)["token"]


async def test_only_the_holder_publishes_and_retention_deletes_it_all(engine):
    token = await waiting_workflow(engine)
    shard = engine.journal.first
    publication = Publication(1, '"state"', ["1"])
    assert await shard.send(Append(id="run", token="old", publication=publication)) == "lease_lost"
    assert await engine.read.state("run") is None
    assert await shard.send(Append(id="run", token=token, publication=publication)) == "appended"
    position = await StreamService(engine.journal).locate("run", None)
    await engine.cancel(force=True)
    [item] = await read(engine, "run")

    await shard.send(PurgeExpired(retention_ms=-1000))
    assert await engine.redis.keys("{stele}:st*:run") == []
    with pytest.raises(SteleError, match="was deleted as its stream was read"):
        await shard.streams.wait(position)

    # A reader of the deleted execution is given nothing of the next with that id.
    await engine.submit("nap")
    await engine.reach(state="waiting")
    await StreamService(engine.journal).locate("run", item.cursor)
    with pytest.raises(SteleError, match="was deleted as its stream was read"):
        await shard.streams.wait(position)


async def test_a_reader_is_told_of_items_that_a_flood_dropped_before_redis(engine):
    token = await waiting_workflow(engine)
    lease = Lease((await engine.read.history("run")).created, "run", token, "activity", "", 1)
    publisher = AttemptPublisher(engine.journal.first, lease, Settings(stream_limit=1024), bytes)
    for _ in range(5):
        assert publisher.publish("emit", b'"%s"' % (b"x" * 400_000)) is None
    assert [item.missed for item in await read(engine, "run", count=2)] == [3, 0]


async def test_idle_readers_share_two_connections(engine):
    await engine.start(activity("later", "() => 1"))
    ids = [f"idle-{number}" for number in range(50)]
    for id in ids:
        await engine.submit("later", id=id, at="2999-01-01T00:00:00Z")
    await engine.reach(ids[-1], state="scheduled")
    before = len(await engine.redis.client_list())
    readers = [asyncio.create_task(read(engine, id)) for id in ids]

    async def all_wait():
        return len(engine.journal.first.streams._waiting) == len(ids)

    await until(all_wait)
    for id in ids:
        await engine.cancel(id)
    assert await asyncio.gather(*readers) == [[]] * len(ids)
    assert len(await engine.redis.client_list()) <= before + 3  # one more is for commits
