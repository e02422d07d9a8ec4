"""Reads stele.app.ts: links it, evaluates it, and checks the functions that it declares."""

import asyncio
import re
import unicodedata
from pathlib import Path

import msgspec
from msgspec import Struct

from broker.catalog.definitions import Code, CronSchedule
from broker.deploy.app import evaluation
from broker.deploy.app.evaluation import STAND_IN, Described, ModuleThrew
from broker.deploy.app.options import read_function
from broker.deploy.javascript.linker import Linker, add_sources
from broker.deploy.javascript.sources import LinkError, Sources
from broker.deploy.manifest.reader import Entry
from broker.deploy.manifest.tables import DeployError, Table
from sandbox.js.program import Program, Runtime
from sandbox.loader import Sandbox
from stele_core.apps.description import APP_NAME, APP_NAME_RULE, FUNCTION_NAME, FUNCTION_NAME_RULE
from stele_core.text import quote

APP_FILES = "stele.app.ts", "stele.app.js"


class CodeApp(Struct):
    """The checked contents of a stele.app.ts."""

    entries: list[Entry] = []  # whose functions have their code
    schedules: list[tuple[CronSchedule, str]] = []  # each with its place
    sources: dict[str, bytes] = {}  # by digest


def default_name(folder: Path) -> str:
    """Names an app after its folder: `My Café` gives `My-Cafe`. The name may still be invalid."""
    name = folder.resolve().name
    letters = unicodedata.normalize("NFKD", name)
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    joined = re.sub(r"[ .]+", "-", plain)
    return joined if APP_NAME.fullmatch(joined) else name


async def read_app(file: Path, app: str, sandbox: Sandbox) -> CodeApp:
    """Reads an app, or raises `DeployError` with every problem in it."""
    if not APP_NAME.fullmatch(app):
        raise DeployError(
            [
                f"{quote(app)} cannot name an app, as it begins each function's name. Give --name "
                f"{APP_NAME_RULE}."
            ]
        )
    await sandbox.warm()
    try:
        return await _read(file, app, sandbox)
    except LinkError as error:
        raise DeployError([str(error)]) from None


async def _read(file: Path, app: str, sandbox: Sandbox) -> CodeApp:
    files = Sources(file.parent)
    # Each link may wait for esbuild. The workflows' error counts only if the app has any.
    for_activities, for_workflows = await asyncio.gather(
        _link(sandbox, files, file, "activity"),
        _link(sandbox, files, file, "workflow"),
        return_exceptions=True,
    )
    programs = {"activity": _linked(for_activities)}
    evaluated = await evaluation.evaluate(sandbox, programs["activity"], file)
    read = CodeApp()
    problems: list[str] = []
    for described in evaluated.functions:
        _add_function(read, app, described, file, problems)
    if not evaluated.functions:
        problems.append(
            f"{file} declares no functions. Add one, as in "
            "`export const greet = activity(async (name) => …)`."
        )
    if problems:
        raise DeployError(problems)

    functions = [entry.function for entry in read.entries]
    variables = sorted(
        {name for function in functions for name in (*function.env, *function.secrets)}
    )
    stand_ins = variables if evaluated.needs_variables else []
    if evaluated.needs_variables:
        await _check_variables(sandbox, programs["activity"], file, stand_ins)
    for function in functions:
        assert function.declared and function.kind not in ("stub", "external", "handler")
        if function.kind == "workflow" and "workflow" not in programs:
            programs["workflow"] = _linked(for_workflows)
            # A workflow has fewer globals than the others.
            await evaluation.describe(sandbox, programs["workflow"], file, stand_ins)
        elif function.kind not in programs:
            programs[function.kind] = await _link(sandbox, files, file, function.kind)
        program = programs[function.kind]
        function.code = Code(entry=program.entry, files=add_sources(program, read.sources))
        function.declared.app_variables = variables
        function.declared.needs_variables = evaluated.needs_variables
    return read


def _linked(result: Program | BaseException) -> Program:
    if isinstance(result, BaseException):
        raise result
    return result


async def _link(sandbox: Sandbox, files: Sources, file: Path, runtime: Runtime) -> Program:
    linker = Linker(runtime, file.name, str(file), files, {}, is_app=True)
    await linker.link(sandbox)
    return linker.program


async def _check_variables(
    sandbox: Sandbox, program: Program, file: Path, variables: list[str]
) -> None:
    try:
        await evaluation.describe(sandbox, program, file, variables)
    except ModuleThrew as error:
        raise LinkError(
            f"{error} It needs a variable that no function declares. List that under env, "
            "exposedSecrets, or the secrets of allowedHosts."
        ) from None


def _add_function(
    read: CodeApp, app: str, described: Described, file: Path, problems: list[str]
) -> None:
    line = evaluation.place_of(described.stack, file)
    exports = described.exports
    if not exports:
        problems.append(
            f"{line}: This {described.kind} is not exported, so it has no name. "
            f"Export it from {file.name}."
        )
        return
    place = f"{line}: {exports[0]}"
    table = Table(described.options, place, problems)
    name = table.get("name", str)
    if name is None and (len(exports) > 1 or exports == ["default"]):
        table.problem("name", f"It is exported as {' and '.join(exports)}. Give it one name.")
    name = exports[0] if name is None else name
    if not FUNCTION_NAME.fullmatch(name):
        table.problem("name", f"{quote(name)} must be {FUNCTION_NAME_RULE}.")
    full_name = f"{app}.{name}"
    if any(entry.function.name == full_name for entry in read.entries):
        table.problem("name", f"Two functions are named {full_name}. Rename one.")
    for option, value in described.options.items():
        if found := re.search(f"{STAND_IN}(\\w+)", msgspec.json.encode(value).decode()):
            table.problem(option, f"It reads process.env.{found[1]}, which a deploy does not have.")
    function, schedule = read_function(full_name, described, table)
    read.entries.append(Entry(function, place, None, None))
    if schedule:
        read.schedules.append((schedule, place))
