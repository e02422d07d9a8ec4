"""The checks on the way into a handler and on the way out, however it was called."""

from typing import Any

import msgspec
from msgspec import Raw

from broker.catalog.definitions import Function
from broker.catalog.settings import Settings
from broker.executions import outcomes
from broker.executions.rejection import Rejection
from broker.types.values import Mismatch
from journal.model.events import Outcome
from sandbox.guest import Ending, Returned, Threw, Trapped

_encode = msgspec.json.Encoder().encode


def check_input(function: Function, given: bytes | Raw, settings: Settings) -> Any:
    from broker.realms import schemas

    subject = f"The input of {function.name}"
    if len(given) > settings.handler_value_limit:
        raise Rejection(
            "too_large", settings.excess(f"{subject} is", len(given), "handler_value_limit")
        )
    try:
        if type(value := schemas.read(given)) is not dict:
            raise Mismatch("must be an object.")
        return function.schemas[0].check(value, len(given))
    except Mismatch as mismatch:
        code = "too_large" if isinstance(mismatch, schemas.OutOfBounds) else "invalid_params"
        raise Rejection(code, f"{function.name}: {mismatch.describe('input')}") from None


def outcome_of(function: Function, ending: Ending, settings: Settings) -> Outcome:
    from broker.realms import schemas

    if isinstance(ending, Trapped):  # a handler has no manifest keys, and its own memory limit
        reason = ending.reason.partition(" If it needs longer")[0]
        ending = Trapped(reason.replace("set memory", "set handler_memory"), ending.timed_out)
    if not isinstance(ending, Returned | Threw):
        return outcomes.attempt_result(function, ending, settings).outcome
    if (size := len(ending.value)) > settings.handler_value_limit:
        reason = settings.excess("Its output is", size, "handler_value_limit")
        return outcomes.failure(function, "value_too_large", reason)
    if isinstance(ending, Threw):
        text = bytes(ending.value)
        as_string = ending.value if text.startswith(b'"') else Raw(_encode(text.decode()))
        return outcomes.attempt_result(function, Threw(as_string, ending.stack), settings).outcome
    try:
        value = function.schemas[1].check_output(schemas.read(ending.value), size)
    except Mismatch as mismatch:
        too_large = isinstance(mismatch, schemas.OutOfBounds)
        reason = mismatch.describe("Its output")
        return outcomes.failure(
            function, "value_too_large" if too_large else "uncategorized", reason
        )
    return Outcome("ok", _encode({"ok": value}).decode())
