"""What a worker knows of a Python app, which it never imports. Durations are in milliseconds."""

import re
from typing import Any, Literal

from msgspec import Struct

from stele_core.durations import HOUR

AppFunctionKind = Literal["activity", "workflow"]

APP_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,49}")
APP_NAME_RULE = "a letter and then up to 49 letters, digits, _ and -"
FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,98}")
FUNCTION_NAME_RULE = "up to 99 ASCII letters, digits, _ and -, starting with a letter or _"
MESSAGE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:/-]{0,199}")
MESSAGE_NAME_RULE = "1 to 200 ASCII letters, digits and _, with . : / and - allowed after the first"
UNSET_PARAM = "$unset"  # lists the fields of other params that have a value but were never set


class RateLimit(Struct, frozen=True):
    """At most `count` starts in any window of `per_ms`."""

    count: int
    per_ms: int


class FunctionOptions(Struct, frozen=True, kw_only=True):
    """A function's options, which were checked when it was declared."""

    retries: int = 5  # these three apply only to an activity
    backoff_ms: int = 100
    max_backoff_ms: int = HOUR
    timeout_ms: int = 300_000
    concurrency: int | None = None
    rate: RateLimit | None = None
    limit_key: str | None = None  # a parameter's name
    limit_per_shard: bool = False
    cron: str | None = None  # in the standard dialect
    timezone: str = "UTC"
    retention_ms: int | None = None


class ParameterDescription(Struct, frozen=True):
    """One parameter of a function."""

    name: str
    has_default: bool = False
    default_json: str | None = None  # None also for a default that has no JSON form


class FunctionDescription(Struct, frozen=True, kw_only=True):
    """One activity or workflow."""

    name: str  # in full, as in shop.charge
    kind: AppFunctionKind
    is_async: bool
    options: FunctionOptions
    params: list[ParameterDescription]
    params_schema: dict[str, Any]  # the JSON Schema of its params as an object by name
    result_schema: dict[str, Any]
    doc: str
    module: str
    messages: dict[str, dict[str, Any]] = {}  # the JSON Schema of each that it receives, by name


class AppDescription(Struct, frozen=True):
    """An app, with its functions in the order of their names."""

    name: str
    functions: list[FunctionDescription]
