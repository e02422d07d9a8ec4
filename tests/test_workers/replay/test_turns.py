"""Real Python workflows, whose turns a real worker serves."""

import asyncio

import pytest

from broker.executions.rejection import Rejection
from journal.model import events as ev
from tests.support.apps import ASK, HANG
from tests.support.engine import KEYS, until
from tests.support.python_apps import call, serve

APP = """
import os, pathlib, time

def ask():
    return stele.call("t:app/api.ask")

def hang():
    return stele.call("t:app/api.hang")

def is_mended():
    return pathlib.Path(os.environ["MENDED"]).exists()

@app.activity
async def add(a: int, b: int) -> int:
    return a + b

@app.activity(retries=0)
async def divide(a: int, b: int) -> float:
    return a / b

@app.activity(retries=0)
async def broken(name: str) -> str:
    assert is_mended()
    return name

@app.activity
async def slow(name: str) -> str:
    await asyncio.sleep(0 if is_mended() else 3600)
    return name

@app.activity
async def refund() -> str:
    while not is_mended():
        await asyncio.sleep(0.005)
    return "refunded"

@app.workflow
async def chain() -> int:
    return await add(await add(1, 2), 4)

@app.workflow
async def fan_out(count: int) -> int:
    return sum(await asyncio.gather(*(add(n, 1) for n in range(count))))

@app.workflow
async def traced() -> list[str]:
    [error] = await asyncio.gather(divide(1, 0), return_exceptions=True)
    return [error.traceback, await ask()]

@app.workflow
async def timed() -> float:
    began = time.time()
    await add(int(began * 1000), 0)
    await ask()
    return began

@app.workflow
async def naps() -> list[int]:
    woken = []
    async def nap(n):
        await asyncio.sleep(3600)
        woken.append(n)
    print("going to sleep")
    await asyncio.gather(*map(nap, range(12)))
    return woken

@app.workflow
async def approval() -> str:
    try:
        return await asyncio.wait_for(ask(), 3600)
    except TimeoutError:
        return "timed out"

@app.workflow
async def quorum() -> list[str]:
    async with asyncio.timeout(3600):
        return await asyncio.gather(ask(), ask())

@app.workflow
async def stuck() -> None:
    await asyncio.Event().wait()

@app.workflow
async def cleans_up() -> None:
    try:
        await asyncio.gather(hang(), hang(), asyncio.sleep(3600))
    finally:
        await add(1, 1)

@app.workflow
async def goes_on() -> None:
    await ask()
    await add(1, 1)

@app.workflow
async def saga() -> None:
    try:
        await divide(1, 0)
    except stele.Failed:
        await asyncio.wait_for(refund(), 3600)
        await add(1, 1)
        await asyncio.sleep(3600)

@app.workflow
async def group() -> list[str]:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(step) for step in (slow("a"), broken("b"), slow("c"))]
    return [task.result() for task in tasks]

@app.workflow
async def times_out() -> str:
    try:
        return await asyncio.wait_for(slow("charge"), 0.01)
    except TimeoutError:
        return await broken("void")

@app.workflow
async def gives_up() -> list[str]:
    await asyncio.wait([asyncio.create_task(slow("charge"))], timeout=0.01)
    return await asyncio.gather(broken("void"), slow("notify"))

@app.workflow
async def compensates() -> None:
    try:
        await asyncio.gather(broken("ship"), add(1, 1))
    except stele.Failed:
        await add(2, 2)
        raise
"""


@pytest.fixture
async def mend(engine, tmp_path):
    """Serves the app. Calling this makes its broken and slow steps work."""
    marker = tmp_path / "mended"
    await engine.deploy(ASK, HANG)
    await serve(engine, APP, variables={"MENDED": str(marker)}, concurrency=32)
    return marker.touch


async def start(engine, name):
    await engine.client.submit(f"shop.{name}", id=name)


async def kinds(engine, id):
    return [event["event"] for event in await engine.events(id) if event["event"] != "response"]


async def test_steps_alone_and_together(engine, mend):
    assert await call(engine, "chain", id="chain") == {"ok": 7}
    assert await kinds(engine, "chain") == ["created", "submitted", "submitted", "finished"]
    steps = await engine.events("chain", "submitted")
    assert [step["id"] for step in steps] == ["chain.o:1-add_1", "chain.o:2-add_1"]
    assert steps[1].keys() == {"position", "at", "event", "id", "function", "params"}

    assert await call(engine, "fan_out", 300, id="wide") == {"ok": sum(range(1, 301))}
    groups = await engine.events("wide", "settled")
    assert sum(len(group["ids"]) for group in groups) == 300 > len(groups)

    await start(engine, "traced")
    await engine.reach("traced", waits_on="o:2-ask")
    await engine.evicted("traced")
    await engine.answer("traced", {"ok": "yes"}, "ask")
    assert "return a / b" in (await engine.outcome("traced"))["ok"][0]
    assert [bool(response.stack) for response in await engine.read.responses("traced", 0)] == [
        True,
        False,
    ]

    await start(engine, "timed")
    await engine.reach("timed", waits_on="o:2-ask")
    await engine.evicted("timed")
    await engine.answer("timed", {"ok": "yes"}, "ask")
    read, unread = [
        event
        for event in (await engine.read.history("timed")).events
        if type(event) is ev.Submitted
    ]
    assert await engine.outcome("timed") == {"ok": read.clock / 1000}
    assert unread.clock == 0


