"""Reads deployment.toml."""

import hashlib
import posixpath
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from broker.catalog.definitions import (
    TOPIC,
    TOPIC_NAME,
    TOPIC_NAME_RULE,
    WEBHOOK,
    CronSchedule,
    Function,
    FunctionKind,
    Param,
    function_of_object,
)
from broker.deploy.component.signatures import (
    declared_signature,
    named_types,
    read_library,
    set_signature,
)
from broker.deploy.manifest import access, flow_control
from broker.deploy.manifest.routes import read_routes
from broker.deploy.manifest.tables import DeployError, Table, read_text
from broker.deploy.manifest.type_grammar import parse_return_type, parse_type
from broker.types.names import STRING, Name, Type, parse_label, parse_name
from broker.types.wit.extensions import is_generated
from stele_core.text import quote, suggest

LOG_LEVELS = ("trace", "debug", "info", "warn", "error", "off")

_KINDS: dict[str, FunctionKind] = {
    "activity_js": "activity",
    "workflow_js": "workflow",
    "activity_wasm": "activity",
    "workflow_wasm": "workflow",
    "activity_stub": "stub",
    "activity_external": "external",
    "external_task": "external",
    "webhook_endpoint_js": "webhook",
}
_TABLES = (*_KINDS, "cron")
_REFUSED_TABLES = {
    "webhook_endpoint_wasm": "This version of Stele cannot run that kind of entry. Remove it.",
    "activity_exec": "Stele runs nothing outside the sandbox. Use activity_js.",
}
_NAMING_KEYS = "ffqn", "topic", "name", "location"
_CODELESS = "stub", "external"
_POLLING_KEYS = "batch_size", "tick_sleep"  # Obelisk's, which Stele does not need


class Entry(NamedTuple):
    """A function that a manifest declares, and where its code is."""

    function: Function  # its code is set when it is linked
    place: str
    path: str | None  # of its module, within the manifest's folder
    content: str | None  # its module's text, if that is inline
    types: Mapping[str, Type] = {}  # the names that its WIT gives


class ComponentEntry(NamedTuple):
    """A manifest entry for a component, which declares every function that the file exports."""

    template: Function  # the options that all its functions share
    place: str
    path: str
    wit: str | None  # the folder of interfaces, if the file is a Python module
    stub_wasi: bool
    muted: list[str]


class Manifest(NamedTuple):
    """The checked contents of a deployment.toml."""

    folder: Path
    entries: list[Entry]
    schedules: list[tuple[CronSchedule, str]]  # each with its place
    components: list[ComponentEntry]
    warnings: list[str]


def read_manifest(path: Path) -> Manifest:
    """Reads a manifest, or raises `DeployError` with every problem in it."""
    problems: list[str] = []
    top = Table(_read_toml(path), str(path), problems)
    _check_table_names(top)

    entries = []
    labels = []
    components: list[ComponentEntry] = []
    for key, kind in _KINDS.items():
        for number, item in enumerate(top.tables(key), 1):
            named = next(filter(None, map(item.data.get, _NAMING_KEYS)), None)
            place = f"{path}: [[{key}]] {quote(named, 200) if named else f'number {number}'}"
            table = Table(item.data, place, problems)
            if key.endswith("_wasm") or (kind in _CODELESS and "location" in item.data):
                entry = None
                components += _read_component(table, kind, path.parent)
            elif key == "external_task":
                entry = _read_topic(table)
            elif kind == "webhook":
                entry = _read_webhook(table, path.parent)
            else:
                entry = _read_entry(table, kind, path.parent)
            if entry:
                entries.append(entry)
            labels.append(table.data.get("name"))
            table.finish()
    warnings: list[str] = []
    schedules = [_read_cron(table, warnings) for table in top.tables("cron")]
    labels += [schedule.name for schedule, _ in schedules]
    _check_unique(top, "ffqn", [entry.function.name for entry in entries])
    _check_unique(top, "name", labels)
    if not (entries or components or schedules or problems):
        problems.append(f"{path} declares no functions. Add an [[activity_js]] or [[workflow_js]].")
    if problems:
        raise DeployError(problems)
    return Manifest(path.parent, entries, schedules, components, warnings)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise DeployError([f"{path} is not valid TOML: {error}. Correct it there."]) from None
    except ValueError as error:
        raise DeployError([f"{path} {error}"]) from None
    except RecursionError:
        raise DeployError([f"{path} is nested too deeply to be a manifest."]) from None


def _check_table_names(top: Table) -> None:
    for key in top.data:
        if key in _REFUSED_TABLES:
            top.problem(key, _REFUSED_TABLES[key])
        elif key not in _TABLES:
            hint = suggest(key, _TABLES) or f" The tables are {', '.join(_TABLES)}."
            top.problem(quote(key), f"There is no such table.{hint}")


