"""Checks the options of `@app.activity` and `@app.workflow`."""

import inspect
import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from stele.errors import DeclarationError
from stele_core.apps.description import AppFunctionKind, FunctionOptions, RateLimit
from stele_core.cron.cron import find_problem
from stele_core.durations import MAX_DURATION, MAX_DURATION_TEXT
from stele_core.text import suggest

Duration = float | timedelta

MAX_COUNT = 2**32 - 1
MAX_RATE_COUNT = 1_000_000  # Redis remembers each start for as long as it counts


class _CommonOptions(TypedDict, total=False):
    """The options of any function."""

    name: str
    timeout: Duration
    raises: Sequence[type[Exception]]
    concurrency: int | None
    rate: tuple[int, Duration] | None
    limit_key: str | None
    limit_per_shard: bool
    cron: str | None
    timezone: str | None
    retention: Duration | None


class WorkflowOptions(_CommonOptions, total=False):
    """The options of a workflow, which may take messages."""

    messages: Sequence[type]


class ActivityOptions(_CommonOptions, total=False):
    """The options of an activity, which is retried."""

    retries: int
    backoff: Duration
    max_backoff: Duration


class OptionReader:
    """Reads what one function was declared with. Raises `DeclarationError` for a wrong option."""

    def __init__(self, function: str, kind: AppFunctionKind, given: Mapping[str, Any]) -> None:
        self._function = function
        self._given = given
        known = (ActivityOptions if kind == "activity" else WorkflowOptions).__optional_keys__
        for option in given:
            if option in known:
                continue
            if option in ActivityOptions.__optional_keys__:
                raise self._error(
                    f"{option} is only for an activity, as a workflow is not retried. Set it on "
                    "the activities that the workflow calls."
                )
            if option == "messages":
                raise self._error("only a workflow takes messages. Declare it with @app.workflow.")
            hint = suggest(option, known) or f" The options are {', '.join(sorted(known))}."
            raise self._error(f"there is no option {option}.{hint}")

    def options(self, parameters: Mapping[str, inspect.Parameter]) -> FunctionOptions:
        default = FunctionOptions()
        retries = self._given.get("retries", default.retries)
        concurrency = self._given.get("concurrency")
        backoff_ms = self._duration("backoff", least_ms=0)
        backoff_ms = default.backoff_ms if backoff_ms is None else backoff_ms
        cron, timezone = self._schedule(parameters)
        return FunctionOptions(
            retries=self._count("retries", retries, 0),
            backoff_ms=backoff_ms,
            max_backoff_ms=self._max_backoff(backoff_ms, default.max_backoff_ms),
            timeout_ms=self._duration("timeout") or default.timeout_ms,
            concurrency=None if concurrency is None else self._count("concurrency", concurrency, 1),
            rate=self._rate(),
            limit_key=self._limit_key(parameters),
            limit_per_shard=self._flag("limit_per_shard"),
            cron=cron,
            timezone=timezone,
            retention_ms=None
            if self._given.get("retention") is None
            else self._duration("retention"),
        )

    def raises(self) -> tuple[type[Exception], ...]:
        given = self._given.get("raises", ())
        if not isinstance(given, list | tuple | set | frozenset):
            example = given.__name__ if isinstance(given, type) else "Declined"
            raise self._error(f"raises must be a list of classes, as in raises=[{example}].")
        by_name: dict[str, type[Exception]] = {}
        for cls in given:
            if not (isinstance(cls, type) and issubclass(cls, Exception)):
                raise self._error(f"raises holds {cls!r}, which is no subclass of Exception.")
            if by_name.setdefault(cls.__name__, cls) is not cls:
                raise self._error(
                    f"raises holds two classes named {cls.__name__}, which a caller could not "
                    "tell apart. Raise a class of your own in place of one."
                )
        return tuple(by_name.values())

    def _max_backoff(self, backoff_ms: int, default_ms: int) -> int:
        given_ms = self._duration("max_backoff", least_ms=0)
        if given_ms is None:
            return max(backoff_ms, default_ms)
        if given_ms < backoff_ms:
            raise self._error(
                f"max_backoff is {given_ms / 1000:g} s, which is less than the backoff of "
                f"{backoff_ms / 1000:g} s. Raise it, or lower backoff."
            )
        return given_ms

    def _rate(self) -> RateLimit | None:
        if (rate := self._given.get("rate")) is None:
            return None
        if not isinstance(rate, tuple | list) or len(rate) != 2:
            raise self._error(f"rate is {rate!r}. For 10 starts a minute, write rate=(10, 60).")
        count = self._count("the count of rate", rate[0], 1, MAX_RATE_COUNT)
        return RateLimit(count, self._milliseconds("the period of rate", rate[1], 1))

    def _limit_key(self, parameters: Mapping[str, inspect.Parameter]) -> str | None:
        key = self._text("limit_key")
        if key is not None and key not in parameters:
            hint = suggest(key, parameters) or f" It has {', '.join(parameters) or 'none'}."
            raise self._error(f"limit_key must name a parameter, and there is no {key!r}.{hint}")
        return key

    def _schedule(self, parameters: Mapping[str, inspect.Parameter]) -> tuple[str | None, str]:
        cron, timezone = self._text("cron"), self._text("timezone")
        if cron is None:
            if timezone is not None:
                raise self._error("timezone applies only to a schedule. Add cron, or remove it.")
            return None, "UTC"
        timezone = "UTC" if timezone is None else timezone
        if problem := find_problem(cron, "standard", timezone):
            raise self._error(f"its schedule is not valid. {problem}")
        if required := [
            name for name, parameter in parameters.items() if parameter.default is parameter.empty
        ]:
            raise self._error(
                f"a schedule passes no arguments, so give a default to {', '.join(required)}."
            )
        return cron, timezone

    def _text(self, option: str) -> str | None:
        value = self._given.get(option)
        if value is not None and not isinstance(value, str):
            raise self._error(f"{option} must be a string, and is {value!r}.")
        return value

    def _flag(self, option: str) -> bool:
        value = self._given.get(option, False)
        if not isinstance(value, bool):
            raise self._error(f"{option} must be True or False, and is {value!r}.")
        return value

    def _count(self, what: str, value: object, least: int, most: int = MAX_COUNT) -> int:
        if type(value) is not int or not least <= value <= most:
            raise self._error(
                f"{what} must be a whole number from {least} to {most:,}, and is {value!r}."
            )
        return value

    def _duration(self, option: str, *, least_ms: int = 1) -> int | None:
        if option not in self._given:
            return None
        return self._milliseconds(option, self._given[option], least_ms)

    def _milliseconds(self, what: str, value: object, least_ms: int) -> int:
        seconds = value.total_seconds() if isinstance(value, timedelta) else value
        if not isinstance(seconds, int | float) or isinstance(seconds, bool):
            raise self._error(f"{what} must be seconds or a timedelta, and is {value!r}.")
        if not least_ms / 1000 <= seconds <= MAX_DURATION / 1000:
            raise self._error(
                f"{what} must be from {least_ms / 1000:g} s to {MAX_DURATION_TEXT}, "
                f"and is {value!r}."
            )
        return math.floor(seconds * 1000 + 0.5)

    def _error(self, problem: str) -> DeclarationError:
        return DeclarationError(f"{self._function}: {problem}")
