"""The workflows that the benchmark sends messages to, reads streams from, and continues as new."""

import time
from dataclasses import dataclass

import stele

app = stele.App("actors")


@dataclass
class Item:
    """A message, numbered from 1 for each actor."""

    number: int


@app.activity
async def read_clock() -> float:
    return time.time()


@app.activity
async def emit_clock() -> None:
    stele.emit(time.time())


@app.workflow(messages=[Item])
async def responder(count: int) -> list[float]:
    """Return the time at which the activity that follows each message began."""
    times = []
    for _ in range(count):
        await stele.receive(Item)
        times.append(await read_clock())
    return times


@app.workflow(messages=[Item])
async def emitter(count: int) -> None:
    for _ in range(count):
        await stele.receive(Item)
        await emit_clock()


@app.workflow(messages=[Item])
async def collector(count: int) -> list[int]:
    return [(await stele.receive(Item)).number for _ in range(count)]


@app.workflow(retention=1)
async def countdown(left: int) -> None:
    stele.set_state(left)
    if left:
        stele.continue_as_new(left - 1)
