"""Finds the part of a value that JSON changes, or cannot hold.

Its messages give paths and types, and never a value, which may be a secret.
"""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

import pydantic
import pydantic_core

_SCALARS = frozenset({str, int, bool, bytes, type(None)})
_SECRETS = pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret
_MAX_DEPTH = 200
_ABSENT = object()


class Difference(Exception):
    """The part at `path` has `problem`."""

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem = problem
        self.path = path


def compare(sent: Any, received: Any, allow_sequences: bool) -> None:
    """Raises `Difference` unless `received` can stand for `sent`.

    With `allow_sequences`, which is for a `Sequence` annotation, a tuple may come back as a list.
    """
    kind = type(sent)
    if kind is type(received):
        if kind in _SCALARS and sent == received:
            return
    elif not _may_become(sent, received, allow_sequences):
        _check_alone(sent)
        raise Difference(_changed_type(sent, received))
    if isinstance(sent, list | tuple | deque):
        if len(sent) != len(received):
            raise Difference("would come back with another length.")
        pairs: Iterable[tuple[Any, Any, Any]] = zip(range(len(sent)), sent, received, strict=True)
    elif (members := members_of(sent)) is not None:
        pairs = _pair_members(members, members_of(received) or {})
    else:
        _compare_whole(sent, received)
        return
    for step, before, after in pairs:
        try:
            compare(before, after, allow_sequences)
        except Difference as difference:
            difference.path = format_step(step) + difference.path
            raise


def find_unencodable(value: Any, with_bytes: bool, depth: int = 0) -> None:
    """Raises `Difference` for the first part that has no JSON form, if there is one.

    `with_bytes` counts binary data as such a part, as it is if it has no annotation.
    """
    if depth > _MAX_DEPTH:
        raise RecursionError
    _check_alone(value)
    if isinstance(value, list | tuple | deque):
        members: Mapping[Any, Any] | None = dict(enumerate(value))
    else:
        members = members_of(value, private=False)
    for step, member in (members or {}).items():
        try:
            find_unencodable(member, with_bytes, depth + 1)
        except Difference as difference:
            difference.path = format_step(step) + difference.path
            raise
    if members is None and not hasattr(value, "__get_pydantic_core_schema__"):
        try:
            pydantic_core.to_json(value, bytes_mode="utf8" if with_bytes else "base64")
        except ValueError:
            if isinstance(value, str):
                raise Difference("has a lone surrogate, which UTF-8 cannot hold.") from None
            if isinstance(value, bytes):
                raise Difference("is of type bytes. Annotate it as bytes, or convert it.") from None
            name = type(value).__name__
            raise Difference(f"is of type {name}, which has no JSON form. Convert it.") from None


def format_step(step: object) -> str:
    return f".{step:.80}" if isinstance(step, str) else f"[{step!s:.80}]"


def _check_alone(value: Any) -> None:
    """Raises for a value that no annotation could carry."""
    if isinstance(value, float) and not math.isfinite(value):
        raise Difference(f"is {float(value)}, which JSON cannot hold. Use None or a string.")
    if isinstance(value, _SECRETS):
        raise Difference(
            f"is a {type(value).__name__}, which would come back as asterisks. Values are "
            "stored, so pass the secret's name and read it in the activity."
        )


def _may_become(sent: Any, received: Any, allow_sequences: bool) -> bool:
    """Whether a change of type loses nothing, as from a `defaultdict` to a `dict`."""
    kind = type(received)
    if isinstance(sent, bool):
        return False
    if kind is float:
        return isinstance(sent, int | float)
    if kind is Decimal:
        return isinstance(sent, int | Decimal)  # as the sum of no amounts is 0
    if kind in (set, frozenset):
        return isinstance(sent, set | frozenset)
    if kind is dict:
        return isinstance(sent, Mapping)
    if kind is list:
        return isinstance(sent, list) or (allow_sequences and isinstance(sent, tuple))
    if isinstance(received, datetime):
        return isinstance(sent, datetime)
    if generic := getattr(kind, "__pydantic_generic_metadata__", None):
        return type(sent) is generic["origin"]  # as Page(...) is for Page[int]
    return kind in (str, int, bytes) and isinstance(sent, kind)


def _changed_type(sent: Any, received: Any) -> str:
    before, after = type(sent).__name__, type(received).__name__
    if isinstance(sent, dict) and members_of(received) is not None:
        return f"is a dict, and must be of type {after}. Write {after}(...) with those fields."
    problem = f"is of type {before}, and would come back as {after}"
    if isinstance(sent, type(received)):
        kept = members_of(received) or {}
        if lost := [name for name in members_of(sent) or {} if name not in kept]:
            problem += f", without {', '.join(lost)}"
    return f"{problem}. Annotate it as {before}, or convert it."


def members_of(value: Any, *, private: bool = True) -> Mapping[Any, Any] | None:
    """The keys or fields of a value that has them."""
    if type(value) is dict:
        return value
    kind = type(value)
    if hasattr(kind, "__pydantic_fields_set__"):
        fields = {name: value.__dict__.get(name) for name in kind.__pydantic_fields__}
        fields.update(value.__pydantic_extra__ or {})
        if private and value.__pydantic_private__:
            # An object that equals only itself, such as a lock, is made anew for each instance.
            for name, attribute in value.__pydantic_private__.items():
                if attribute is None or not _equals_only_itself(attribute):
                    fields[name] = attribute
        return fields
    if hasattr(kind, "__dataclass_fields__"):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
    return value if isinstance(value, Mapping) else None


def _pair_members(
    sent: Mapping[Any, Any], received: Mapping[Any, Any]
) -> Iterable[tuple[Any, Any, Any]]:
    for key, before in sent.items():
        after = received.get(key, _ABSENT)
        if after is not _ABSENT:
            yield key, before, after
        elif isinstance(key, str):
            raise Difference("would be lost. Add it to the annotation.", format_step(key))
        else:
            name = type(key).__name__
            raise Difference(
                f"has a key of type {name}, which would not come back as one. Annotate it as "
                f"dict[{name}, ...], or use strings."
            )


def _equals_only_itself(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__


def _has_changing_offset(value: datetime) -> bool:
    return value.tzinfo is not None and value.tzinfo.utcoffset(None) is None


def _compare_whole(sent: Any, received: Any) -> None:
    if isinstance(sent, datetime):
        # By its parts, as a time in a repeated hour never equals one in another zone.
        is_same = sent.replace(tzinfo=None) == received.replace(tzinfo=None)
        is_same = is_same and sent.utcoffset() == received.utcoffset()
        if is_same and _has_changing_offset(sent) and not _has_changing_offset(received):
            raise Difference(
                "has a time zone that would come back as a fixed offset, which is wrong after a "
                "clock change. Convert it with astimezone(UTC). If the receiver needs the zone, "
                "pass that too, annotated as ZoneInfo."
            )
    elif _equals_only_itself(sent):
        is_same = getattr(sent, "__dict__", None) == getattr(received, "__dict__", None)
    else:
        equality = sent == received
        is_same = equality if isinstance(equality, bool) else equality.all()  # an array
    if not is_same or isinstance(sent, float):
        _check_alone(sent)
    if not is_same:
        raise Difference(
            "would come back with another value. It is left out of the JSON, is too precise for "
            "its annotation, or is changed by a validator or a serializer."
        )
