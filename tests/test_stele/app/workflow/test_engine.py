"""Generated workflows on the real engine, whose worker crashes under them."""

import functools
import os
import random
from pathlib import Path

from tests.support.engine import until
from tests.support.python_apps import serve
from tests.test_stele.app.workflow import programs

APP = """
import datetime, random, time, uuid
from programs import Program

class Declined(Exception): ...

@app.activity(raises=[Declined])
async def work(name: str, seconds: float, fails: bool) -> None:
    await asyncio.sleep(seconds)
    if fails:
        raise Declined(name)

@app.activity
async def echo(values: list) -> list:
    return values

@app.workflow
async def generated(tree: list) -> bool:
    trace = list(await Program(work, unit=0.01).main(tree))
    print("traced")
    seen = [*trace, time.time(), str(datetime.datetime.now()), str(uuid.uuid4())]
    seen += [random.random(), *{"a", "b", "c", "d"}]
    echoed = await echo(seen)
    print("echoed")
    try:
        await asyncio.sleep(86_400)
    except asyncio.CancelledError:
        return echoed == seen
"""
FILES = {"programs.py": Path(programs.__file__).read_text()}


async def test_generated_workflows_replay_after_evictions_and_crashes(engine):
    worker = await serve(engine, APP, files=FILES, concurrency=64)
    ids = [f"run-{seed}" for seed in range(int(os.environ.get("STELE_TEST_PROGRAMS", "40")))]
    for seed, id in enumerate(ids):
        tree = programs.generate(random.Random(seed))
        await engine.client.submit("shop.generated", [tree], id=id)
    rng = random.Random(0)
    unfinished = set(ids)

    async def evict_until(left):
        for id in sorted(unfinished):
            if "echoed" in await engine.logs(id) or await engine.read.outcome(id):
                unfinished.remove(id)
            elif rng.random() < 0.3 and (run := worker.worker.runs.get(id)):
                run.hand_back()
        return len(unfinished) <= left

    for left, zone in (len(ids) * 3 // 4, "JST-9"), (0, "EST5"):
        await until(functools.partial(evict_until, left))
        await worker.crash()
        await engine.lapse_leases()
        worker = await serve(engine, APP, files=FILES, concurrency=64, variables={"TZ": zone})

    for id in ids:
        await engine.cancel(id)
    for id in ids:
        assert await engine.outcome(id) == {"ok": True}, id
        assert (await engine.logs(id)).count("traced") == 1, id
