"""The benchmark's functions as a Python app."""

import asyncio
import time

import stele

app = stele.App("bench")


@app.activity
def add(a: int, b: int) -> int:
    return a + b


@app.workflow
async def chain(total: int) -> int:
    for step in range(1, 11):
        total = await add(total, step)
    return total


@app.workflow
async def fanout(first: int, n: int) -> int:
    return sum(await asyncio.gather(*(add(i, i + 1) for i in range(first, first + n))))


@app.activity
async def wait(seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


@app.workflow
async def nap(until: int) -> bool:
    """Sleep until a time in seconds since the epoch, and say whether that time has come."""
    await asyncio.sleep(until - time.time())
    return time.time() >= until
