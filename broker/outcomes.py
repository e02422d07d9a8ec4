"""From the way a guest ended to an outcome, and whether to try again."""

import random
from typing import Any, Literal

import msgspec
from msgspec import Struct

from broker import values
from broker.functions import Function
from broker.rejection import Rejection
from broker.settings import Settings
from broker.wit import Type
from journal.events import Outcome
from sandbox.guest import Broke, Ending, Returned, Threw, Trapped

FailureKind = Literal[
    "timed_out", "nondeterminism_detected", "cancelled", "value_too_large", "uncategorized"
]

LONGEST_TEXT = 4000  # of a reason, or of a stack

_encode = msgspec.json.Encoder().encode


class Verdict(Struct, gc=False):
    outcome: Outcome
    retry: bool = False  # for an activity with attempts left
    wait_ms: int | None = None  # in place of the backoff


def failure(function: Function, kind: FailureKind, reason: str, stack: str = "") -> Outcome:
    failed = _encode({"kind": kind, "reason": reason[:LONGEST_TEXT]}).decode()
    json = f'{{"err":{function.failure},"execution_failed":{failed}}}'
    return Outcome(kind, json, stack[:LONGEST_TEXT])


def cancelled(function: Function) -> Outcome:
    return failure(function, "cancelled", "It was cancelled.")


def backoff_ms(function: Function, attempt: int) -> int:
    """The wait after an unsuccessful attempt, counted from 1."""
    wait = min(function.backoff_ms << min(attempt - 1, 64), function.max_backoff_ms)
    return int(wait * (1 + random.random() / 10))


def judge(function: Function, ending: Ending, settings: Settings) -> Verdict:
    if type(ending) is Returned and function.returns.of[0] is None:
        return Verdict(Outcome("ok", '{"ok":null}'))
    if isinstance(ending, Trapped):
        kind: FailureKind = "timed_out" if ending.timed_out else "uncategorized"
        return Verdict(failure(function, kind, ending.reason), retry=True)
    if isinstance(ending, Broke):
        return Verdict(failure(function, "uncategorized", ending.reason, ending.stack))

    verb, stack = ("threw", ending.stack) if isinstance(ending, Threw) else ("returned", "")
    if len(ending.value) > settings.value_limit:
        reason = settings.excess(f"What it {verb} is", len(ending.value), "value_limit")
        return Verdict(failure(function, "value_too_large", reason, stack))
    try:
        value = values.decode(ending.value)
        if isinstance(ending, Threw):
            return _judge_throw(function, ending, value)
        return Verdict(Outcome("ok", _encode({"ok": function.check_ok(value)}).decode()))
    except values.Mismatch as mismatch:
        reason = f"{mismatch.describe(f'What it {verb}')} Its return type is {function.returns}."
        return Verdict(failure(function, "uncategorized", reason, stack))


def _judge_throw(function: Function, threw: Threw, value: Any) -> Verdict:
    error_type = function.returns.of[1]
    text = value if isinstance(value, str) else bytes(threw.value).decode()
    wait_ms = threw.wait_ms if threw.cause == "retry_after" else None
    if threw.cause == "cancelled":
        return Verdict(cancelled(function))
    if threw.cause and (error_type is None or error_type.kind != "string"):
        return Verdict(failure(function, "uncategorized", text, threw.stack), True, wait_ms)
    if error_type is None and value is not None:
        if function.kind == "activity":
            return Verdict(failure(function, "uncategorized", text, threw.stack))
        # The type drops the value, so keep it where whoever debugs this will look.
        return Verdict(Outcome("err", '{"err":null}', f"{text}\n{threw.stack}"[:LONGEST_TEXT]))

    error = values.checker(error_type, True)(value)
    case = next(iter(error)) if isinstance(error, dict) else error
    permanent = error_type is not None and error_type.kind == "variant" and "permanent" in case
    outcome = Outcome("err", _encode({"err": error}).decode(), threw.stack[:LONGEST_TEXT])
    return Verdict(outcome, not permanent, wait_ms)


def check_answer(stub: Function | None, answer: bytes | msgspec.Raw, settings: Settings) -> Outcome:
    """The outcome that an answer gives a stub. With no stub yet, only its shape is checked."""
    if len(answer) > settings.value_limit:
        raise Rejection("too_large", settings.excess("The outcome is", len(answer), "value_limit"))
    try:
        checked = values.checker(stub.returns if stub else _ANY_RESULT, True)(values.decode(answer))
    except values.Mismatch as mismatch:
        declared = f" {stub.name} returns {stub.returns}." if stub else ""
        raise Rejection("invalid_params", mismatch.describe("outcome") + declared) from None
    return Outcome(next(iter(checked)), _encode(checked).decode())


_ANY_RESULT = Type("result", (Type("json"), Type("json")))
