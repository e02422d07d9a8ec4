"""Decodes a task's variables by the annotations of the function that takes them."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import inspect as schema

_RECORDS = schema.DataclassType | schema.TypedDictType | schema.StructType
_OBJECTS = _RECORDS | schema.DictType
_ARRAYS = schema.CollectionType | schema.TupleType | schema.NamedTupleType
_BINARY = schema.BytesType | schema.ByteArrayType | schema.MemoryViewType


class ParameterMismatch(Exception):
    """A variable does not fit the annotation of its parameter."""


class Parameters:
    """The annotated parameters of one function."""

    def __init__(self, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        """Raise `TypeError` for an annotation that nothing can be decoded as.

        An annotation that is a string may name the function's globals, or `local_names`.
        """
        self._named: dict[str, tuple[Any, schema.Type]] = {}
        self._others: tuple[Any, schema.Type] = Any, schema.AnyType()  # for **keywords
        try:
            parameters = inspect.signature(function).parameters
        except ValueError:  # some built-in functions have no signature
            return
        for name, parameter in parameters.items():
            try:
                annotation = _resolve(parameter, _globals_of(function), local_names)
                expected = annotation, schema.type_info(annotation)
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
        annotation, shape = self._named.get(name, self._others)
        try:
            prepared = _prepare(value, shape, "$")
            return msgspec.convert(prepared, annotation, str_keys=True, dec_hook=_construct)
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


def _prepare(value: Any, shape: schema.Type, path: str) -> Any:
    """Read a `list<u8>` as bytes and 2.0 as an int, and refuse fields that msgspec would drop."""
    if isinstance(shape, schema.Metadata):
        return _prepare(value, shape.type, path)
    if isinstance(shape, schema.UnionType):
        return _prepare(value, _member_for(value, shape), path)
    if isinstance(value, dict):
        return _prepare_object(value, shape, path)
    if isinstance(value, list):
        return _prepare_array(value, shape, path)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole and isinstance(shape, schema.IntType) else value


def _member_for(value: Any, union: schema.UnionType) -> schema.Type:
    """Return the member of a union that a value will be decoded as, as far as its kind shows."""
    members = [
        member.type if isinstance(member, schema.Metadata) else member for member in union.types
    ]
    preferred: tuple[Any, ...] = schema.FloatType, schema.IntType
    if isinstance(value, dict):
        preferred = (_OBJECTS,)
    elif isinstance(value, list):
        preferred = _ARRAYS, _BINARY
    for kind in preferred:
        fitting: list[schema.Type] = [member for member in members if isinstance(member, kind)]
        if len(fitting) == 1:
            return fitting[0]
    return schema.AnyType()


def _prepare_object(value: dict[str, Any], shape: schema.Type, path: str) -> dict[str, Any]:
    if isinstance(shape, schema.DictType):
        return {k: _prepare(item, shape.value_type, f"{path}.{k}") for k, item in value.items()}
    if not isinstance(shape, _RECORDS):
        return value
    fields = {field.encode_name: field.type for field in shape.fields}
    if isinstance(shape, schema.StructType) and shape.tag_field:
        fields[shape.tag_field] = schema.AnyType()
    if unknown := [key for key in value if key not in fields]:
        raise msgspec.ValidationError(
            f"{shape.cls.__name__} has no field for `{path}.{unknown[0]}`"
        )
    return {k: _prepare(item, fields[k], f"{path}.{k}") for k, item in value.items()}


def _prepare_array(value: list[Any], shape: schema.Type, path: str) -> list[Any] | bytes:
    if isinstance(shape, _BINARY):
        is_binary = all(type(item) is int and 0 <= item <= 255 for item in value)
        return bytes(value) if is_binary else value
    if isinstance(shape, schema.CollectionType):
        shapes = [shape.item_type] * len(value)
    elif isinstance(shape, schema.TupleType):
        shapes = list(shape.item_types)
    elif isinstance(shape, schema.NamedTupleType):
        shapes = [field.type for field in shape.fields]
    else:
        return value
    if len(value) > len(shapes):
        raise msgspec.ValidationError(f"`{path}` has {len(value)} items, not {len(shapes)}")
    return [_prepare(item, shapes[n], f"{path}[{n}]") for n, item in enumerate(value)]


def _construct(annotation: Any, value: Any) -> Any:
    """Make a value of a class that msgspec does not know."""
    kind = typing.get_origin(annotation) or annotation
    if hasattr(kind, "model_validate_json"):  # a pydantic model, which has rules of its own
        return kind.model_validate_json(msgspec.json.encode(value))
    if isinstance(value, kind):
        return value
    if issubclass(kind, type(value)) or (issubclass(kind, PurePath) and isinstance(value, str)):
        return kind(value)
    raise TypeError(f"a JSON value cannot be made into a {kind.__name__}")
