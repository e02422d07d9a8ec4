"""Checks a call and builds its new execution, for clients, schedules and workflows alike."""

import contextlib
import hashlib
import secrets
from typing import Annotated, Any

import msgspec

from broker.apps.params import invalid_params, limit_key_value, name_params
from broker.catalog.catalog import Catalog
from broker.catalog.definitions import Function
from broker.executions.rejection import Rejection, check_printable
from broker.realms import handler_values
from broker.types import values
from broker.types.names import snake
from journal.model.events import Created, to_text
from journal.model.records import MAX_INLINE_BYTES
from journal.model.transitions import NewExecution
from stele_core import ids
from stele_core.text import quote, suggest

Params = bytes | msgspec.Raw | None  # as JSON, unless they were left out

_decode_at_most_one = msgspec.json.Decoder(
    Annotated[list[msgspec.Raw], msgspec.Meta(max_length=1)]
).decode
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class CheckedParams(msgspec.Struct, gc=False):
    """Params that fit a function's types, in canonical JSON."""

    params: msgspec.Raw
    partition: str | None = None  # the digest of the value of its limit_key
    request: str | None = None  # the digest that tells a repeat from a conflict


def check_params(
    catalog: Catalog, function: Function, params: Params, repeatable: bool = False
) -> CheckedParams:
    """Check params against a function. This is the slow part, and may run on any thread."""
    settings = catalog.settings
    if params is None:
        params = b"{}" if function.takes_input else b"[]"
    if function.kind == "handler":
        given = [handler_values.check_input(function, params, settings)]
    elif len(params) > settings.value_limit:
        raise Rejection("too_large", settings.excess("The params are", len(params), "value_limit"))
    elif function.native:
        return _check_native(function, params, repeatable)
    elif function.declared:
        given = _check_by_types(function, params, may_be_empty=True)
    elif function.takes_input:
        given = [_check_input(function, params)]
    else:
        given = _check_by_types(function, params)
    checked = CheckedParams(msgspec.Raw(_encode(given)))
    if function.key_position is not None:
        checked.partition = _partition(_limit_key_value(function, given))
    if repeatable:
        checked.request = _request_digest(function, given)
    return checked


def admit(
    catalog: Catalog,
    function: Function,
    id: str,
    params: Params | CheckedParams,
    *,
    start_at: int | None = None,
    missed: int = 0,
    repeatable: bool = False,
    approval: str | None = None,
) -> NewExecution:
    """Build the execution for a call, or raise a `Rejection`. Nothing is stored yet.

    `repeatable` is for an id that the caller chose, and so may send again. A handler is called
    under the approval in force, unless one is given.
    """
    if function.kind == "webhook":
        raise Rejection("invalid_request", f"{function.name} is a webhook. Call it over HTTP.")
    if function.kind == "handler":
        approval = approval or catalog.approval(function)
    if not isinstance(params, CheckedParams):
        params = check_params(catalog, function, params, repeatable)
    name = function.name
    version = function.version
    new = NewExecution(id, name, version, function.kind, function.failure)
    is_plain_call = function.kind == "activity" and start_at is None and not missed
    if is_plain_call and len(params.params) <= MAX_INLINE_BYTES:
        new.params = str(params.params, "utf-8")
    else:
        created = Created(name, version, params.params, start_at, missed, approval)
        if function.kind == "workflow":
            created.seed = secrets.token_hex(16)
        new.created = to_text(created)
    new.on_cancel = function.on_cancel
    new.start_at = start_at
    new.approval = approval
    new.queue = function.queue
    new.retention_ms = function.retention_ms
    new.partition = params.partition
    new.request = params.request
    if function.native:
        new.app = function.app
    elif function.kind == "external" and not function.takes_input:
        new.attempts = function.max_retries + 1
    return new


def admit_root(
    catalog: Catalog,
    function: Function,
    id: str | None,
    params: Params | CheckedParams,
    start_at: int | None = None,
) -> NewExecution:
    """Build a top-level execution, with a generated id if none is given."""
    if function.kind == "stub":
        raise Rejection(
            "invalid_request",
            f"{function.name} is a stub, which only a workflow can call. "
            "To answer one, use the action stub.",
        )
    if id is not None:
        check_id(id)
    return admit(
        catalog, function, id or ids.generate(), params, start_at=start_at, repeatable=bool(id)
    )