def _check_unique(top: Table, key: str, values: Iterable[object]) -> None:
    counts = Counter(value for value in values if isinstance(value, str))
    for value, count in counts.items():
        if count > 1:
            top.problem(key, f"{quote(value, 200)} is used by {count} entries. Rename one.")


def _read_cron(item: Table, warnings: list[str]) -> tuple[CronSchedule, str]:
    """Reads a [[cron]] entry. Its expression, function and params are checked when publishing."""
    table = Table(
        item.data, f"{item.place}: [[cron]] {quote(item.data.get('name'))}", item.problems
    )
    execution = table.table("exec")
    execution.ignore(*_POLLING_KEYS)
    for key in "lock_expiry", "instance_limiter":  # in Obelisk, they limit only the ticking itself
        if execution.raw(key) not in (None, "unlimited"):
            warnings.append(
                f"{table.place}: exec.{key} does not limit the runs that a schedule starts. "
                "Put it in the function's own entry."
            )
    schedule = CronSchedule(
        name=table.parsed("name", table.require("name", "nightly"), parse_label) or "",
        function=table.require("ffqn", "shop:reports/api.send") or "",
        cron=table.require("schedule", "0 30 2 * * *") or "",
        params=table.get("params", str),
        timezone=table.get("timezone", str) or "UTC",
        overlap=table.choice("overlap", ["skip", "allow"], None) == "allow",
    )
    table.finish()
    return schedule, table.place


def _read_entry(table: Table, kind: FunctionKind, folder: Path) -> Entry | None:
    ffqn = table.require("ffqn", "shop:billing/api.charge")
    name = table.parsed("ffqn", ffqn, parse_function_name)
    table.parsed("name", table.get("name", str), parse_label)
    written = table.get("return_type", str)
    default = "result<string, string>" if kind in _CODELESS else "result"
    returns = table.parsed(
        "return_type", default if written is None else written, parse_return_type
    )
    function = Function(
        name=ffqn or "",
        kind=kind,
        params=_read_params(table, kind),
        returns=returns or STRING,
    )
    types = _read_wit(table, function, name, folder)
    if name and name.function.endswith("-cancellable"):
        function.on_cancel = "stop"
        if kind != "workflow":
            table.problem(
                "ffqn", "Only a workflow's name may end in -cancellable. Drop the suffix."
            )
    if kind == "external":
        _read_retries(table, function)
    if kind in _CODELESS:
        return Entry(function, table.place, None, None, types) if name else None

    _read_execution_options(table, function)
    if problem := flow_control.missing_key([function]):
        table.problem("exec.limit_key", problem)
    if kind == "activity":
        access.read_access(table, function)
    path, content = _read_module(table, folder)
    return Entry(function, table.place, path, content, types) if name else None


def _read_wit(table: Table, function: Function, name: Name | None, folder: Path) -> dict[str, Type]:
    """Take the function's signature from WIT, if the entry names any."""
    path = table.parsed("wit", table.get("wit", str), _parse_location)
    if path is None or name is None:
        return {}
    if table.data.keys() & {"params", "return_type"}:
        table.problem("wit", "It gives the signature, so remove params and return_type.")
    try:
        library = read_library(folder / path)
        set_signature(function, declared_signature(library, name))
        return named_types(library, name.specifier())
    except ValueError as error:
        table.problem("wit", str(error))
        return {}


def _read_component(table: Table, kind: FunctionKind, folder: Path) -> list[ComponentEntry]:
    table.parsed("name", table.get("name", str), parse_label)
    template = Function(name="", kind=kind, params=[], returns=STRING)
    if kind == "external":
        _read_retries(table, template)
    elif kind != "stub":
        _read_execution_options(table, template)
    if kind == "activity":
        access.read_access(table, template)
    path = table.parsed("location", table.require("location", "app.wasm"), _parse_location)
    _check_digest(table, folder / path if path else None)
    wit = None
    stub_wasi = False
    is_python = path is not None and path.endswith(".py")
    if is_python:
        wit = table.parsed("wit", table.get("wit", str), _parse_location) or "wit"
    if kind == "workflow":
        table.ignore("backtrace")  # source maps, for Obelisk's web pages
        stub_wasi = table.get("stub_wasi", bool) or is_python
    muted = [
        stream for stream in ("stdout", "stderr") if table.data.get(f"forward_{stream}") == "none"
    ]
    return [ComponentEntry(template, table.place, path, wit, stub_wasi, muted)] if path else []


def _read_topic(table: Table) -> Entry | None:
    topic = table.require("topic", "send-email")
    if topic is not None and not TOPIC_NAME.fullmatch(topic):
        table.problem("topic", f"It may hold {TOPIC_NAME_RULE}.")
    function = function_of_object(f"{TOPIC}{topic}", "external", "variables")
    function.max_retries = 0
    _read_retries(table, function)
    return Entry(function, table.place, None, None) if topic else None


