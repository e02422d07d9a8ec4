"""The one loop that runs a guest: pass each request to its host, and each reply back."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

import msgspec

from sandbox.guest import Asked, Ending, Guest, error

Host = Callable[[Asked], Awaitable[bytes]]

BREATH_SECONDS = 0.002


async def drive(guest: Guest, params: bytes, host: Host) -> Ending:
    step = await guest.start(params)
    breathe_at = monotonic() + BREATH_SECONDS
    while isinstance(step, Asked):
        try:
            reply = await host(step)
        except (msgspec.DecodeError, RecursionError) as cause:
            reply = error(f"The arguments of this call cannot be used: {cause}", "TypeError")
        if (now := monotonic()) > guest.allowance.ends:
            return guest.allowance.exceeded()
        if (
            now > breathe_at
        ):  # a guest whose every request is answered at once must not hog the loop
            await asyncio.sleep(0)
            guest.allowance.ends += monotonic() - now
            breathe_at = monotonic() + BREATH_SECONDS
        step = await guest.reply(reply)
    return step
