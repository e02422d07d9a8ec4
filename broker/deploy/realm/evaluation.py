"""Reads a realm: evaluates realm.ts and its entry in the sandbox, and checks what they say."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from broker.catalog.definitions import Code, CronSchedule, Function
from broker.deploy.javascript.bundler import REALM as REALM
from broker.deploy.javascript.linker import Linker, add_sources
from broker.deploy.javascript.sources import LinkError, Sources
from broker.deploy.manifest.tables import DeployError, Table
from broker.deploy.realm import declarations
from sandbox.guest import (
    Faulted,
    HostCall,
    Returned,
    Threw,
    describe_out_of_memory,
    error_reply,
    ok_reply,
)
from sandbox.js.program import Program
from sandbox.loader import Sandbox
from stele_core.text import quote, size, suggest

SECONDS = 10
MEMORY = 64 << 20
MAX_DEFINITION_SIZE = 16 << 20

_COMMENT_OR_STRING = re.compile(r"""//.*|/\*[\s\S]*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
_MEMBER = r"""\s*(?:\??\.\s*([\w$]+)|\[["']([\w$-]+)["']\])"""
_GATEWAY = r"(?<![\w$])([\w$]+)\s*\.\s*gateway"
_REFERENCE = re.compile(f"{_COMMENT_OR_STRING.pattern}|{_GATEWAY}{_MEMBER}{_MEMBER}")


class Realm(NamedTuple):
    """A checked realm: its definition, its handlers and their code."""

    about: dict[str, Any]  # its definition, without the handlers
    declared: list[declarations.DeclaredHandler]
    functions: dict[str, Function]  # those that have code
    schedules: list[CronSchedule]
    files: Sources
    paths: list[str]  # the entry and all that it imports
    sources: dict[str, bytes]
    warnings: list[str]


async def read_realm(path: Path, sandbox: Sandbox) -> Realm:
    await sandbox.warm()
    files = Sources(path.parent, is_realm=True)
    try:
        linker = await _link(sandbox, files, path.name, str(path))
        linker.program.wrap_entry("plain")
        evaluated = await _evaluate(sandbox, linker.program, path, repeatable=True)
    except LinkError as error:
        raise DeployError([str(error)]) from None
    definition = evaluated["definition"]
    if not isinstance(definition, dict):
        raise DeployError([f"{path} must default-export an object, as defineRealm({{ … }}) does."])
    problems = [
        f"{path}: {problem}, and must be plain JSON data." for problem in evaluated["problems"]
    ]

    top = Table(definition, str(path), problems)
    entry, declared = declarations.read(top)
    about = {key: value for key, value in definition.items() if key != "handlers"}
    realm = Realm(about, declared, {}, [], files, [], {}, [])
    if declared and entry:
        try:
            await _read_entry(realm, sandbox, entry, top)
        except LinkError as error:
            problems.append(str(error))
    if problems:
        raise DeployError(problems)
    return realm


async def _read_entry(realm: Realm, sandbox: Sandbox, entry: str, top: Table) -> None:
    linker = await _link(sandbox, realm.files, entry, f"{top.place}: entry")
    program = linker.program
    realm.paths.extend(linker.paths)
    digests = add_sources(program, realm.sources)
    top.problems += _undeclared_references(realm)

    file = realm.files.folder / entry
    program.wrap_entry(
        "survey", [(handler.verb, handler.handler.class_name) for handler in realm.declared]
    )
    survey = await _evaluate(sandbox, program, file, repeatable=False)
    declarations.add_schedules(realm.declared, survey["schedules"], file, top.problems)
    for declared, count in zip(realm.declared, survey["counts"], strict=True):
        if count > 1:
            top.problems.append(f"{file} supplies {declared.verb} {count} times. Keep one of them.")
        elif count == 0:
            wanted = declared.handler.class_name or declared.verb
            realm.warnings.append(
                f"{declared.name} has no code, so it is unavailable. Export {wanted} from {file}."
            )
        else:
            realm.functions[declared.name] = declared.function(Code(entry=entry, files=digests))
            realm.schedules.extend(filter(None, [declared.schedule]))


def _undeclared_references(realm: Realm) -> list[str]:
    names = {declared.name for declared in realm.declared}
    namespaces = {declared.namespace for declared in realm.declared}
    problems = []
    for path in realm.paths:
        text = realm.files.written[path]
        for match in _REFERENCE.finditer(text):
            name = ".".join(filter(None, match.groups()[1:]))
            # Data may have a member called gateway too.
            is_ours = match[1] in ("ctx", "context", "this") or name.split(".")[0] in namespaces
            if is_ours and name not in names:
                line = text.count("\n", 0, match.start()) + 1
                problems.append(
                    f"{realm.files.folder / path}:{line}: The realm declares no handler "
                    f"{quote(name)}.{suggest(name, names) or ' Declare it in realm.ts.'}"
                )
    return problems


async def _link(sandbox: Sandbox, files: Sources, path: str, place: str) -> Linker:
    linker = Linker("handler", path, place, files, {})
    await linker.link(sandbox)
    linker.program.memory_limit = MEMORY
    return linker


async def _evaluate(sandbox: Sandbox, program: Program, file: Path, *, repeatable: bool) -> Any:
    """Runs a program in the sandbox, and returns its result.

    With `repeatable`, reading the clock or randomness throws. Otherwise both are fixed.
    """
    refusal = error_reply("A build must be repeatable, so it cannot use the clock or randomness")
    fixed = {"now": ok_reply(0), "entropy": ok_reply(bytes(16))}
    guest = await sandbox.once(program, SECONDS)
    try:
        step = await guest.start(b"[]")
        while isinstance(step, HostCall) and guest.deadline.left() > 0:
            reply = refusal if repeatable else fixed.get(step.op, refusal)
            step = await guest.reply(ok_reply() if step.op == "log" else reply)
    finally:
        guest.close()
    if isinstance(step, Returned) and len(step.value) <= MAX_DEFINITION_SIZE:
        return msgspec.json.decode(step.value)
    if isinstance(step, Returned):
        limit = size(MAX_DEFINITION_SIZE)
        raise LinkError(f"{file} makes a definition of over {limit}, the limit. Make it smaller.")
    if isinstance(step, Faulted | Threw):
        cause = step.reason if isinstance(step, Faulted) else bytes(step.value).decode()
    elif isinstance(step, HostCall) or step.timed_out:
        cause = f"It did not finish loading in {SECONDS} s"
    elif step.memory_limit is not None:
        cause = describe_out_of_memory(step.memory_limit, setting=None)
    else:
        cause = step.reason
    raise LinkError(f"{file}: {cause.rstrip('.')}. Correct the code.")