def _read_webhook(table: Table, folder: Path) -> Entry | None:
    name = table.parsed("name", table.require("name", "shop"), parse_label)
    function = function_of_object(f"{WEBHOOK}{name}", "webhook", "request")
    function.routes = read_routes(table)
    table.choice("http_server", ["external"], None)
    table.get("backtrace_persist", bool)
    _read_logging(table, function)
    access.read_access(table, function)
    path, content = _read_module(table, folder)
    return Entry(function, table.place, path, content) if name else None


def parse_function_name(text: str) -> Name:
    if not (name := parse_name(text)) or len(text) > 200:
        raise ValueError(
            "It must look like namespace:package/interface.function, in at most 200 characters, "
            "with - and never _ between words, as in shop:billing/api.charge-card."
        )
    if is_generated(name.package) or name.package.startswith(("stele:", TOPIC, WEBHOOK)):
        raise ValueError(f"The package {name.package} is reserved for generated code. Rename it.")
    return name


def _read_params(table: Table, kind: FunctionKind) -> list[Param]:
    if kind in _CODELESS and table.raw("params") is None:
        return [Param(name="params", type=Type("list", (STRING,)))]
    params: list[Param] = []
    for item in table.tables("params"):
        name = (item.require("name", "amount") or "").replace("_", "-")
        if name and any(param.name == name for param in params):
            item.problem("name", f"Two params are named {quote(name)}. Rename one.")
        parsed = item.parsed("type", item.require("type", "u32"), parse_type)
        params.append(Param(name=name, type=parsed or STRING))
    return params


def _read_execution_options(table: Table, function: Function) -> None:
    execution = table.table("exec")
    execution.ignore(*_POLLING_KEYS, "lock_extension_leeway")
    function.time_limit_ms = execution.duration_ms("lock_expiry", function.time_limit_ms, least=1)
    flow_control.read_limits(execution, function)
    strategies = ["by_ffqns", "by_component_digest"]
    if function.kind == "workflow":
        strategies.append("auto")
        table.ignore("lock_extension", "lock_extension_leeway", "blocking_strategy")
        if table.choice("on_cancel", ["throw"], None):
            function.on_cancel = "throw"
    function.pinned = execution.choice("locking_strategy", strategies, "") == "by_component_digest"
    _read_retries(table, function)
    _read_logging(table, function)


def _read_retries(table: Table, function: Function) -> None:
    function.retention_ms = table.duration_ms("retention", 0, least=1, days=True) or None
    if function.kind != "workflow":
        function.max_retries = table.count("max_retries", function.max_retries)
    function.backoff_ms = table.duration_ms("retry_exp_backoff", function.backoff_ms)
    function.max_backoff_ms = table.duration_ms(
        "retry_max_backoff", max(function.max_backoff_ms, function.backoff_ms)
    )
    if function.max_backoff_ms < function.backoff_ms and "retry_exp_backoff" in table.data:
        table.problem(
            "retry_max_backoff",
            "It is shorter than retry_exp_backoff, and would cut that wait short. Lengthen it.",
        )


def _read_logging(table: Table, function: Function) -> None:
    if function.kind != "workflow":
        for stream in "forward_stdout", "forward_stderr":  # a component's, as JavaScript has none
            table.choice(stream, ["db", "none", "stdout", "stderr"], None)
    function.log_level = table.choice("logs_store_min_level", LOG_LEVELS, function.log_level)
    table.ignore("component_digest", "component_files")  # versions come from content


def _read_module(table: Table, folder: Path) -> tuple[str | None, str | None]:
    location = table.get("location", str)
    content = table.get("content", str)
    table.ignore("content_digest")
    if ("location" in table.data) == ("content" in table.data):
        table.problem("location", "Give exactly one of location (a file) and content (its text).")
        return None, None
    path = table.parsed("location", location, _parse_location)
    _check_digest(table, folder / path if path else content)
    return path, content


def _check_digest(table: Table, code: Path | str | None) -> None:
    expected = table.get("content_digest", str)
    if expected is None or code is None or (isinstance(code, Path) and not code.is_file()):
        return
    stored = code.read_bytes() if isinstance(code, Path) else code.encode()
    if (actual := f"sha256:{hashlib.sha256(stored).hexdigest()}") != expected.lower():
        table.problem("content_digest", f"The code's digest is {actual}. Correct one of them.")


def _parse_location(text: str) -> str:
    path = text.removeprefix("${DEPLOYMENT_DIR}/")
    if path.startswith("oci://"):
        raise ValueError("Stele does not pull from oci:// registries. Give a file's path.")
    if "\\" in path or not path.isprintable():
        raise ValueError(f"Write {quote(text)} with / between folders, and no backslashes.")
    if not path or path.startswith("/") or ".." in path.split("/"):
        raise ValueError("It must be a path inside the manifest's folder, with no .. in it.")
    return posixpath.normpath(path)
