"""Matches a call's params to a Python function's parameters. The app itself checks their types."""

from typing import Any, NamedTuple

import msgspec

from broker.catalog.definitions import Function
from broker.executions.rejection import Rejection
from broker.types import values
from stele_core.apps.description import UNSET_PARAM
from stele_core.text import plural, quote, suggest

_split = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode


class NamedParams(NamedTuple):
    """Params by name, without the defaults that were left out."""

    json: bytes  # with each number as it was written, which a Decimal needs
    decoded: dict[str, Any]


def name_params(function: Function, params: bytes | msgspec.Raw) -> NamedParams:
    """Return params by name, or raise a `Rejection` if they do not match the parameters."""
    assert function.native is not None
    try:
        decoded = values.decode_any(params)
    except values.TypeMismatch as mismatch:
        raise invalid_params(function, mismatch.describe("params")) from None
    if type(decoded) not in (list, dict):
        raise invalid_params(
            function, f"params must be an array or an object, and is {quote(decoded)}."
        )
    names = [param.name for param in function.params]
    if type(decoded) is dict:
        json = bytes(params)
    elif decoded and not function.is_published:
        raise Rejection(
            "unknown_function",
            f"No worker has published {function.name} yet. Until then, give its params by name.",
        )
    elif len(decoded) > len(names):
        most = plural(len(names), "param")
        raise invalid_params(function, f"Expected at most {most}, and got {len(decoded):,}.")
    else:
        json = msgspec.json.encode(dict(zip(names, _split(params), strict=False)))
        decoded = dict(zip(names, decoded, strict=False))
    if function.is_published:
        _check_names(function, names, decoded)
    return NamedParams(msgspec.json.format(json, indent=-1), decoded)


def limit_key_value(function: Function, given: dict[str, Any]) -> Any:
    """Return the value of the parameter that `limit_key` names, which may be its default."""
    assert function.native is not None and function.limit_key is not None
    if function.limit_key in given:
        return given[function.limit_key]
    return msgspec.json.decode(function.native.defaults[function.limit_key] or "null")


def _check_names(function: Function, names: list[str], given: dict[str, Any]) -> None:
    assert function.native is not None
    for name in given:
        if name not in names and name != UNSET_PARAM:
            raise invalid_params(
                function, f"There is no param {quote(name)}.{suggest(name, names)}"
            )
    for name in names:
        if name not in given and name not in function.native.defaults:
            raise invalid_params(function, f"The param {name} is missing.")


def invalid_params(function: Function, problem: str) -> Rejection:
    """Return the refusal of a call's params, which shows the function's signature."""
    return Rejection("invalid_params", f"{problem} The function is {function}.")
