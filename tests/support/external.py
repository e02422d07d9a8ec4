"""Running an external worker, and giving it tasks."""

import asyncio
import contextlib

from tests.support.engine import PATIENCE


@contextlib.asynccontextmanager
async def working(worker):
    serving = asyncio.create_task(worker.serve())
    try:
        yield serving
    finally:
        worker.stop()
        await asyncio.wait_for(serving, PATIENCE)


async def run_task(engine, topic, id=None, **variables):
    return await (await engine.client.submit(f"topic:{topic}", variables, id=id)).outcome(PATIENCE)
