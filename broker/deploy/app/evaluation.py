"""Evaluates an app's module in the sandbox, to learn what it declares."""

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from broker.deploy.javascript.sources import LinkError
from sandbox.guest import Faulted, HostCall, Returned, Step, Threw, error_reply, ok_reply
from sandbox.js.program import Program
from sandbox.js.source_maps import translate_stack
from sandbox.js.web_services import SERVICES
from sandbox.loader import Sandbox

SECONDS = 60
MEMORY = 256 << 20
STAND_IN = "stele-unavailable:"  # see importWithStandIns in sandbox/js/scripts/app/functions.js

_FRAME = re.compile(r"at (?:.*\()?(.+?):(\d+):\d+\)?$", re.MULTILINE)
_REPLIES = {
    "log": ok_reply(),
    "timer": ok_reply(),
    "abandon": ok_reply(),
    "env": ok_reply({}),
    "now": ok_reply(0),
    "clock": ok_reply(0),
    "replaying_format_2": ok_reply(False),
}
_REFUSAL = error_reply(
    "A deploy loads the module too, so its top level cannot make requests or wait. "
    "Move this into an activity"
)


class Described(Struct):
    """One call of `activity`, `workflow` or `webhook`, as scripts/app/describe.js reports it."""

    kind: Literal["activity", "workflow", "webhook"]
    exports: list[str]  # the names under which the app's module exports it
    stack: str
    options: dict[str, Any]  # with durations in milliseconds, and schemas as JSON Schemas
    problems: list[tuple[str, str]]  # an option, and what is wrong with it
    needs_input: bool  # it has a schedule, and its schema refuses to go without an input


class Evaluated(NamedTuple):
    """What a module declares, and whether it loads only if its variables seem to be set."""

    functions: list[Described]
    needs_variables: bool


async def evaluate(sandbox: Sandbox, program: Program, file: Path) -> Evaluated:
    """Loads a module with no variables or, if it then throws, with a stand-in for every one."""
    try:
        return Evaluated(await describe(sandbox, program, file, []), False)
    except ModuleThrew as error:
        try:
            return Evaluated(await describe(sandbox, program, file, True), True)
        except LinkError:
            raise error from None


class ModuleThrew(LinkError):
    """An app's module threw as it loaded."""


async def describe(
    sandbox: Sandbox, program: Program, file: Path, stand_ins: list[str] | Literal[True]
) -> list[Described]:
    program = replace(program, memory_limit=MEMORY)
    program.wrap_app_entry("describe", stand_ins)
    ending = await _run(sandbox, program)
    if isinstance(ending, Returned):
        try:
            functions = msgspec.json.decode(ending.value, type=list[Described])
        except (msgspec.DecodeError, RecursionError) as error:
            raise LinkError(f"{file}: Its options cannot be read: {error}.") from None
        for described in functions:
            described.stack = translate_stack(described.stack, program.source_maps)
        return functions
    if isinstance(ending, Threw):
        cause = str(msgspec.json.decode(ending.value)).rstrip(".")
        raise ModuleThrew(f"{place_of(ending.stack, file)}: It throws as it loads: {cause}.")
    if isinstance(ending, HostCall) or (not isinstance(ending, Faulted) and ending.timed_out):
        raise LinkError(f"{file}: It did not load in {SECONDS} s. Move the work into a function.")
    raise LinkError(f"{place_of(ending.stack, file)}: {ending.reason}")


def place_of(stack: str, file: Path) -> str:
    """Returns `file:line` for a stack's first frame in the app's own files, or else the file."""
    for path, line in _FRAME.findall(stack):
        if "node_modules" not in path and (file.parent / path).is_file():
            return f"{file.parent / path}:{line}"
    return str(file)


async def _run(sandbox: Sandbox, program: Program) -> Step:
    guest = await sandbox.once(program, SECONDS)
    try:
        step = await guest.start(b"[]")
        while isinstance(step, HostCall) and guest.deadline.left() > 0:
            step = await guest.reply(_reply(step))
    finally:
        guest.close()
    return step


def _reply(host_call: HostCall) -> bytes:
    """Answers alike on every deploy, so that the same files give the same version."""
    try:
        if host_call.op == "entropy":
            return ok_reply(bytes(len(SERVICES["entropy"](host_call.body))))
        if host_call.op in SERVICES:
            return ok_reply(SERVICES[host_call.op](host_call.body))
    except msgspec.DecodeError as error:
        return error_reply(f"The arguments of this call cannot be used: {error}", "TypeError")
    return _REPLIES.get(host_call.op, _REFUSAL)
