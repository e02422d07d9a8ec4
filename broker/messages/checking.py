"""Checks a message as far as the broker can. The workflow that receives it checks its type."""

import hashlib
from collections.abc import Iterable

import msgspec

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import Function
from broker.executions.rejection import Rejection, check_printable
from broker.executions.requests import Invocation
from broker.messages.schema_fit import check_fit
from broker.types import values
from journal.model.transitions import NewExecution, Requester, RunRequest, SendMessage
from stele_core.apps.description import MESSAGE_NAME, MESSAGE_NAME_RULE
from stele_core.text import quote, suggest

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def check_message(
    catalog: Catalog, request: Invocation, source: Requester, new: NewExecution | None
) -> SendMessage:
    """Returns the transition that sends a message, and begins `new` if the id has no open run."""
    name = request.name
    key = request.key
    if new is not None:
        check_name(name, *catalog.served.get(new.name, ()), catalog.functions[new.name])
    if not MESSAGE_NAME.fullmatch(name):
        raise Rejection("invalid_request", f"The name {quote(name)} must be {MESSAGE_NAME_RULE}.")
    check_printable("key", key)
    decoded = decode_value(catalog, request.value)
    value = msgspec.json.format(request.value, indent=-1).decode()
    receivers = catalog.receivers.get(name, {})
    if request.of is not None:
        receivers = {request.of: True} if request.of in receivers else {}
    step = SendMessage(request.id or "", name, value, receivers, source, catalog.revision, key)
    if key is not None:
        canonical = _encode_sorted((name, decoded))
        step.digest = hashlib.blake2b(canonical, digest_size=8).hexdigest()
    if new is not None:
        step.start = RunRequest(new, (request.params or b"{}").decode())
    return step


def check_name(name: str, *versions: Function) -> None:
    """Refuses a name that none of these versions of one function declares."""
    function = versions[-1]
    if function.kind == "workflow" and not function.is_published:
        return  # what it declares is not known yet
    declared = {name for version in versions for name in version.messages}
    if name in declared:
        return
    if not declared:
        raise Rejection(
            "invalid_request",
            f"{function.name} takes no messages. Only a workflow that declares them does, as in "
            "@app.workflow(messages=[...]).",
        )
    meant = next((other for other in sorted(declared) if other.lower() == name.lower()), name)
    hint = suggest(meant, declared) or f" It takes {', '.join(sorted(declared))}."
    raise Rejection("invalid_request", f"{function.name} has no message {quote(name)}.{hint}")


def misfit(name: str, value: object, versions: Iterable[Function]) -> Rejection | None:
    """Returns the refusal of a value that fits none of the versions that declare its message."""
    rejection = None
    for version in versions:
        if name in version.messages:
            try:
                check_fit(version.messages[name], value)
            except values.TypeMismatch as mismatch:
                problem = mismatch.describe("value")
                rejection = Rejection(
                    "invalid_params", f"The message {name} does not fit: {problem}"
                )
            else:
                return None
    return rejection


def decode_value(catalog: Catalog, json: bytes) -> object:
    """Decodes a message's value, or refuses one that is too large or too deep."""
    settings = catalog.settings
    if len(json) > settings.value_limit:
        raise Rejection("too_large", settings.excess("The value is", len(json), "value_limit"))
    try:
        return values.decode_any(json)
    except values.TypeMismatch as mismatch:
        raise Rejection("invalid_params", mismatch.describe("value")) from None
