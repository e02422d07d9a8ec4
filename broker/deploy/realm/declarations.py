"""Checks a realm's definition, and reads the handlers that it declares."""

import posixpath
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from broker.catalog.definitions import (
    Code,
    CronSchedule,
    Function,
    Handler,
    function_of_object,
)
from broker.deploy.manifest.tables import Table
from broker.realms import schema_profile
from broker.types.names import parse_label
from stele_core import ids
from stele_core.cron import cron
from stele_core.text import quote, suggest

_VERB = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]{0,79}")
_NAMESPACE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,69}")
_RESERVED_TYPES = ("RealmTypes", "HandlerContext", "Handlers", "WriteProposal")


class DeclaredHandler(Struct):
    """A handler as realm.ts declares it, before its code is found."""

    verb: str
    namespace: str
    handler: Handler
    table: Table
    schedule: CronSchedule | None = None

    @property
    def name(self) -> str:
        return f"{self.namespace}.{self.verb}"

    @property
    def type_name(self) -> str:
        return self.verb[:1].upper() + self.verb[1:]

    def function(self, code: Code) -> Function:
        function = function_of_object(self.name, "handler", "input")
        function.code = code
        function.max_retries = 0
        function.pinned = True
        function.handler = self.handler
        return function


def read(top: Table) -> tuple[str | None, list[DeclaredHandler]]:
    """Checks a definition. Returns the entry module's path, if it is valid, and the handlers."""
    top.parsed("name", _required_text(top, "name", "depot"), parse_label)
    _required_text(top, "version", "1.0.0")
    for key in "description", "url", "generatedAt":
        top.get(key, str)
    top.ignore("author")
    top.strings("tags")
    top.choice("execution", ["captured", "conventional"], None)  # both need approval here
    if top.raw("runtime") not in ("typescript", None):
        top.problem(
            "runtime", 'Stele runs only "typescript" realms. Call other code with ctx.call.'
        )
    _check_types(top)
    written = top.get("entry", str)
    entry = top.parsed("entry", "wasm/handlers.ts" if written is None else written, _parse_entry)
    inferred = "wasm" if (entry or "wasm/").startswith("wasm/") else "docker"
    host = top.choice("host", ["wasm", "docker"], inferred)

    handlers = top.table("handlers")
    declared = [_read_handler(handlers, verb, host) for verb in handlers.data]
    _check_together(handlers, declared)
    top.finish()
    return entry, declared


def add_schedules(
    declared: list[DeclaredHandler], calls: list[list[Any]], file: Path, problems: list[str]
) -> None:
    """Adds the schedules that the entry module declares with `defineSchedule`."""
    by_verb = {handler.verb: handler for handler in declared}
    for verb, expression in calls:
        place = f"{file}: defineSchedule({quote(verb)})"
        if not isinstance(verb, str) or verb not in by_verb:
            hint = suggest(str(verb), by_verb) or " Declare it in realm.ts."
            problems.append(f"{place}: The realm declares no such verb.{hint}")
        elif by_verb[verb].schedule or "schedule" in by_verb[verb].table.data:
            problems.append(f"{place}: That verb already has a schedule. State it in one place.")
        else:
            problems += [
                f"{place}: {problem}" for problem in _schedule(by_verb[verb], str(expression))
            ]


def _required_text(table: Table, key: str, example: str) -> str | None:
    if key not in table.data:
        table.problem(key, f'It is missing. Add {key}: "{example}".')
    return _optional_text(table, key)


def _optional_text(table: Table, key: str) -> str | None:
    if (text := table.get(key, str)) is not None and not text.strip():
        table.problem(key, "It is blank. Fill it in.")
        return None
    return text


def _parse_entry(text: str) -> str:
    if not text or text.startswith("/") or "\\" in text or ".." in text.split("/"):
        raise ValueError("It must be a path inside the realm, with / between folders and no `..`.")
    return posixpath.normpath(text)


def _check_types(top: Table) -> None:
    """Refuses reserved names under `types`. Stele makes no other use of that key."""
    types = top.raw("types")
    names = types
    if isinstance(types, list):
        names = [declared.get("name") for declared in types if isinstance(declared, dict)]
    for name in _RESERVED_TYPES:
        if isinstance(names, list | dict) and name in names:
            top.problem("types", f"{name} is the name of a generated type. Rename it.")


def _read_handler(handlers: Table, verb: str, host: str) -> DeclaredHandler:
    table = handlers.table(verb)
    if not _VERB.fullmatch(verb):
        handlers.problem(verb, "A verb must be a JavaScript identifier in ASCII, such as sendMail.")
    namespace = _required_text(table, "namespace", "stock") or "_"
    if not _NAMESPACE.fullmatch(namespace) or ids.has_delay_prefix(namespace):
        table.problem(
            "namespace", "It may hold letters, digits, _ and -, and starts with a letter."
        )
    schemas = {}
    for key in "input", "output":
        schema = {"type": "object"} if table.raw(key) is None else table.data[key]
        found = schema_profile.problems(schema, f"handlers.{verb}.{key}")
        table.problems += [f"{table.place}: {problem}" for problem in found]
        schemas[key] = schema if isinstance(schema, dict) else {}
    handler = Handler(
        input=schemas["input"],
        output=schemas["output"],
        description=table.get("description", str),
        on_type=_optional_text(table, "onType"),
        class_name=_optional_text(table, "className"),
        calls=sorted(set(table.strings("calls"))),
    )
    if handler.class_name and "onType" not in table.data:
        table.problem("className", "It needs onType, the type whose method this is. Add that.")
    if handler.class_name and host == "wasm":
        table.problem("className", 'It cannot be used while host is "wasm". Export a function.')

    declared = DeclaredHandler(verb, namespace, handler, table)
    table.parsed("timezone", table.get("timezone", str), cron.parse_zone)
    table.choice("overlap", ["skip", "allow"], None)
    if (expression := table.get("schedule", str)) is not None:
        for problem in _schedule(declared, expression):
            table.problem("schedule", problem)
    return declared


def _schedule(declared: DeclaredHandler, expression: str) -> list[str]:
    """Give a handler its schedule, or say why it cannot have it."""
    data = declared.table.data
    problems = []
    zone = data["timezone"] if isinstance(data.get("timezone"), str) else "UTC"
    checked_in = zone if cron.is_zone(zone) else "UTC"  # an unknown zone is reported by itself
    if problem := cron.find_problem(expression, "spring", checked_in):
        problems.append(problem)
    if declared.handler.input.get("required"):
        problems.append("A tick passes {}, so the input can have no required names. Remove them.")
    if "onType" in data:
        problems.append("A method needs its `self`, so it cannot have a schedule. Remove one.")
    declared.schedule = CronSchedule(
        name=declared.name,
        function=declared.name,
        cron=expression,
        dialect="spring",
        timezone=zone,
        overlap=data.get("overlap") == "allow",
    )
    return problems


def _check_together(handlers: Table, declared: list[DeclaredHandler]) -> None:
    """Checks for clashing type names, and for calls of undeclared handlers."""
    names = {handler.name for handler in declared}
    namespaces = {handler.namespace for handler in declared}
    first: dict[str, str] = {}
    for handler in declared:
        if (other := first.setdefault(handler.type_name, handler.verb)) != handler.verb:
            handlers.problem(
                handler.verb, f"It and {other} both give {handler.type_name}Handler. Rename one."
            )
        for name in handler.handler.calls:
            if name.partition(".")[0] in namespaces and name not in names:
                hint = suggest(name, names) or " Declare it."
                handler.table.problem(
                    "calls", f"The realm declares no handler {quote(name)}.{hint}"
                )
