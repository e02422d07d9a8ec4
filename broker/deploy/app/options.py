"""Checks the options of `activity`, `workflow` and `webhook`, and builds the catalog's entry."""

import re
from typing import Any

from broker.catalog.definitions import AllowedHost, CronSchedule, Declared, Function, Param, Route
from broker.deploy.app.evaluation import Described
from broker.deploy.manifest.access import check_patterns, check_variables
from broker.deploy.manifest.flow_control import MAX_STARTS
from broker.deploy.manifest.routes import is_route_path
from broker.deploy.manifest.tables import Table
from broker.types.names import JSON, JSON_RESULT
from journal.model.transitions import Rate
from sandbox.net.policy import PLACES
from stele_core.apps.description import MESSAGE_NAME, MESSAGE_NAME_RULE, FunctionOptions
from stele_core.cron.cron import find_problem
from stele_core.durations import MAX_DURATION, MAX_DURATION_TEXT
from stele_core.text import quote, suggest

_ACCESS_OPTIONS = "allowedHosts", "env", "exposedSecrets"
_EXECUTION_OPTIONS = (
    *("name", "input", "output", "timeout", "raises", "retention", "cron", "timezone"),
    *("concurrency", "rate", "limitKey", "limitPerShard"),
)
_OPTIONS = {
    "activity": (*_EXECUTION_OPTIONS, "retries", "backoff", "maxBackoff", *_ACCESS_OPTIONS),
    "workflow": (*_EXECUTION_OPTIONS, "messages"),
    "webhook": ("name", "route", "timeout", *_ACCESS_OPTIONS),
}
_HOST_OPTIONS = "pattern", "methods", "requestUrlRegex", "secrets", "replaceIn"
_METHOD = re.compile(r"[A-Za-z]+")
_DEFAULTS = FunctionOptions()


def read_function(
    name: str, described: Described, table: Table
) -> tuple[Function, CronSchedule | None]:
    """Returns a function with no code yet, and its schedule. Problems go to the table."""
    kind = described.kind
    for option, problem in described.problems:
        if option in _OPTIONS[kind]:
            table.problem(option, problem)
    for option in (*table.data, *(option for option, _ in described.problems)):
        _check_known(table, option, kind)
    declared = Declared(
        export=described.exports[0],
        input_schema=table.raw("input") or {},
        output_schema=table.raw("output") or {},
    )
    param = Param(name="request" if kind == "webhook" else "input", type=JSON)
    function = Function(
        name=name, kind=kind, params=[param], returns=JSON_RESULT, declared=declared
    )
    if kind != "workflow":
        _read_access(table, function)
    if kind == "webhook":
        function.time_limit_ms = _duration(table, "timeout", function.time_limit_ms)
        function.routes = _read_routes(table)
        return function, None
    function.time_limit_ms = _duration(table, "timeout", _DEFAULTS.timeout_ms)
    function.retention_ms = _duration(table, "retention", 0) or None
    _read_limits(table, function, declared)
    if kind == "activity":
        _read_retries(table, function)
    else:
        function.on_cancel = "throw"
        function.messages = _read_messages(table)
    return function, _read_schedule(table, name, described.needs_input)


def _check_known(table: Table, option: str, kind: str) -> None:
    known = _OPTIONS[kind]
    if option in known:
        return
    if kinds := [other for other, options in _OPTIONS.items() if option in options]:
        owners = " or ".join(f"{'an' if other == 'activity' else 'a'} {other}" for other in kinds)
        table.problem(option, f"This option is only for {owners}. Remove it here.")
    else:
        _report_unknown(table, option, known)


def _report_unknown(table: Table, option: str, known: tuple[str, ...]) -> None:
    hint = suggest(option, known) or f" The options are {', '.join(sorted(known))}."
    shown = option if option.isprintable() else quote(option)
    table.problem(shown, f"There is no such option.{hint}")


def _duration(table: Table, option: str, default: int, least: int = 1) -> int:
    ms = table.data.get(option, default)
    if option in table.data and not least <= ms <= MAX_DURATION:
        table.problem(
            option, f"It must be from {least} ms to {MAX_DURATION_TEXT}, and is {ms:,} ms."
        )
        return default
    return int(ms)


def _read_retries(table: Table, function: Function) -> None:
    function.max_retries = table.count("retries", _DEFAULTS.retries)
    function.backoff_ms = _duration(table, "backoff", _DEFAULTS.backoff_ms, least=0)
    longest = max(_DEFAULTS.max_backoff_ms, function.backoff_ms)
    function.max_backoff_ms = _duration(table, "maxBackoff", longest, least=0)
    if function.max_backoff_ms < function.backoff_ms:
        table.problem("maxBackoff", "It is less than backoff. Raise it, or lower backoff.")


