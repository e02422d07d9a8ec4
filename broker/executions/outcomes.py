"""Turns the result of a guest into an outcome, and says whether a failure may be retried."""

from typing import Any

import msgspec
from msgspec import Struct

from broker.catalog.definitions import Function
from broker.catalog.settings import Settings
from broker.executions.rejection import Rejection
from broker.types import values
from broker.types.names import JSON_RESULT
from journal.model import failures
from journal.model.events import FailureKind, Outcome
from sandbox.guest import Faulted, GuestResult, Returned, Threw, Trapped

MAX_TEXT_LENGTH = 4000  # of a reason, or of a stack
_CAUSES = " (caused by "  # follows an Error's message; see sandbox/js/scripts/show.js

_encode = msgspec.json.Encoder().encode


class AttemptResult(Struct, gc=False):
    """The outcome of one attempt, and whether another attempt could help."""

    outcome: Outcome
    retry: bool = False  # for an activity with attempts left
    wait_ms: int | None = None  # in place of the backoff
    misfit: str | None = None  # why a Python activity could not take its params, if so


def failure(function: Function, kind: FailureKind, reason: str, stack: str = "") -> Outcome:
    """Build the outcome of an execution that the engine ended, and not its own code."""
    encoded_reason = _encode(reason[:MAX_TEXT_LENGTH]).decode()
    json = failures.TEMPLATE % (function.failure, kind, encoded_reason)
    return Outcome(kind, json, stack[:MAX_TEXT_LENGTH])


def cancelled(function: Function) -> Outcome:
    return failure(function, "cancelled", failures.CANCELLED_REASON)


def attempt_result(
    function: Function, guest_result: GuestResult, settings: Settings
) -> AttemptResult:
    """Check what a guest returned or threw against its function's type and the value limit."""
    if type(guest_result) is Returned and function.returns.of[0] is None:
        return AttemptResult(Outcome("ok", '{"ok":null}'))
    if isinstance(guest_result, Trapped):
        kind: FailureKind = "timed_out" if guest_result.timed_out else "uncategorized"
        return AttemptResult(
            failure(function, kind, guest_result.reason, guest_result.stack), retry=True
        )
    if isinstance(guest_result, Faulted):
        kind = "value_too_large" if guest_result.too_large else "uncategorized"
        return AttemptResult(failure(function, kind, guest_result.reason, guest_result.stack))

    verb = "returned"
    stack = ""
    if isinstance(guest_result, Threw):
        verb = "threw"
        stack = guest_result.stack
    if len(guest_result.value) > settings.value_limit:
        reason = settings.excess(f"What it {verb} is", len(guest_result.value), "value_limit")
        return AttemptResult(failure(function, "value_too_large", reason, stack))
    if function.native:
        return _app_result(function, guest_result)
    if function.declared and isinstance(guest_result, Threw):
        return _app_result(
            function, msgspec.structs.replace(guest_result, stack=stack[:MAX_TEXT_LENGTH])
        )
    try:
        value = values.decode(guest_result.value)
        if isinstance(guest_result, Threw):
            return _result_of_throw(function, guest_result, value, settings.value_limit)
        json = values.complete(function.check_ok, value, settings.value_limit)
        return AttemptResult(Outcome("ok", f'{{"ok":{json.decode()}}}'))
    except values.TooLargeWhenFilled:
        reason = _describe_filled_size(f"What it {verb}", settings)
        return AttemptResult(failure(function, "value_too_large", reason, stack))
    except values.TypeMismatch as mismatch:
        reason = f"{mismatch.describe(f'What it {verb}')} Its return type is {function.returns}."
        return AttemptResult(failure(function, "uncategorized", reason, stack))


def _app_result(function: Function, guest_result: Returned | Threw) -> AttemptResult:
    """An app has checked its own value, and says itself whether an error may be retried."""
    json = bytes(guest_result.value).decode()
    if isinstance(guest_result, Returned):
        return AttemptResult(Outcome("ok", f'{{"ok":{json}}}'))
    if guest_result.cause == "cancelled":
        return AttemptResult(cancelled(function))
    wait_ms = guest_result.wait_ms if guest_result.cause == "retry_after" else None
    outcome = Outcome("err", f'{{"err":{json}}}', guest_result.stack)
    misfit = msgspec.json.decode(json)["message"] if guest_result.misfit else None
    return AttemptResult(outcome, not guest_result.permanent, wait_ms, misfit)


def _result_of_throw(function: Function, threw: Threw, value: Any, limit: int) -> AttemptResult:
    error_type = function.returns.of[1]
    text = value if isinstance(value, str) else bytes(threw.value).decode()
    wait_ms = threw.wait_ms if threw.cause == "retry_after" else None
    if threw.cause == "cancelled":
        return AttemptResult(cancelled(function))
    if threw.cause and (error_type is None or error_type.kind != "string"):
        return AttemptResult(failure(function, "uncategorized", text, threw.stack), True, wait_ms)
    if error_type is None and value is not None:
        if function.kind == "activity":
            return AttemptResult(failure(function, "uncategorized", text, threw.stack))
        # The type drops the value, so keep it where whoever debugs this will look.
        return AttemptResult(
            Outcome("err", '{"err":null}', f"{text}\n{threw.stack}"[:MAX_TEXT_LENGTH])
        )

    if error_type is not None and error_type.kind == "variant" and isinstance(value, str):
        value = value.partition(_CAUSES)[0]  # a case cannot hold causes; the stack has them
    error = values.complete(values.checker(error_type, True), value, limit).decode()
    case = next(iter(value)) if isinstance(value, dict) else value
    permanent = error_type is not None and error_type.kind == "variant" and "permanent" in case
    outcome = Outcome("err", f'{{"err":{error}}}', threw.stack[:MAX_TEXT_LENGTH])
    return AttemptResult(outcome, not permanent, wait_ms)


def check_answer(stub: Function | None, answer: bytes | msgspec.Raw, settings: Settings) -> Outcome:
    """Return the outcome that an answer gives a stub. With no stub yet, check its shape."""
    if len(answer) > settings.value_limit:
        raise Rejection("too_large", settings.excess("The outcome is", len(answer), "value_limit"))
    try:
        value = values.decode(answer)
        check = values.checker(stub.returns if stub else JSON_RESULT, True)
        json = values.complete(check, value, settings.value_limit)
    except values.TooLargeWhenFilled:
        raise Rejection("too_large", _describe_filled_size("The outcome", settings)) from None
    except values.TypeMismatch as mismatch:
        declared = f" {stub.name} returns {stub.returns}." if stub else ""
        raise Rejection("invalid_params", mismatch.describe("outcome") + declared) from None
    return Outcome("ok" if "ok" in value else "err", json.decode())


def _describe_filled_size(subject: str, settings: Settings) -> str:
    what = f"{subject}, with its omitted fields filled in, is more than"
    return settings.excess(what, settings.value_limit, "value_limit")
