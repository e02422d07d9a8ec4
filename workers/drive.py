"""The one loop that runs a guest: pass each request to its host, and each reply back."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

import msgspec

from sandbox.budget import current_claim
from sandbox.guest import Asked, Ending, Guest, error

Host = Callable[[Asked], Awaitable[bytes]]

BREATH_SECONDS = 0.002


async def drive(guest: Guest, params: bytes, host: Host) -> Ending:
    allowance, claim = guest.allowance, current_claim.get()
    if claim:
        claim.guests.append(guest)
    try:
        step = await guest.start(params)
        if claim:
            claim.observe()
        while isinstance(step, Asked):
            try:
                reply = await host(step)
            except (msgspec.DecodeError, RecursionError) as cause:
                reply = error(f"The arguments of this call cannot be used: {cause}", "TypeError")
            if (now := monotonic()) > allowance.ends:
                return allowance.exceeded()
            # A guest whose every request is answered at once must not hog the loop.
            if now - allowance.rested > BREATH_SECONDS:
                await asyncio.sleep(0)
                allowance.rested = monotonic()
                allowance.ends += allowance.rested - now
            if claim and claim.needs_grant():
                await claim.grow()
            step = await guest.reply(reply)
            if claim:
                claim.observe()
        return step
    finally:
        if claim:
            claim.guests.remove(guest)