def _read_limits(table: Table, function: Function, declared: Declared) -> None:
    function.at_once = table.count("concurrency", None, least=1)
    function.limit_per_shard = table.get("limitPerShard", bool) or False
    if table.raw("rate") is not None:
        rate = table.table("rate")
        function.rate = Rate(rate.count("count", 1, least=1), _duration(rate, "per", 1))
        if rate.raw("count") is None or function.rate.count > MAX_STARTS:
            rate.problem("count", f"It must be a whole number from 1 to {MAX_STARTS:,}.")
    if (key := table.get("limitKey", str)) is None:
        return
    function.limit_key = key
    schema = declared.input_schema
    fields = schema.get("properties")
    if key == "input" and key not in (fields or ()):
        return
    declared.key_field = key
    if isinstance(fields, dict) and key not in fields:
        hint = suggest(key, fields) or f" It has {', '.join(fields) or 'none'}."
        table.problem("limitKey", f"The input has no field {quote(key)}.{hint}")
    elif schema.get("type", "object") != "object":
        table.problem("limitKey", 'The input has no fields. To limit each value, write "input".')


def _read_schedule(table: Table, name: str, needs_input: bool) -> CronSchedule | None:
    cron = table.get("cron", str)
    timezone = table.get("timezone", str)
    if cron is None:
        if timezone is not None:
            table.problem("timezone", "It applies only to a schedule. Add cron, or remove it.")
        return None
    timezone = "UTC" if timezone is None else timezone
    if problem := find_problem(cron, "standard", timezone):
        table.problem("cron", problem)
    if needs_input:
        table.problem("cron", "A schedule passes no input. Give the input's schema a default.")
    return CronSchedule(name=name, function=name, cron=cron, timezone=timezone)


def _read_messages(table: Table) -> dict[str, dict[str, Any]]:
    messages: dict[str, dict[str, Any]] = table.raw("messages") or {}
    for name in messages:
        if not MESSAGE_NAME.fullmatch(name):
            table.problem("messages", f"The name {quote(name)} must be {MESSAGE_NAME_RULE}.")
    return messages


def _read_routes(table: Table) -> list[Route]:
    given = table.raw("route")
    texts = given if isinstance(given, list) else [given]
    if given is None or not texts:
        table.problem("route", 'It is missing. Add one, as in route: "POST /orders/:id".')
        return []
    routes = []
    for text in texts:
        words = text.split() if isinstance(text, str) else []
        methods = words[:-1]
        if 1 <= len(words) <= 2 and is_route_path(words[-1]) and _are_methods(methods):
            routes.append(Route(path=words[-1], methods=[method.upper() for method in methods]))
        else:
            examples = '"POST /cart/:id", "GET /files/*" or "/cart"'
            table.problem("route", f"{quote(text)} must look like {examples}, with no query.")
    return routes


def _are_methods(methods: list[str]) -> bool:
    return all(map(_METHOD.fullmatch, methods))


def _read_access(table: Table, function: Function) -> None:
    function.env = _read_env(table)
    function.exposed_secrets = table.strings("exposedSecrets")
    for index, host in enumerate(table.get("allowedHosts", list) or []):
        if isinstance(host, dict):
            function.allowed_hosts.append(_read_host(table.nested(host, f"allowedHosts[{index}]")))
        else:
            example = '{ pattern: "api.example.com", methods: ["GET"] }'
            table.problem("allowedHosts", f"Write {quote(host)} as an object, such as {example}.")
    check_variables(table, function, env_key="env", exposed_key="exposedSecrets")


def _read_env(table: Table) -> dict[str, str]:
    given = table.raw("env")
    if given is None:
        return {}
    if isinstance(given, dict) and all(isinstance(value, str) for value in given.values()):
        return given
    if isinstance(given, list) and all(isinstance(name, str) and "-" not in name for name in given):
        return {name: f"${{{name}}}" for name in given}
    table.problem(
        "env",
        'It must list variables of the worker, as in ["REGION"], or give values, as in '
        '{ REGION: "${REGION:-eu}" }.',
    )
    return {}


def _read_host(table: Table) -> AllowedHost:
    for option in table.data:
        if option not in _HOST_OPTIONS:
            _report_unknown(table, option, _HOST_OPTIONS)
    pattern = table.get("pattern", str)
    if table.raw("pattern") is None:
        table.problem("pattern", 'It is missing. Add one, as in pattern: "api.example.com".')
    url_regex = table.get("requestUrlRegex", str)
    check_patterns(table, pattern, url_regex, regex_key="requestUrlRegex")
    host = AllowedHost(
        pattern=pattern or "",
        methods="*",
        url_regex=url_regex,
        secrets=table.strings("secrets"),
        replace_in=table.strings("replaceIn"),
    )
    if table.raw("methods") != "*":
        host.methods = [method.upper() for method in table.strings("methods")]
        if not (host.methods and _are_methods(host.methods)):
            table.problem("methods", 'List those that are allowed, as in ["GET"], or give "*".')
    for place in host.replace_in:
        if place not in PLACES:
            table.problem("replaceIn", f"{quote(place)} is not one of {', '.join(PLACES)}.")
    if host.secrets and not host.replace_in:
        table.problem("replaceIn", 'Say where the secrets go, as in replaceIn: ["headers"].')
    return host
