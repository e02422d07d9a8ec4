"""Checks a handler's input and output against its limits and schemas."""

from typing import Any

import msgspec
from msgspec import Raw

from broker.catalog.definitions import Function
from broker.catalog.settings import Settings
from broker.executions import outcomes
from broker.executions.rejection import Rejection
from broker.types.values import TypeMismatch
from journal.model.events import Outcome
from sandbox.guest import (
    GuestResult,
    Returned,
    Threw,
    Trapped,
    describe_out_of_memory,
    describe_timeout,
)

_encode = msgspec.json.Encoder().encode


def check_input(function: Function, given: bytes | Raw, settings: Settings) -> Any:
    """Return a handler's decoded input, or raise a `Rejection`."""
    from broker.realms import schemas

    subject = f"The input of {function.name}"
    if len(given) > settings.handler_value_limit:
        raise Rejection(
            "too_large", settings.excess(f"{subject} is", len(given), "handler_value_limit")
        )
    try:
        value = schemas.read(given)
        if type(value) is not dict:
            raise TypeMismatch("must be an object.")
        return function.schemas[0].check(value, len(given))
    except TypeMismatch as mismatch:
        code = "too_large" if isinstance(mismatch, schemas.OutOfBounds) else "invalid_params"
        raise Rejection(code, f"{function.name}: {mismatch.describe('input')}") from None


def outcome_of(function: Function, guest_result: GuestResult, settings: Settings) -> Outcome:
    """Turn the result of a handler's guest into an outcome, checking its output."""
    from broker.realms import schemas

    if isinstance(guest_result, Trapped):
        guest_result = Trapped(_describe_trap(guest_result), guest_result.timed_out)
    if not isinstance(guest_result, Returned | Threw):
        return outcomes.attempt_result(function, guest_result, settings).outcome
    if (size := len(guest_result.value)) > settings.handler_value_limit:
        reason = settings.excess("Its output is", size, "handler_value_limit")
        return outcomes.failure(function, "value_too_large", reason)
    if isinstance(guest_result, Threw):
        text = bytes(guest_result.value)
        as_string = guest_result.value if text.startswith(b'"') else Raw(_encode(text.decode()))
        threw = Threw(as_string, guest_result.stack)
        return outcomes.attempt_result(function, threw, settings).outcome
    try:
        value = function.schemas[1].check_output(schemas.read(guest_result.value), size)
    except TypeMismatch as mismatch:
        too_large = isinstance(mismatch, schemas.OutOfBounds)
        reason = mismatch.describe("Its output")
        return outcomes.failure(
            function, "value_too_large" if too_large else "uncategorized", reason
        )
    return Outcome("ok", _encode({"ok": value}).decode())


def _describe_trap(trapped: Trapped) -> str:
    """Word a trap for a handler, which has no time limit to raise, and its own memory setting."""
    if trapped.time_limit is not None:
        return describe_timeout(trapped.time_limit)
    if trapped.memory_limit is not None:
        return describe_out_of_memory(trapped.memory_limit, "handler_memory_limit")
    return trapped.reason
