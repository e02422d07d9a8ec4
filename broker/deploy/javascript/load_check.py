"""Loads an app's modules in the sandbox, to find those that throw before they are deployed."""

import time

from broker.catalog.definitions import Deployment
from broker.catalog.programs import load_javascript
from broker.catalog.registry import Registry
from sandbox.guest import Faulted, HostCall, ok_reply
from sandbox.js.guest import JsGuest
from sandbox.js.program import Program
from sandbox.js.web_services import SERVICES
from sandbox.loader import Sandbox

SECONDS = 1.0


async def load_failures(deployment: Deployment, registry: Registry, sandbox: Sandbox) -> list[str]:
    """Returns a problem for each JavaScript module of a deployment that throws on loading."""
    modules = {
        (function.kind, function.code.entry): function
        for function in deployment.functions.values()
        if function.code and not function.code.component
    }
    problems = []
    for (_, path), function in modules.items():
        if failure := await _load(await load_javascript(registry, function), sandbox):
            cause = (failure.load_error or failure.reason).rstrip(".")
            frame = failure.stack.strip().partition("\n")[0]
            problems.append(
                f"{path} throws as it loads, so every call of {function.name} would fail: "
                f"{cause}{f', {frame}' if frame else ''}. Correct the code."
            )
    return problems


async def _load(program: Program, sandbox: Sandbox) -> Faulted | None:
    """Loads a module, and returns its failure if it throws.

    A module that is slow to load, or that asks for what only a run has (its variables, the
    network, other functions), counts as loading correctly.
    """
    guest = await sandbox.once(program, SECONDS)
    assert isinstance(guest, JsGuest)
    try:
        step = await guest.prepare(program.entry, load=True)
        while isinstance(step, HostCall) and guest.deadline.left() > 0:
            if (reply := _reply(step)) is None:
                break
            step = await guest.reply(reply)
    finally:
        guest.close()
    return step if isinstance(step, Faulted) else None


def _reply(asked: HostCall) -> bytes | None:
    if asked.op == "log":
        return ok_reply()
    if asked.op in ("now", "clock"):
        return ok_reply(time.time_ns() // 1_000_000)
    if asked.op in SERVICES:
        return ok_reply(SERVICES[asked.op](asked.body))
    return None
