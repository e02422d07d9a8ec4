"""Python callables that stand in for functions, held to those functions' types."""

import asyncio
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from broker.catalog.definitions import Function
from broker.catalog.settings import Settings
from broker.executions import outcomes
from broker.realms import handler_values
from sandbox.guest import Faulted, Returned, Threw
from stele.errors import ValueMismatch
from stele.testing import app_mocks
from stele.testing.bridge import Bridge
from stele.testing.errors import BadMock, Err
from stele_core.exact_json import Unencodable, encode

if TYPE_CHECKING:
    from stele.app.functions import AnyFunction


class Mocks:
    """A test's mocks by function name, and the errors that they caused."""

    def __init__(self, bridge: Bridge) -> None:
        self.by_name: dict[str, Callable[..., Any]] = {}
        self.app_functions: dict[str, AnyFunction] = {}  # whose mocks use Python values
        self._bridge = bridge
        self.faults: list[BaseException] = []

    def fail(self, fault: BaseException) -> Faulted:
        """End the execution with no retry, and keep the fault for the test."""
        self.faults.append(fault)
        return Faulted(f"The test failed here: {fault!r}")

    def raise_fault(self) -> None:
        """Raise the first recorded fault, as later ones tend to follow from it."""
        __tracebackhide__ = True
        faults = self.faults
        self.faults = []
        if faults:
            raise faults[0]

    async def call(self, function: Function, params: bytes) -> Returned | Threw | Faulted:
        mock = self.by_name[function.name]
        declared = self.app_functions.get(function.name)
        keywords: dict[str, Any] = {}
        if declared is None:
            arguments = msgspec.json.decode(params)
        else:
            try:
                arguments, keywords = app_mocks.arguments_of(declared, params)
            except ValueMismatch as mismatch:
                return app_mocks.ending_of(declared, mismatch)

        def attempt() -> Any:
            try:
                return mock(*arguments, **keywords)
            except (StopIteration, StopAsyncIteration):  # which no future can carry
                return BadMock(f"The mock of {function.name} has run out of side_effect values.")
            except BaseException as raised:  # pytest.fail raises no Exception
                return raised

        value = await self._bridge.on_test_thread(attempt)
        try:
            if inspect.isawaitable(value):
                value = await value
        except asyncio.CancelledError:
            raise
        except BaseException as raised:
            value = raised
        is_raised = isinstance(value, BaseException) and not isinstance(value, Err)
        if is_raised and (declared is None or app_mocks.is_tests_fault(declared, value)):
            value.add_note(f"In the mock of {function.name}, called with {arguments}.")
            return self.fail(value)
        try:
            if declared is not None:
                return app_mocks.ending_of(declared, value)
            return ending_of(function, value, "The mock of")
        except BadMock as fault:
            return self.fail(fault)


def ending_of(function: Function, value: Any, source: str) -> Returned | Threw:
    """Convert a value or an `Err` to a guest's ending. Raises `BadMock` if its type is wrong."""
    ending: Returned | Threw
    subject = f"{source} {function.name}"
    try:
        if isinstance(value, Err):
            if function.returns.of[1] is None and value.value is not None:
                raise BadMock(f"{subject} gave {value!r}, but it has no error type. Give Err().")
            ending = Threw(msgspec.Raw(encode(value.value, "error")))
        elif function.returns.of[0] is None:
            ending = Returned(b"null")
        elif value is None and function.kind == "external" and function.takes_input:
            ending = Returned(b"{}")
        else:
            ending = Returned(encode(value, "result"))
    except Unencodable as error:
        raise BadMock(
            f"{subject} gave {value!r}, which has no JSON form: {error} "
            f"It returns {function.returns}."
        ) from None
    if function.kind == "handler":
        outcome = handler_values.outcome_of(function, ending, Settings())
    else:
        outcome = outcomes.attempt_result(function, ending, Settings()).outcome
    if failure := msgspec.json.decode(outcome.json).get("execution_failed"):
        raise BadMock(f"{subject} does not fit. {failure['reason']}")
    return ending
