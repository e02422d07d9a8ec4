"""A workflow that misbehaves in every way that its processes must survive."""

import asyncio
import logging

from jobs import kept, misbehave

import stele

app = stele.App("flows")
logger = logging.getLogger(__name__)


@app.workflow
async def flow(how: str | None = None):
    print("printed")
    logger.info("logged")
    await asyncio.sleep(1)
    if how == "raise":
        raise ValueError("no plan")
    if how == "large":
        return "x" * 100_000
    if how == "hog":
        while True:
            kept.append(b"x" * (1 << 20))
            sum(range(20_000))
    misbehave(how)
    return list({"apple", "pear", "plum", "fig", "lime", "date"})
