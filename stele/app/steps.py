"""Calls that a workflow makes, and the reading of their answers."""

import sys
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import msgspec

from stele.app.values.codec import Codec
from stele.client.arguments import check_text
from stele.errors import Failed, Rejected
from stele_core.apps.turns import Answer

if TYPE_CHECKING:
    from stele.app.workflow import WorkflowLoop

T = TypeVar("T")

_decode_outcome = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_PLAIN_PARAMS = Codec(Any, "params")


def current_run() -> "WorkflowLoop | None":
    """Returns the workflow whose code is running, if any."""
    active = sys.modules.get("stele.app.workflow.active")  # which a producer never loads
    return active.current_run() if active else None


def refuse_in_workflow(what: str, advice: str) -> None:
    if current_run() is not None:
        raise RuntimeError(
            f"{what} cannot be used in a workflow, as it is not durable. Instead, {advice}."
        )


def call(function: str, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
    """Returns a step that calls any deployed function by its full name, with JSON values."""
    workflow = current_run()
    if workflow is None:
        raise TypeError(
            "stele.call(...) works only in a workflow. Anywhere else, use stele.Client().call(...)."
        )
    if not isinstance(function, str):
        raise TypeError(
            f"stele.call takes a function's name, and was given {function!r}. Call a function of "
            "an app directly, as in `await charge(...)`."
        )
    if args and kwargs:
        raise TypeError("stele.call takes params by position or by name, and not both at once.")
    params = _PLAIN_PARAMS.encode(kwargs or list(args))
    return child(workflow, check_text(function, "function"), params, _plain_result)


def continue_as_new(*args: Any, **kwargs: Any) -> NoReturn:
    """Ends this run of the workflow, and begins the next with these arguments and an empty history.

    It raises an exception that `except Exception` does not catch, so `finally` blocks run first.
    """
    workflow = current_run()
    if workflow is None:
        raise TypeError(
            "stele.continue_as_new(...) works only in a workflow. In an activity, return a value "
            "that tells the workflow to continue."
        )
    workflow.continue_as_new(args, kwargs)


def child(
    workflow: "WorkflowLoop",
    function: str,
    params: bytes,
    result_of: Callable[[bytes, str, str], T],
    priority: int | None = None,
) -> Coroutine[Any, Any, T]:
    """Returns a step that runs a child. `result_of` takes its outcome, traceback and id."""

    def decode(answer: Answer) -> T:
        _raise_if_refused(answer)
        return result_of(bytes(answer.outcome), answer.traceback, answer.id)

    return workflow.call(function, params, decode, priority)


def start(
    workflow: "WorkflowLoop",
    function: str,
    params: bytes,
    options: dict[str, Any],
    run_of: Callable[[str], T],
) -> Coroutine[Any, Any, T]:
    """Returns a step that starts an independent execution. `run_of` takes its id."""

    def decode(answer: Answer) -> T:
        _raise_if_refused(answer)
        return run_of(answer.id)

    return workflow.start(function, params, options, decode)


def ok_json(outcome: bytes) -> bytes | None:
    """Returns the JSON of an outcome's value, or None if it has none."""
    value = _decode_outcome(outcome).get("ok")
    return None if value is None else bytes(value)


def failure(outcome: bytes, traceback: str, id: str) -> Failed:
    return Failed(id, msgspec.json.decode(outcome), traceback)


def _plain_result(outcome: bytes, traceback: str, id: str) -> Any:
    if (json := ok_json(outcome)) is None:
        raise failure(outcome, traceback, id)
    return msgspec.json.decode(json)


def _raise_if_refused(answer: Answer) -> None:
    if answer.refused is not None:
        raise Rejected(answer.refused.code, answer.refused.message)
