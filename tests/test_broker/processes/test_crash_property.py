"""A generated diagram reaches the same end by the same tasks, wherever its worker crashes."""

import asyncio
import itertools
import json
import random
from collections import Counter

import pytest

from broker.executions.external_tasks import ExternalTasks
from broker.processes.labels import element_of
from stele_core import ids
from tests.support.bpmn import (
    boundary,
    catch,
    element,
    end,
    gateway,
    loop,
    on,
    path,
    process,
    subprocess,
    tasks,
    timer,
)
from tests.support.engine import PATIENCE

DIAGRAMS = 6
MAX_CRASHES = 4  # one more, and the engine would fail a run as their cause


class Generator:
    """Makes blocks with one way in and one way out, and counts the tasks that they must run."""

    def __init__(self, chance):
        self.chance = chance
        self.numbers = itertools.count()

    def block(self, depth):
        """Returns its XML, its first and last nodes, and the tasks that it runs."""
        kinds = "task many timer" if depth == 0 else "serial parallel inclusive exclusive sub error"
        kind = self.chance.choice(kinds.split())
        id = f"n{next(self.numbers)}"
        if kind == "task":
            return tasks(id), id, id, [id]
        if kind == "many":
            count = self.chance.randrange(4)
            order = f'isSequential="{self.chance.choice(["true", "false"])}"'
            repeat = loop(f"<loopCardinality>{count}</loopCardinality>", order)
            return tasks(id, repeat), id, id, [id] * count
        if kind == "timer":
            return catch(id, timer("PT0S")), id, id, []
        if kind in ("sub", "error"):
            return self.scope(id, depth, throws=kind == "error")
        blocks = [self.block(depth - 1) for _ in range(2)]
        xml = "".join(block[0] for block in blocks)
        if kind == "serial":
            (_, first, middle, before), (_, following, last, after) = blocks
            return xml + path(f"{middle} {following}"), first, last, before + after
        xml += gateway(kind, id) + gateway(kind, f"{id}j")
        truths = self.chance.choice([(True, True), (True, False), (False, True)])
        for (_, first, last, _), truth in zip(blocks, truths, strict=True):
            condition = None if kind == "parallel" else str(truth).lower()
            xml += path(f"{id} {first}", condition) + path(f"{last} {id}j")
        taken = blocks if kind == "parallel" else list(itertools.compress(blocks, truths))
        taken = taken[:1] if kind == "exclusive" else taken
        return xml, id, f"{id}j", [task for block in taken for task in block[3]]

    def scope(self, id, depth, throws):
        inner, first, last, ran = self.block(depth - 1)
        id += "s"
        ending = end(f"{id}e", on("error", "E1") if throws else "")
        xml = subprocess(id, inner, ending, path(f"{id}0 {first}"), path(f"{last} {id}e"))
        xml += boundary(f"{id}b", id, on("error")) + tasks(f"{id}h") + element("task", f"{id}m")
        xml += path(f"{id} {id}m") + path(f"{id}b {id}h {id}m")
        return xml, id, f"{id}m", [*ran, f"{id}h"] if throws else ran


@pytest.mark.parametrize("seed", range(3))
async def test_crashes_change_neither_the_tasks_nor_the_end(engine, seed):
    chance = random.Random(seed)
    files, expected = {}, {}
    for id in (f"p{number}" for number in range(DIAGRAMS)):
        xml, first, _, expected[id] = Generator(chance).block(4)
        files[f"{id}.bpmn"] = process(id, xml, path(f"start {first}"))
    worker = await engine.start(files=files)
    for id in expected:
        await engine.client.submit(f"process:{id}", {}, id=id)

    external = ExternalTasks(engine.journal, engine.registry)
    done = {id: [] for id in expected}
    crashes = 0
    async with asyncio.timeout(PATIENCE):
        while not all([await engine.read.outcome(id) for id in expected]):
            locked = await external.fetch("w", {"work": ()}, chance.randint(1, 4), 60_000)
            for task in chance.sample(locked, len(locked)):
                run, member = ids.parent_of(task.id)
                done[run].append(element_of(member))
                await external.complete(task, json.dumps({element_of(member): True}).encode())
            if locked and crashes < MAX_CRASHES and (chance.random() < 0.4 or not crashes):
                await asyncio.sleep(chance.random() / 200)
                await worker.crash()
                await engine.lapse_leases()
                worker = await engine.worker()
                crashes += 1

    assert crashes > 0
    for id, ran in expected.items():
        assert await engine.outcome(id) == {"ok": dict.fromkeys(ran, True)}
        assert Counter(done[id]) == Counter(ran)
