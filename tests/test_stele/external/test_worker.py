"""`stele.external`, against a real server."""

import asyncio
import signal
import subprocess
import sys
import threading

import pytest

from stele.errors import Unreachable
from stele.external import (
    PermanentError,
    TaskClient,
    TaskError,
    TaskRefused,
    Worker,
    current_task,
)
from tests.support.apps import workflow
from tests.support.engine import PATIENCE, until
from tests.support.external import run_task, working
from tests.support.redis_server import free_port
from tests.support.server import TASKS, TOPICS, external


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in "STELE_URL", "ORRERY_URL", "STELE_API_TOKEN":
        monkeypatch.delenv(name, raising=False)


def test_importing_it_loads_nothing_of_the_engine():
    code = "import sys, stele.external; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "stele.external.worker" in loaded
    assert not {"wasmtime", "journal", "sandbox", "broker", "workers", "redis"} & set(loaded)


def test_the_address_is_an_argument_or_either_variable(monkeypatch):
    assert TaskClient().url == "http://127.0.0.1:3000"
    monkeypatch.setenv("ORRERY_URL", "http://localhost:1/")
    assert TaskClient().url == "http://localhost:1"
    monkeypatch.setenv("STELE_URL", "http://localhost:2/t/s3cret")
    assert TaskClient().url == "http://localhost:2"
    assert TaskClient("http://localhost:3").url == "http://localhost:3"
    for url in "localhost:3000", "http://", "http://localhost:x", "http://me:s3cret@localhost":
        with pytest.raises(ValueError, match="must look like"):
            TaskClient(url)


async def test_the_low_level_client_makes_all_four_calls(engine, serve):
    await engine.deploy(TOPICS)
    await engine.client.submit("topic:resize", {"big": 2**63 + 1}, id="run")
    site = await serve(token="s3cret")
    async with TaskClient(f"{site.url}/t/s3cret") as client:
        [first] = await client.fetch_and_lock("w", ["resize", "mail"])
        assert await client.extend_lock(first, 60_000) > first.locked_until > first.created_at
        assert await client.fail_task(first, "busy", retries=1) == 1
        assert await client.fetch_and_lock("w", {"resize": ["other"]}, request_timeout_ms=0) == []
        [second] = await client.fetch_and_lock("w", "resize")
        with pytest.raises(TaskRefused) as stale:  # the same worker, an older lock
            await client.complete_task(first)
        assert (stale.value.status, stale.value.code) == (409, "TASK_WRONG_OWNER")
        await client.complete_task(second, second.variables)
    assert await engine.outcome() == {"ok": {"big": 2**63 + 1}}

    async with TaskClient(f"http://127.0.0.1:{free_port()}/t/s3cret") as client:
        with pytest.raises(Unreachable, match="Start `stele serve`") as away:
            await client.fetch_and_lock("w", "resize")
    assert "s3cret" not in str(away.value)


async def test_plain_and_async_functions_are_steps_of_a_workflow(engine, site):
    code = """
        import { variables, externalTask } from "stele:process";
        export default () => {
          variables.width = api.area(2, 3);
          externalTask("resize");
          externalTask("mail");
          return variables }"""
    await engine.start(
        TOPICS, external("area", "page-width: u8; height: u8"), workflow("flow", code)
    )
    worker, mailed = Worker(site.url, worker_id="mine"), []

    @worker.activity("t:app/api.area")
    def area(page_width, height):
        assert threading.current_thread() is not threading.main_thread()
        assert current_task().worker_id == "mine"
        return page_width * height

    @worker.topic("resize", process_definition_ids=["t:app/api.flow"])
    async def resize(task):
        return {"half": task.variables["width"] / 2}

    worker.topic("mail")(lambda task: mailed.append(task.variables))
    async with working(worker):
        assert await engine.call("flow") == {"ok": {"width": 6, "half": 3}}
    assert mailed == [{"width": 6, "half": 3}]


async def test_a_failure_is_retried_unless_it_is_permanent(engine, site):
    returns = "result<u8, variant { busy, gone(string), execution-failed }>"
    await engine.start(TOPICS, external("act", "how: string", returns, max_retries=2))
    worker, calls = Worker(site.url), []
    await engine.configure("value_limit", "1KiB")

    @worker.activity("t:app/api.act")
    def act(how):
        calls.append(how)
        return {
            "flaky": lambda: 1 // (calls.count(how) - 1),
            "typed": lambda: throw(TaskError("busy")),
            "permanent": lambda: throw(PermanentError({"gone": "for good"})),
            "stops": lambda: next(iter(())),
            "exits": lambda: sys.exit("bye"),
            "mistyped": lambda: "seven",
            "opaque": object,
            "large": lambda: "x" * 100_000,
        }[how]()

    def throw(error):
        raise error

    @worker.topic("resize", retries=2)
    def resize(task):
        raise OSError(f"try {task.retry_count}")

    worker.topic("mail")(lambda _: [1])
    async with working(worker):
        for how, attempts, words in [
            ("flaky", 2, "{'ok': 1}"),
            ("typed", 3, "{'err': 'busy'}"),
            ("permanent", 1, "{'err': {'gone': 'for good'}}"),
            ("stops", 3, "StopIteration"),
            ("exits", 3, "bye"),
            ("mistyped", 1, "must be a whole number"),
            ("opaque", 1, "cannot be turned into JSON"),
            ("large", 1, "value_limit"),
        ]:
            assert words in str(await engine.call("act", how))
            assert calls.count(how) == attempts
        assert await run_task(engine, "resize") == {"err": "try 2"}
        assert "Return a dict" in (await run_task(engine, "mail"))["err"]


