"""Loads modules in the sandbox, to find those that throw, or that each run must load again."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from broker.catalog.definitions import Function
from broker.catalog.programs import load_javascript, varying_variables
from broker.catalog.registry import Registry
from sandbox.guest import Faulted, HostCall, ok_reply
from sandbox.js.guest import JsGuest
from sandbox.js.program import ImageEnv, Program
from sandbox.js.top_level import repeatable_reply
from sandbox.js.web_services import SERVICES
from sandbox.loader import Sandbox

SECONDS = 2.0
STAND_IN = "http://stand-in.invalid"  # for a worker's variable, which a module may parse as a URL

# Code that mentions none of these is not worth loading only for a warning.
_MAY_VARY = re.compile(
    r"Date|[rR]andom|crypto|Intl|toLocale|performance|process|setTimeout|setInterval|fetch"
)
_CAUSES = {
    "now": "reads the clock",
    "clock": "reads the clock",
    "entropy": "draws random numbers",
    "random": "draws random numbers",
    "subtle": "uses crypto.subtle",
    "intl": "uses Intl",
    "timer": "sets a timer",
    "fetch": "makes a request",
}


class Findings(NamedTuple):
    """The modules that throw as they load, and those that every run must load again."""

    failures: list[str]
    warnings: list[str]


async def check_loading(
    functions: Iterable[Function], registry: Registry, sandbox: Sandbox, *, only_warnings: bool
) -> Findings:
    modules = {
        (_loaded_as(function), function.code.entry): function
        for function in functions
        if function.code and not function.code.component
    }
    findings = Findings([], [])
    for (_, path), function in modules.items():
        program = await load_javascript(registry, function)
        if only_warnings and not any(map(_MAY_VARY.search, program.files.values())):
            continue
        program.env = _stand_in_env(function)
        failure, request = await _load(program, sandbox)
        if failure:
            cause = (failure.load_error or failure.reason).rstrip(".")
            frame = failure.stack.strip().partition("\n")[0]
            findings.failures.append(
                f"{path} throws as it loads, so every call of {function.name} would fail: "
                f"{cause}{f', {frame}' if frame else ''}. Correct the code."
            )
        elif request:
            findings.warnings.append(
                f"{path} or one of its imports {_describe(request)} as it loads, so each run of "
                f"{function.name} evaluates it again. To run faster, do that inside the function."
            )
    return findings


def _loaded_as(function: Function) -> str:
    """An app's activities and webhooks load one module in the same way."""
    return "activity" if function.declared and function.kind == "webhook" else function.kind


def _stand_in_env(function: Function) -> ImageEnv:
    literal = {name: text for name, text in function.env.items() if "$" not in text}
    stand_ins = dict.fromkeys([*function.env, *function.secrets], STAND_IN)
    return ImageEnv(stand_ins | literal, varying_variables(function))


def _describe(request: HostCall) -> str:
    if request.op != "env":
        return _CAUSES.get(request.op, "uses what only a run has")
    name = msgspec.json.decode(request.body)
    return f"reads process.env.{name}" if name else "lists all of process.env"


async def _load(program: Program, sandbox: Sandbox) -> tuple[Faulted | None, HostCall | None]:
    """Loads a module. Returns its failure, and its first request that only a run can answer.

    A module that is slow to load, or that needs what only a run has (its variables, the
    network, other functions), counts as loading correctly.
    """
    guest = await sandbox.once(program, SECONDS)
    assert isinstance(guest, JsGuest)
    first_varying = None
    has_stand_ins = False
    try:
        step = await guest.prepare(program.entry, load=True, for_image=True)
        while isinstance(step, HostCall) and guest.deadline.left() > 0:
            has_stand_ins |= step.op == "image_env"
            if (reply := await repeatable_reply(step, program)) is None:
                first_varying = first_varying or step
                if (reply := _reply(step)) is None:
                    break
            step = await guest.reply(reply)
    finally:
        guest.close()
    failure = step if isinstance(step, Faulted) and not has_stand_ins else None
    return failure, first_varying


def _reply(asked: HostCall) -> bytes | None:
    if asked.op == "log":
        return ok_reply()
    if asked.op in ("now", "clock"):
        return ok_reply(time.time_ns() // 1_000_000)
    if asked.op in SERVICES:
        return ok_reply(SERVICES[asked.op](asked.body))
    return None
