"""Decodes a task's variables by the annotations of the function that takes them."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from stele.external.decoders import Decoder, decoder_for


class ParameterMismatch(Exception):
    """A variable does not fit the annotation of its parameter."""


class Parameters:
    """The annotated parameters of one function."""

    def __init__(self, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        """Raise `TypeError` for an annotation that nothing can be decoded as.

        An annotation that is a string may name the function's globals, or `local_names`.
        """
        self._named: dict[str, tuple[Any, Decoder]] = {}
        self._others: tuple[Any, Decoder] = Any, decoder_for(Any)  # for **keywords
        try:
            parameters = inspect.signature(function).parameters
        except ValueError:  # some built-in functions have no signature
            return
        for name, parameter in parameters.items():
            try:
                annotation = _resolve(parameter, _globals_of(function), local_names)
                expected = annotation, decoder_for(annotation)
            except (NameError, AttributeError, SyntaxError, TypeError) as error:
                owner = getattr(function, "__qualname__", function)
                raise TypeError(
                    f"The parameter {name} of {owner} cannot be decoded by its annotation: "
                    f"{error}. Define that type at run time, simplify it, or leave it out."
                ) from None
            if parameter.kind is parameter.VAR_KEYWORD:
                self._others = expected
            else:
                self._named[name] = expected

    def decode(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments for these variables, or raise `ParameterMismatch`."""
        return {name: self._decode_one(name, value) for name, value in variables.items()}

    def _decode_one(self, name: str, value: Any) -> Any:
        annotation, decode = self._named.get(name, self._others)
        try:
            return decode(value, "$")
        except msgspec.ValidationError as error:
            problem = str(error).replace("`$", f"`{name}")
            raise ParameterMismatch(
                f"The parameter {name} does not fit its annotation, "
                f"{inspect.formatannotation(annotation)}: {problem}."
            ) from None


def _resolve(
    parameter: inspect.Parameter, global_names: dict[str, Any], local_names: Mapping[str, Any]
) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    # One at a time, so that a return type imported only for the type checker does no harm.
    holder = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    hints = typing.get_type_hints(holder, global_names, dict(local_names), include_extras=True)
    annotation = hints["value"]
    if parameter.default is None:
        return typing.Optional[annotation]  # noqa: UP045  # not every annotation supports `|`
    return annotation


def _globals_of(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _globals_of(function.func)
    if hasattr(function, "__globals__"):
        return dict(function.__globals__)
    module = sys.modules.get(getattr(function, "__module__", ""))
    return vars(module) if module else {}
