"""Workflows that continue as new, on a real worker."""

import pytest

from broker.executions.rejection import Rejection
from journal.model.transitions import PurgeExpired
from journal.read.listing import Filter
from stele_core import ids
from tests.support.engine import KEYS, until
from tests.support.python_apps import call, serve

APP = """
import random

@app.activity
async def own_id() -> str:
    return stele.current().id

@app.activity
async def slow() -> None:
    await asyncio.sleep(3600)

@app.workflow
async def rounds(left: int, seen: list = []) -> list:
    print("left", left)
    seen = [*seen, [stele.current().id, await own_id(), random.random()]]
    await asyncio.sleep(0.001)
    if left > 1:
        stele.continue_as_new(left - 1, seen)
    return seen

@app.workflow
async def parent() -> int:
    return len(await rounds(3))

@app.workflow
async def leaves_a_child(first: bool = True) -> str:
    if not first:
        return "second"
    task = asyncio.create_task(slow())
    await own_id()
    stele.continue_as_new(False)

@app.workflow
async def spins(round: int = 1) -> None:
    stele.continue_as_new(round + 1)

@app.workflow
async def cleans_up(round: int = 1) -> str:
    try:
        await own_id()
    except asyncio.CancelledError:
        return "cleaned up"
    stele.continue_as_new(round + 1)

@app.workflow
async def ignores_cancel() -> None:
    try:
        await asyncio.sleep(3600)
    finally:
        stele.continue_as_new()

@app.workflow
async def grows(text: str = "") -> None:
    stele.continue_as_new("x" * 5_000)

@app.workflow
async def fails_later(round: int = 1) -> None:
    await own_id()
    if round == 2:
        raise ValueError("in the second run")
    stele.continue_as_new(2)
"""


async def start(engine, name):
    await engine.client.submit(f"shop.{name}", id=name)
    await until(lambda: engine.read.execution(name))


async def passes_run(engine, id, number):
    async def has_passed():
        return (await engine.read.execution(id)).run > number

    await until(has_passed)


async def test_runs_follow_one_another_under_one_id(engine):
    await serve(engine, APP)
    outcome = await call(engine, "rounds", 3, id="r")
    own_ids, children, draws = zip(*outcome["ok"], strict=True)
    assert own_ids == ("r", "r", "r")
    assert children[0] == "r.o:1-own_id_1"
    assert children[2].startswith("r.o:1-own_id_1-run3-")
    assert len(set(children)) == len(set(draws)) == 3
    assert [each.id async for each in engine.journal.listing.each(Filter())] == ["r"]
    assert await engine.redis.xlen(KEYS.results) == 1
    assert (await engine.read.counts())["finished"] == 1

    second = ids.of_run("r", 2)
    assert await engine.logs(second) == ["left 2"]
    assert [event["id"] for event in await engine.events(second, "submitted")] == [children[1]]
    [delay] = await engine.events(second, "delayed")
    assert ids.find_delay(delay["id"])[0][0] == "r"

    assert await call(engine, "rounds", 3, id="r") == outcome
    conflict = await engine.send(function="shop.rounds", params="[1]", id="r")
    assert conflict["outcome"]["rejected"]["code"] == "conflict"

    assert await call(engine, "parent", id="p") == {"ok": 3}
    assert len((await engine.read.history("p")).responses) == 1
    assert await call(engine, "leaves_a_child", id="c") == {"ok": "second"}
    assert (await engine.status("c.o:2-slow_1"))["outcome_kind"] == "cancelled"

    await call(engine, "fails_later", id="f")
    with pytest.raises(Rejection, match="earlier run"):
        await engine.retry_service.retry(ids.of_run("f", 1))
    await engine.retry_service.retry("f")
    await engine.reach("f", state="finished", run=2)

    await engine.configure("value_limit", "2KiB")
    assert (await call(engine, "grows"))["execution_failed"]["kind"] == "value_too_large"

    while await engine.journal.first.send(PurgeExpired(0)) == "more":
        pass
    prefixes = KEYS.execution, KEYS.history, KEYS.responses, KEYS.logs, KEYS.earlier_runs
    assert [key for key in await engine.redis.keys() if key.startswith(prefixes)] == []
    assert await engine.redis.hgetall(KEYS.usage) == {}


async def test_an_endless_workflow_starves_nothing_and_can_be_paused_and_cancelled(engine):
    await serve(engine, APP)
    await start(engine, "spins")
    await passes_run(engine, "spins", 5)
    assert len((await call(engine, "rounds", 2))["ok"]) == 2
    await engine.execution_service.pause("spins", True)
    paused = await engine.reach("spins", state="paused")
    await call(engine, "rounds", 2)
    assert await engine.status("spins") == paused
    await engine.execution_service.pause("spins", False)
    await passes_run(engine, "spins", paused["run"])
    await engine.cancel("spins")
    await engine.reach("spins", outcome_kind="cancelled")

    await start(engine, "cleans_up")
    await passes_run(engine, "cleans_up", 2)
    await engine.cancel("cleans_up")
    assert await engine.outcome("cleans_up") == {"ok": "cleaned up"}

    await start(engine, "ignores_cancel")
    await engine.reach("ignores_cancel", state="waiting")
    await engine.cancel("ignores_cancel")
    assert "run" not in await engine.reach("ignores_cancel", outcome_kind="cancelled")


async def test_the_next_run_takes_the_newest_code(engine):
    code = """
    @app.workflow
    async def flow(round: int = 1) -> str:
        await asyncio.sleep(3600)
        stele.continue_as_new(round + 1)
    """
    new_code = """
    @app.workflow
    async def flow(round: int = 1, added: str = "new") -> str:
        return f"{added} in round {round}"
    """
    old = await serve(engine, code)
    await start(engine, "flow")
    await engine.reach("flow", state="waiting")
    await old.stop()
    await serve(engine, new_code)
    await engine.skip_time()
    assert await engine.outcome("flow") == {"ok": "new in round 2"}
