"""The one loop that runs a guest: pass each request to its host, and each reply back."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

import msgspec

from sandbox.engine.memory_budget import SMALL, Claim, current_claim
from sandbox.guest import Guest, GuestResult, HostCall, Step, error_reply

Host = Callable[[HostCall], Awaitable[bytes]]

YIELD_SECONDS = 0.002


async def drive(guest: Guest, params: bytes, host: Host) -> GuestResult:
    """Run a guest to its end, with its memory counted in the current claim."""
    if (claim := current_claim.get()) is None:
        return await drive_started(guest, await guest.start(params), host, None)
    claim.guests.append(guest)
    try:
        return await drive_started(guest, await guest.start(params), host, claim)
    finally:
        claim.guests.remove(guest)


async def drive_started(guest: Guest, step: Step, host: Host, claim: Claim | None) -> GuestResult:
    """Runs a guest that has started, and is among the claim's guests, to its end."""
    deadline = guest.deadline
    if claim:
        claim.has_started = True
        claim.observe()
    while isinstance(step, HostCall):
        try:
            reply = await host(step)
        except (msgspec.DecodeError, RecursionError) as cause:
            reply = error_reply(f"The arguments of this call cannot be used: {cause}", "TypeError")
        if (now := monotonic()) > deadline.ends:
            return deadline.exceeded()
        # A guest whose every request is answered at once must not hog the loop.
        if now - deadline.last_yield > YIELD_SECONDS:
            await asyncio.sleep(0)
            deadline.last_yield = monotonic()
            deadline.ends += deadline.last_yield - now
        if claim and claim.name in claim.budget.expected and claim.needs_grant():
            await claim.grow()
        step = await guest.reply(reply)
        if claim and guest.size > SMALL:
            claim.observe()
    return step