async def test_it_locks_no_more_than_it_can_run_and_finishes_those_when_stopped(engine, site):
    await engine.deploy(TOPICS)
    worker, started, go = Worker(site.url), [], threading.Event()

    @worker.topic("resize")
    def resize(task):
        started.append(task.id)
        go.wait(PATIENCE)

    await engine.client.submit_many("topic:resize", [{}] * 6, ids=list("abcdef"))
    await engine.reach("f", state="queued")
    async with working(worker):
        await until(lambda: len(started) == 4)
        assert len(await site.get(f"{TASKS}?state=CLAIMED")) == 4
        worker.stop()
        go.set()
    states = [task["state"] for task in await site.get(TASKS)]
    assert states == ["CREATED"] * 2 + ["COMPLETED"] * 4


async def test_tasks_that_are_on_their_way_when_it_is_stopped_are_done(engine, site, monkeypatch):
    monkeypatch.setattr("stele.external.worker.LAST_POLL_SECONDS", PATIENCE)
    await engine.deploy(TOPICS)
    await engine.client.submit("topic:resize", id="run")
    worker = Worker(site.url)
    worker.topic("resize")(lambda _: None)
    fetch = worker._client.fetch_and_lock

    async def stopped_meanwhile(*arguments, **options):
        tasks = await fetch(*arguments, **options)
        worker.stop()
        await engine.reach(state="running")
        return tasks

    monkeypatch.setattr(worker._client, "fetch_and_lock", stopped_meanwhile)
    await worker.serve()
    assert (await engine.status())["outcome_kind"] == "ok"


async def test_heartbeats_keep_a_task_past_its_first_lock(engine, site):
    await engine.deploy(TOPICS)
    worker = Worker(site.url, lock_duration_ms=900)

    @worker.topic("resize")
    async def resize(task):
        first_end = task.locked_until.timestamp() * 1000
        await until(lambda: site.journal.now() > first_end + 50)

    async with working(worker):
        assert await run_task(engine, "resize", id="run") == {"ok": {}}
    assert await engine.events(kind="abandoned") == []


async def test_it_waits_for_a_server_and_reports_to_its_successor(engine, serve, caplog):
    await engine.deploy(TOPICS)
    port, doing, go = free_port(), asyncio.Event(), asyncio.Event()
    worker = Worker(f"http://127.0.0.1:{port}", concurrency=1)

    @worker.topic("resize")
    async def resize(_):
        doing.set()
        await go.wait()
        return {"done": True}

    async with working(worker):
        await until(lambda: "The server is away" in caplog.text)
        first = await serve(port=port)
        await engine.client.submit("topic:resize", id="run")
        await doing.wait()
        await first.close()
        go.set()
        await serve(port=port)
        assert await engine.outcome() == {"ok": {"done": True}}
    assert await engine.events(kind="abandoned") == []


async def test_a_failure_is_logged_under_the_id_of_its_execution(engine, site, caplog):
    await engine.deploy(TOPICS)
    worker = Worker(site.url)
    worker.topic("resize")(lambda task: task.variables["width"])
    async with working(worker):
        await run_task(engine, "resize", id="order-17")
    [line] = [message for message in caplog.messages if "A task failed" in message]
    assert "execution" in line and "order-17" in line


async def test_a_wrong_token_stops_the_worker_and_is_not_shown(serve):
    worker = Worker((await serve(token="right")).url, token="s3cret")
    worker.topic("resize")(print)
    with pytest.raises(TaskRefused, match="The token is wrong") as raised:
        await worker.serve()
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_lets_the_task_in_hand_finish(engine, site, shell, number):
    code = """if True:
        import os, time
        from stele.external import Worker
        worker = Worker()
        @worker.topic("resize")
        def resize(task):
            open("doing", "w").close()
            while not os.path.exists("go"):
                time.sleep(0.005)
        worker.run()"""
    await engine.deploy(TOPICS)
    await engine.client.submit("topic:resize", id="run")
    process = shell.spawn(sys.executable, "-c", code, ORRERY_URL=site.url)
    await until((shell.folder / "doing").exists)
    await site.waiting(1)
    process.send_signal(number)
    await site.waiting(0)
    (shell.folder / "go").touch()
    assert await engine.outcome() == {"ok": {}}
    assert await asyncio.to_thread(process.wait) == 0


class Unspeakable(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (asyncio.CancelledError(), "CancelledError"),
        (Unspeakable(), "Unspeakable"),
        (PermanentError(), "PermanentError"),
        (KeyError("width"), "KeyError: 'width'"),
    ],
    ids=["cancelled", "unspeakable", "bare", "key"],
)
async def test_whatever_a_function_raises_is_reported(engine, site, error, message):
    await engine.deploy(TOPICS)
    worker = Worker(site.url)

    @worker.topic("resize")
    async def resize(_task):
        raise error

    async with working(worker):
        assert await run_task(engine, "resize") == {"err": message}
