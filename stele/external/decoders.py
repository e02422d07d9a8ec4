"""Converts JSON values to annotated Python types, without dropping or changing anything."""

import dataclasses
import types
import typing
from collections import abc
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import inspect as schema

# Takes a value and its path, such as `$.lines[0]`. Raises `msgspec.ValidationError`.
Decoder = Callable[[Any, str], Any]

EXACT_DIGITS = 15  # a float keeps any decimal number of this many significant digits

_RECORDS = schema.DataclassType | schema.TypedDictType | schema.StructType
_OBJECTS = _RECORDS | schema.DictType
_ARRAYS = schema.CollectionType | schema.TupleType | schema.NamedTupleType
_BINARY = schema.BytesType | schema.ByteArrayType | schema.MemoryViewType


def decoder_for(annotation: Any, records: dict[Any, Decoder] | None = None) -> Decoder:
    """Return the decoder for an annotation, or raise `TypeError` if nothing can be decoded as it.

    `records` has the decoders that are being built, so that a record may refer to itself.
    """
    try:
        return partial(_convert, annotation, schema.type_info(annotation))
    except TypeError:
        # msgspec refuses a union whose members look alike in JSON, and any type that holds one.
        decoder = _decoder_by_parts(annotation, {} if records is None else records)
        if decoder is None:
            raise
        return decoder


def _decoder_by_parts(annotation: Any, records: dict[Any, Decoder]) -> Decoder | None:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is None:
        return _record_decoder(annotation, records)
    if origin is typing.Annotated:
        return decoder_for(arguments[0], records)
    parts = [decoder_for(argument, records) for argument in arguments if argument is not ...]
    if origin in (typing.Union, types.UnionType):
        return partial(_decode_union, parts)
    if origin in (dict, abc.Mapping, abc.MutableMapping):
        return partial(_decode_dict, parts[0], parts[1])
    if origin is tuple and ... not in arguments:
        return partial(_decode_tuple, parts)
    if origin in (list, tuple, set, frozenset):
        return partial(_decode_collection, origin, parts[0])
    if origin in (abc.Sequence, abc.MutableSequence, abc.Collection):
        return partial(_decode_collection, list, parts[0])
    return None


def _record_decoder(cls: Any, records: dict[Any, Decoder]) -> Decoder | None:
    if not (dataclasses.is_dataclass(cls) or typing.is_typeddict(cls)):
        return None
    if cls not in records:
        fields: dict[str, Decoder] = {}
        records[cls] = partial(_decode_record, cls, fields)
        for name, hint in typing.get_type_hints(cls).items():
            if typing.get_origin(hint) is not typing.ClassVar:
                fields[name] = decoder_for(hint, records)
    return records[cls]


def _convert(annotation: Any, shape: schema.Type, value: Any, path: str) -> Any:
    prepared = _prepare(value, shape, path)
    try:
        return msgspec.convert(prepared, annotation, str_keys=True, dec_hook=_construct)
    except msgspec.ValidationError as error:
        problem = str(error)
        if path != "$" and "`$" not in problem:
            problem += " - at `$`"
        raise msgspec.ValidationError(problem.replace("`$", f"`{path}")) from None


def _decode_union(members: list[Decoder], value: Any, path: str) -> Any:
    problems = []
    for decode in members:
        try:
            return decode(value, path)
        except msgspec.ValidationError as error:
            problems.append(str(error))
    raise msgspec.ValidationError("; ".join(dict.fromkeys(problems)))


def _decode_dict(decode_key: Decoder, decode_item: Decoder, value: Any, path: str) -> Any:
    items = _as_object(value, path).items()
    return {decode_key(key, path): decode_item(item, f"{path}.{key}") for key, item in items}


def _decode_collection(cls: Any, decode: Decoder, value: Any, path: str) -> Any:
    return cls(decode(item, f"{path}[{n}]") for n, item in enumerate(_as_array(value, path)))


def _decode_tuple(parts: list[Decoder], value: Any, path: str) -> Any:
    if len(_as_array(value, path)) != len(parts):
        raise msgspec.ValidationError(f"`{path}` has {len(value)} items, not {len(parts)}")
    return tuple(parts[n](item, f"{path}[{n}]") for n, item in enumerate(value))


def _decode_record(cls: Any, fields: dict[str, Decoder], value: Any, path: str) -> Any:
    decoded = {}
    for name, item in _as_object(value, path).items():
        if name not in fields:
            raise msgspec.ValidationError(f"{cls.__name__} has no field for `{path}.{name}`")
        decoded[name] = fields[name](item, f"{path}.{name}")
    required: frozenset[str] = getattr(cls, "__required_keys__", frozenset())
    if missing := required - decoded.keys():
        raise msgspec.ValidationError(f"`{path}.{min(missing)}` is missing")
    try:
        return cls(**decoded)
    except (TypeError, ValueError) as error:
        raise msgspec.ValidationError(f"{error} - at `{path}`") from None


def _as_object(value: Any, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise msgspec.ValidationError(f"`{path}` is not an object")
    return value


def _as_array(value: Any, path: str) -> list[Any]:
    if not isinstance(value, list):
        raise msgspec.ValidationError(f"`{path}` is not an array")
    return value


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
    if isinstance(shape, schema.DecimalType) and _may_be_rounded(value):
        raise _rounding_error(f"`{path}`")
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole and isinstance(shape, schema.IntType) else value


def _may_be_rounded(value: Any) -> bool:
    """Whether a value is a float that may differ from the number that its sender wrote."""
    if not isinstance(value, float):
        return False
    return abs(value) >= 10**EXACT_DIGITS or float(f"{value:.{EXACT_DIGITS}g}") != value


def _rounding_error(subject: str) -> msgspec.ValidationError:
    return msgspec.ValidationError(
        f"{subject} is a number of more than {EXACT_DIGITS} significant digits, which may have "
        "been rounded. Send a Decimal as a string"
    )


def _leaves(value: Any, path: str = "") -> abc.Iterator[tuple[str, Any]]:
    """Yield each scalar in a value, with its path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(value, list | tuple | set | frozenset):
        for n, item in enumerate(value):
            yield from _leaves(item, f"{path}[{n}]")
    else:
        yield path, value


def _construct_model(cls: Any, value: Any) -> Any:
    """Make a pydantic model by its own rules, but refuse a Decimal from a rounded float."""
    model = cls.model_validate_json(msgspec.json.encode(value))
    rounded = {Decimal(repr(leaf)) for _, leaf in _leaves(value) if _may_be_rounded(leaf)}
    for path, leaf in _leaves(model.model_dump()) if rounded else ():
        if isinstance(leaf, Decimal) and leaf in rounded:
            raise _rounding_error(f"{cls.__name__}{path}")
    return model


def _member_for(value: Any, union: schema.UnionType) -> schema.Type:
    """Return the member of a union that a value will be decoded as, as far as its kind shows."""
    members = [
        member.type if isinstance(member, schema.Metadata) else member for member in union.types
    ]
    preferred: tuple[Any, ...] = schema.FloatType, schema.IntType
    if _may_be_rounded(value):
        preferred = schema.FloatType, schema.DecimalType, schema.IntType
    elif isinstance(value, dict):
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
    if hasattr(kind, "model_validate_json"):
        return _construct_model(kind, value)
    if isinstance(value, kind):
        return value
    if issubclass(kind, type(value)) or (issubclass(kind, PurePath) and isinstance(value, str)):
        return kind(value)
    raise TypeError(f"a JSON value cannot be made into a {kind.__name__}")
