"""Converts between a mock's Python values and those of the app's function that it replaces."""

from typing import TYPE_CHECKING, Any

import msgspec

from sandbox.guest import Returned, Threw
from sandbox.process.guests import to_result
from stele.errors import ValueMismatch
from stele.testing.errors import BadMock, Err
from stele_core.apps import wire

if TYPE_CHECKING:
    from stele.app.functions import AnyFunction


def arguments_of(function: "AnyFunction", params: bytes) -> tuple[list[Any], dict[str, Any]]:
    """Return every argument, defaults included, by position unless it is keyword-only."""
    args, kwargs = function.decode_params(params)
    positional = list(args)
    keywords = {}
    for parameter in function.signature.parameters.values():
        value = kwargs.get(parameter.name, parameter.default)
        if parameter.is_keyword_only:
            keywords[parameter.name] = value
        elif not parameter.is_positional_only:
            positional.append(value)
    return positional, keywords


def is_tests_fault(function: "AnyFunction", error: BaseException) -> bool:
    """Whether a mock's exception is a mistake or a failed check, and not a simulated failure."""
    if isinstance(error, function.raises):
        return False
    is_mistake = isinstance(error, AssertionError | AttributeError | NameError | TypeError)
    return is_mistake or not isinstance(error, Exception)


def ending_of(function: "AnyFunction", value: Any) -> Returned | Threw:
    """Convert what a mock returned or raised. Raises `BadMock` if the function could not."""
    if isinstance(value, Err):
        raise BadMock(
            f"The mock of {function.name} gave {value!r}. A function of a Python app raises "
            "ordinary exceptions, so have the mock raise one."
        )
    if isinstance(value, Exception):
        failure = function.describe_error(value)
        permanent = not failure.retry or function.kind == "workflow"
        ending = wire.Ending("raised", failure.error, failure.traceback, permanent, failure.wait_ms)
        threw = to_result(ending)
        assert isinstance(threw, Threw)
        return threw
    try:
        return Returned(function.encode_result(value))
    except ValueMismatch as mismatch:
        if _is_unconfigured(value) and _returns_none(function):
            return Returned(msgspec.json.encode(None))
        raise BadMock(f"The mock of {function.name} does not fit. {mismatch}") from None


def _is_unconfigured(value: Any) -> bool:
    """Whether it is what a `Mock()` with no `return_value` returns."""
    return type(value).__module__ == "unittest.mock"


def _returns_none(function: "AnyFunction") -> bool:
    try:
        function.encode_result(None)
    except ValueMismatch:
        return False
    return True
