"""Who is granted memory, with the process's size set by hand."""

import asyncio
from types import SimpleNamespace

import pytest

from sandbox.engine import resources
from sandbox.engine.memory_budget import Claim, MemoryBudget, OverBudget
from sandbox.guest import MIB, Deadline


@pytest.fixture
def process(monkeypatch):
    process = SimpleNamespace(size=50 * MIB)
    monkeypatch.setattr(resources, "memory_in_use", lambda: process.size)
    return process


@pytest.fixture
async def budget(process):
    yield (budget := MemoryBudget(512 * MIB))
    budget.close()


def started(budget, name):
    (claim := Claim(budget, name)).start()
    return claim


async def test_one_function_cannot_take_the_room_of_the_others(budget):
    budget.expected |= {"hog": 100 * MIB, "other": 100 * MIB}
    first, second = started(budget, "hog"), started(budget, "hog")
    with pytest.raises(OverBudget, match="about 100 MiB"):
        started(budget, "hog")
    assert started(budget, "other").granted == 100 * MIB
    assert started(budget, "small").granted == 0
    assert budget.refused == {"hog"}

    eased = asyncio.Event()
    budget.on_freed = eased.set
    budget.release(first)
    budget.release(second)
    await eased.wait()
    assert budget.refused == set()


async def test_a_history_waits_for_room_and_the_wait_is_given_back(budget, process):
    first, second = started(budget, "flow"), started(budget, "flow")
    await first.hold(150 * MIB)
    process.size += 150 * MIB
    second.guests.append(guest := SimpleNamespace(size=0, deadline=Deadline(30)))
    deadline = guest.deadline.ends

    reading = asyncio.create_task(second.hold(3 * MIB))
    while guest.deadline.ends == deadline:
        await asyncio.sleep(0.005)
    assert not reading.done()
    budget.release(first)
    process.size -= 150 * MIB
    await reading


async def test_the_estimate_of_a_function_falls_once_its_runs_are_small_again(budget):
    budget.expected["mended"] = 200 * MIB
    for _ in range(20):
        with started(budget, "mended") as claim:
            claim.observe(MIB)
    assert budget.expected == {}
