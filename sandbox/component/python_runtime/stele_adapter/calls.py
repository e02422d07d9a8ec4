"""Wraps the functions of `wit_world.imports`, to check their arguments and raise every failure."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from componentize_py_types import Err
from wit_world.imports import stele_host

from stele_adapter import checks, format_2, signed_bytes


class Cancelled(BaseException):
    """The workflow was cancelled. Like KeyboardInterrupt, it passes `except Exception`."""


def wrap_imports(interfaces: dict[str, dict[str, Any]]) -> None:
    """Wraps each imported function. `interfaces` describes them, by module and by name."""
    for module_name, functions in interfaces.items():
        module = importlib.import_module(f"wit_world.imports.{module_name}")
        for name, description in functions.items():
            setattr(module, name, _wrap(getattr(module, name), module_name, description))


def _wrap(function: Any, module_name: str, description: dict[str, Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    subjects = [f"{module_name}.{function.__name__}(): {name}" for name in signature.parameters]
    param_checks = [checks.checker(type) for type in description["params"]]
    returns = description["returns"]
    gives_outcome = description["gives_outcome"]
    has_signed_bytes = signed_bytes.occur_in(returns)
    ok_type, error_type = checks.sides_of(returns)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(subjects):
            args = signature.bind(*args, **kwargs).args
        try:
            args = tuple(map(checks.apply, param_checks, args, subjects))
        except TypeError:
            if not format_2.replaying:
                raise
        try:
            result = _call_host(function, args)
        except Err as error:
            if has_signed_bytes and not format_2.replaying:
                error.value = signed_bytes.to_lists(error_type, error.value)
            if not stele_host.take_cancellation():
                raise
            raise Cancelled("The workflow was cancelled.") from None
        if format_2.replaying:
            return result
        if has_signed_bytes:
            result = signed_bytes.to_lists(ok_type, result)
        if gives_outcome and isinstance(result, Err):
            if stele_host.take_cancellation():
                raise Cancelled("The workflow was cancelled.")
            # A new one, as `result` would tie this frame and its join set into a cycle.
            raise Err(result.value)
        return result

    return call


def _call_host(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    try:
        return function(*args)
    finally:
        if format_2.replaying:
            format_2.update()
