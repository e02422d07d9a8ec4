"""Reads what an activity may reach: variables, secrets and hosts."""

import re
from collections.abc import Iterator

from broker.catalog.definitions import AllowedHost, Function
from broker.catalog.variables import names_in
from broker.deploy.manifest.tables import Table
from sandbox.net.policy import PLACES, compile_url_regex, parse_pattern
from stele_core.text import quote

_VARIABLE = re.compile(r"[^\x00-\x20={}$]+")


def read_access(table: Table, function: Function) -> None:
    function.env = _read_env(table)
    function.allowed_hosts = [_read_host(host) for host in table.tables("allowed_host")]
    function.exposed_secrets = table.strings("exposed_secrets")
    check_variables(table, function, env_key="env_vars", exposed_key="exposed_secrets")


def check_variables(table: Table, function: Function, env_key: str, exposed_key: str) -> None:
    """Checks the names of a function's variables and secrets. The keys are for the messages."""
    read = function.variables
    for name in sorted(read | set(function.secrets) | function.env.keys()):
        key = "secrets" if name in function.secrets else env_key
        if not _VARIABLE.fullmatch(name):
            table.problem(key, f"{quote(name)} cannot name a variable. Use letters, digits and _.")
        elif name.startswith("STELE_"):
            table.problem(key, f"The worker's STELE_* are never given out. Rename {name}.")
        elif name in function.secrets and (name in read or name in function.env):
            table.problem(
                env_key,
                f"{name} is a secret, so it cannot also be a plain variable or be interpolated. "
                f"To give the code its real value, list it under {exposed_key}.",
            )


def check_patterns(
    table: Table, pattern: str | None, url_regex: str | None, regex_key: str
) -> None:
    """Checks a host's patterns. One that has a variable is left for the worker to check."""
    if pattern is not None and not names_in(pattern):
        table.parsed("pattern", pattern, parse_pattern)
    if url_regex is not None and not names_in(url_regex):
        table.parsed(regex_key, url_regex, compile_url_regex)


def find_warnings(function: Function) -> Iterator[str]:
    """Yields a warning for each `allowed_host` that is valid but has no useful effect."""
    for host in function.allowed_hosts:
        rule = f"allowed_host {quote(host.pattern)}"
        if not host.methods:
            yield f'{rule} lists no methods, so it allows nothing. Add methods = ["GET"], or "*".'
        elif host.methods != "*" and not all(method.isupper() for method in host.methods):
            yield f'{rule} has a method that matches nothing. Use capitals, or methods = "*".'
        if host.secrets and not host.replace_in:
            yield f'{rule} puts its secrets nowhere. Add replace_in = ["headers"].'


def _read_env(table: Table) -> dict[str, str]:
    env = {}
    for number, item in enumerate(table.get("env_vars", list) or [], 1):
        if isinstance(item, dict):
            pair = table.nested(item, f"env_vars[{number}]")
            key = pair.require("key", "REGION")
            template = pair.require("value", "eu")
        elif isinstance(item, str) and "-" not in item:
            key = item
            template = f"${{{item}}}"
        else:
            table.problem(
                "env_vars", f'Write item {number} as "NAME" or {{ key = "…", value = "…" }}.'
            )
            continue
        if key in env:
            table.problem("env_vars", f"{quote(key)} is given twice. Remove one.")
        if key is not None and template is not None:
            env[key] = template
    return env


def _read_host(table: Table) -> AllowedHost:
    pattern = table.require("pattern", "https://api.example.com")
    url_regex = table.get("request_url_regex", str)
    check_patterns(table, pattern, url_regex, regex_key="request_url_regex")

    if isinstance(table.raw("secrets"), dict):  # the spelling of older Obelisk manifests
        holder = table.table("secrets")
        secrets = holder.strings("env_vars")
    else:
        holder = table
        secrets = table.strings("secrets")
    replace_in = holder.strings("replace_in")
    for place in sorted(set(replace_in) - set(PLACES)):
        holder.problem("replace_in", f"{quote(place)} is not one of {', '.join(PLACES)}.")
    return AllowedHost(
        pattern=pattern or "",
        methods="*" if table.raw("methods") == "*" else table.strings("methods"),
        url_regex=url_regex,
        secrets=secrets,
        replace_in=replace_in,
    )