async def test_timers(engine, mend):
    await start(engine, "naps")
    await engine.reach("naps", waits_on="several steps")
    await until(lambda: has_left(engine, "naps"))
    await engine.skip_time()
    assert await engine.outcome("naps") == {"ok": list(range(12))}
    assert await engine.logs("naps") == ["going to sleep"]

    await start(engine, "approval")
    await engine.reach("approval", waits_on="several steps")
    [timer] = await engine.events("approval", "delayed")
    await engine.cancel(timer["id"])
    assert await engine.outcome("approval") == {"ok": "timed out"}
    assert await engine.redis.keys(KEYS.delays + "*") == []


async def has_left(engine, id):
    return (await engine.read.execution(id)).state == "blocked"


async def test_an_answer_and_a_deadline_count_in_the_order_in_which_they_came(engine, mend):
    await start(engine, "approval")
    await engine.reach("approval", waits_on="several steps")
    [index] = await engine.redis.keys(KEYS.delays + "*")
    [member] = await engine.redis.zrange(index, 0, -1)
    await engine.redis.zadd(index, {member: 1})  # it is overdue, but the dispatcher has not looked
    await engine.answer("approval", {"ok": "late"}, "ask")
    assert await engine.outcome("approval") == {"ok": "timed out"}

    # Answers that came in time count, though the code sees them only after the timer has fired.
    await start(engine, "quorum")
    await engine.reach("quorum", waits_on="several steps")
    await engine.execution_service.pause("quorum", True)
    await engine.answer("quorum", {"ok": "yes"}, "ask")
    await engine.answer("quorum", {"ok": "no"}, "ask")
    await engine.skip_time()
    await until(lambda: engine.read.responses("quorum", 2))
    await engine.execution_service.pause("quorum", False)
    assert await engine.outcome("quorum") == {"ok": ["yes", "no"]}


async def test_a_cancel_from_outside(engine, mend):
    async def cancel(id, waits_on):
        await start(engine, id)
        await engine.reach(id, waits_on=waits_on)
        await engine.cancel(id)

    async def outcomes_of_steps(id):
        assert (await engine.outcome(id))["execution_failed"]["kind"] == "cancelled"
        assert (await kinds(engine, id)).count("interrupted") == 1
        steps = await engine.events(id, "submitted")
        return [(await engine.status(step["id"]))["outcome_kind"] for step in steps]

    await cancel("stuck", "a cancellation")
    assert await outcomes_of_steps("stuck") == []

    await cancel("cleans_up", "several steps")
    assert await outcomes_of_steps("cleans_up") == ["cancelled", "cancelled", "ok"]

    # The answer came first, and is given. The step that would follow it never starts.
    await start(engine, "goes_on")
    await engine.reach("goes_on", waits_on="o:1-ask")
    await engine.execution_service.pause("goes_on", True)
    await engine.answer("goes_on", {"ok": "yes"}, "ask")
    await engine.cancel("goes_on")
    assert await outcomes_of_steps("goes_on") == ["ok"]

    await cancel("saga", "several steps")
    await until(lambda: has_note(engine, "saga"))
    mend()
    assert await outcomes_of_steps("saga") == ["err", "ok", "ok"]


async def has_note(engine, id):
    return "cancellation is waiting" in (await engine.status(id)).get("note", "")


async def test_a_retry(engine, mend):
    names = "group", "times_out", "gives_up", "compensates"
    for outcome in await asyncio.gather(*(call(engine, name, id=name) for name in names)):
        assert "err" in outcome
    mend()

    async def retry(id):
        await engine.retry_service.retry(id, revive_cancelled=False)
        outcome = await engine.outcome(id)
        params = {step["id"]: step["params"] for step in await engine.events(id, "submitted")}
        reopened = await engine.events(id, "reopened")
        return outcome, sorted(params[event["id"]]["name"] for event in reopened)

    assert await retry("group") == ({"ok": ["a", "b", "c"]}, ["a", "b", "c"])
    assert await retry("times_out") == ({"ok": "void"}, ["void"])
    assert await retry("gives_up") == ({"ok": ["void", "notify"]}, ["notify", "void"])
    with pytest.raises(Rejection, match="took further steps after its error"):
        await retry("compensates")
