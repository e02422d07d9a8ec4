"""Runs a module's top level for an image, answering only what is the same in every run."""

import asyncio

import msgspec

from sandbox.guest import HostCall, Step, error_reply, ok_reply
from sandbox.js.guest import JsGuest
from sandbox.js.program import Program
from sandbox.js.web_services import PURE_SERVICES, SERVICES


async def evaluate(guest: JsGuest, program: Program) -> Step:
    """Returns how the loading ended, or the first request that only a run can answer."""
    step = await guest.prepare(program.entry, load=True, for_image=True)
    while isinstance(step, HostCall) and (reply := repeatable_reply(step, program)):
        await asyncio.sleep(0)  # a module may make such requests without end
        if guest.deadline.left() < 0:
            return guest.deadline.exceeded()
        step = await guest.reply(reply)
    return step


def repeatable_reply(request: HostCall, program: Program) -> bytes | None:
    if request.op == "image_env":
        return ok_reply(program.env)
    if request.op not in PURE_SERVICES:
        return None
    try:
        return ok_reply(SERVICES[request.op](request.body))
    except (msgspec.DecodeError, RecursionError) as cause:
        return error_reply(f"The arguments of this call cannot be used: {cause}", "TypeError")