def older_version_for(catalog: Catalog, function: Function, params: Params) -> Function | None:
    """Return the newest other served version of a Python function that takes these params.

    During a rolling deploy, callers that are not updated yet still send the old ones.
    """
    for served in reversed(catalog.served.get(function.name, ())):
        if served.version != function.version:
            with contextlib.suppress(Rejection):
                check_params(catalog, served, params)
                return served
    return None


def from_arguments(function: Function, arguments: bytes | msgspec.Raw) -> Params:
    """Convert the argument array of a call in code to params, unwrapping a single input."""
    if not function.takes_input:
        return arguments
    try:
        return next(iter(_decode_at_most_one(arguments)), None)
    except (msgspec.DecodeError, RecursionError):
        raise Rejection("invalid_params", f"{function.name} takes one object.") from None


def check_id(id: str) -> None:
    check_printable("id", id)
    if ids.is_derived(id):
        raise Rejection(
            "invalid_request",
            f"The id {quote(id)} is shaped like a child's or a delay's. Choose one that "
            f"{ids.TOP_LEVEL_RULE}.",
        )


def _limit_key_value(function: Function, given: list[Any]) -> Any:
    value = given[function.key_position or 0] if given else None
    if function.declared and (field := function.declared.key_field):
        return value.get(field) if isinstance(value, dict) else None
    return value


def _partition(key: Any) -> str:
    return hashlib.blake2b(_encode_sorted(key), digest_size=8).hexdigest()


def _request_digest(function: Function, params: Any) -> str:
    text = function.name.encode() + _encode_sorted(params)
    return hashlib.blake2b(text, digest_size=12).hexdigest()


def _check_native(
    function: Function, params: bytes | msgspec.Raw, repeatable: bool
) -> CheckedParams:
    named = name_params(function, params)
    checked = CheckedParams(msgspec.Raw(named.json))
    if function.key_position is not None:
        checked.partition = _partition(limit_key_value(function, named.decoded))
    if repeatable:
        checked.request = _request_digest(function, named.decoded)
    return checked


def _check_by_types(
    function: Function, params: bytes | msgspec.Raw, may_be_empty: bool = False
) -> list[Any]:
    checked: list[Any] = []
    given = None
    try:
        given = values.decode(params)
        if may_be_empty and given in ([], {}):
            return []
        if type(given) is dict:
            given = _by_position(function, given)
        if type(given) is not list:
            raise invalid_params(
                function, f"params must be an array or an object, and is {quote(given)}."
            )
        if len(given) != len(function.params):
            raise invalid_params(
                function, f"Expected {len(function.params)} params, and got {len(given)}."
            )
        for check, value in zip(function.param_checks, given, strict=True):
            checked.append(check(value))
    except values.TypeMismatch as mismatch:
        subject = "params" if given is None else function.params[len(checked)].name
        raise invalid_params(function, mismatch.describe(subject)) from None
    return checked


def _check_input(function: Function, given: bytes | msgspec.Raw) -> Any:
    try:
        value = function.param_checks[0](values.decode(given))
        if type(value) is not dict:
            raise values.TypeMismatch("must be an object.")
    except values.TypeMismatch as mismatch:
        raise Rejection(
            "invalid_params", mismatch.describe(f"The input of {function.name}")
        ) from None
    return value


def _by_position(function: Function, given: dict[str, Any]) -> list[Any]:
    """Put params that were given by name in the order of the function's signature."""
    params = {snake(param.name): param for param in function.params}
    named = {snake(key): value for key, value in given.items()}
    if len(named) < len(given):
        raise invalid_params(function, "A param is given twice, in two spellings.")
    if function.declared and named.keys() != params.keys():
        raise invalid_params(function, "Give its one input in an array, as in [{…}].")
    for key in named:
        if key not in params:
            raise invalid_params(function, f"There is no param {quote(key)}.{suggest(key, params)}")
    for key, param in params.items():
        if key not in named and param.type.kind != "option":
            raise invalid_params(function, f"The param {key} is missing.")
    return [named.get(key) for key in params]
