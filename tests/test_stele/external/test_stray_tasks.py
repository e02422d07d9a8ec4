"""A step fails if it forgets an `await`, or if a task that it started fails or never ends."""

import asyncio
import contextlib

from stele.external import Worker
from stele_core import stray_tasks
from tests.support.external import run_task, working
from tests.support.server import TOPICS


async def send(sent=None):
    await asyncio.sleep(0)
    if sent is None:
        raise ConnectionError("the mail server is down")
    sent.append("mail")


@contextlib.asynccontextmanager
async def serving(engine, site, step):
    await engine.deploy(TOPICS)
    worker = Worker(site.url)
    worker.topic("resize")(step)
    async with working(worker):
        yield


async def test_a_forgotten_await_fails_every_task(engine, site):
    def plain(task):
        send([])

    async def awaited(task):
        send([])

    for step in plain, awaited:
        async with serving(engine, site, step):
            for _ in range(2):
                assert "'send' was never awaited" in (await run_task(engine, "resize"))["err"]


async def test_background_tasks_are_awaited_and_their_unhandled_errors_count(engine, site):
    sent, tasks = [], []

    async def step(task):
        case = task.variables["case"]
        tasks.append(asyncio.create_task(send(sent if case == "succeeds" else None)))
        if case == "handled":
            with contextlib.suppress(ConnectionError):
                await tasks[-1]
            await asyncio.gather(send(), return_exceptions=True)

    async with serving(engine, site, step):
        assert await run_task(engine, "resize", case="fails") == {"err": "the mail server is down"}
        assert "ok" in await run_task(engine, "resize", case="handled")
        assert "ok" in await run_task(engine, "resize", case="succeeds")
    assert sent == ["mail"]


async def test_an_endless_task_is_cancelled_and_named_unless_a_library_owns_it(
    engine, site, monkeypatch
):
    monkeypatch.setattr(stray_tasks, "GRACE_SECONDS", 0.01)
    library = {"asyncio": asyncio, "__name__": "pool"}
    source = "def start(work): return asyncio.create_task(work)"
    exec(compile(source, "/lib/site-packages/pool.py", "exec"), library)
    tasks = []

    async def step(task):
        start = library["start"] if task.variables["by_library"] else asyncio.create_task
        tasks.append(start(asyncio.Event().wait()))

    async with serving(engine, site, step):
        failed = await run_task(engine, "resize", by_library=False)
        assert "were cancelled: Event.wait" in failed["err"]
        assert "ok" in await run_task(engine, "resize", by_library=True)
    assert tasks[0].cancelled()
    assert tasks[1].cancel()
