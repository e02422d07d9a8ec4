"""Limits on real time, which stand still while a debugger has stopped the test."""

import asyncio

from stele.testing.bridge import Bridge

SAMPLE_SECONDS = 0.1


async def sleep_unless_debugging(bridge: Bridge, seconds: float) -> None:
    """Sleep until the test has run for this long, not counting its time at breakpoints."""
    while seconds > 0:
        await asyncio.sleep(min(seconds, SAMPLE_SECONDS))
        if not bridge.is_debugging():
            seconds -= SAMPLE_SECONDS
