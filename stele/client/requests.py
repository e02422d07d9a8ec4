"""Builds the entries that a client adds to the invocations stream."""

import secrets
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec

from stele.client.arguments import (
    Params,
    SubmitOptions,
    Time,
    check_submit_options,
    check_text,
    encode_options,
    encode_params,
    encode_past_time,
    encode_time,
)
from stele.client.channel import PendingRequest
from stele.client.replies import Outcome
from stele_core.exact_json import encode
from stele_core.ids import generate_many
from stele_core.redis.sharding import debounced_id
from stele_core.tracing import traceparent


def submissions(
    function: str,
    params: Iterable[Params],
    ids: Iterable[str] | None,
    at: Time | None,
    given: SubmitOptions,
    shards: int,
    app: str | None = None,
    kind: str = "activity",
) -> list[PendingRequest]:
    shared = ["function", check_text(function, "function")]
    if at is not None:
        shared += "at", encode_time(at)
    if app is not None:
        shared += "app", app
    if kind != "activity":
        shared += "kind", kind
    if parent := traceparent.of_caller():
        shared += "traceparent", parent
    options = check_submit_options(given) if given else None
    if options is not None:
        shared += encode_options(options)
    encoded = [() if item is None else ("params", encode_params(item)) for item in params]
    if ids is None and options is not None and options.debounce_key is not None:
        ids = [debounced_id(options.debounce_key, shards) for _ in encoded]
    # Chosen before the first send, so that sending again is safe.
    chosen = generate_many(len(encoded)) if ids is None else [check_text(id, "id") for id in ids]
    if len(chosen) != len(encoded):
        raise ValueError(f"ids has {len(chosen)} items, and params has {len(encoded)}.")
    return [
        PendingRequest("submit", id, *shared, *item)
        for item, id in zip(encoded, chosen, strict=True)
    ]


def message(
    id: str,
    name: str,
    value: Any,
    key: str | None,
    function: str | None,
    params: Params,
    options: SubmitOptions,
    app: str | None,
    of: str | None,
) -> PendingRequest:
    # Without a key, our resend after a lost reply would be a second message.
    key = secrets.token_hex(12) if key is None else check_text(key, "key")
    fields: list[str | bytes] = ["name", check_text(name, "name"), "key", key]
    if value is not None:
        is_json = isinstance(value, msgspec.Raw)
        fields += "value", bytes(value) if is_json else encode(value, "value")
    if function is not None:
        fields += "function", check_text(function, "function")
    if params is not None:
        fields += "params", encode_params(params)
    fields += encode_options(check_submit_options(options))
    if app is not None:
        fields += "app", app
    if of is not None:
        fields += "of", check_text(of, "of")
    if function is not None and (parent := traceparent.of_caller()):
        fields += "traceparent", parent
    return PendingRequest("send", check_text(id, "id"), *fields)


def stub_answer(id: str, outcome: Outcome, join_set: str | None, key: str | None) -> PendingRequest:
    fields: list[str | bytes] = ["outcome", encode(outcome, "outcome")]
    if join_set is not None:
        fields += "join_set", check_text(join_set, "join_set")
    if key is not None:
        fields += "key", check_text(key, "key")
    elif join_set is not None:
        # Lets the engine tell our resend after a lost reply from a caller's second answer.
        fields += "delivery", secrets.token_hex(12)
    return PendingRequest("stub", check_text(id, "id"), *fields)


def list_filter(
    function: str | None,
    outcome: str | None,
    tags: Mapping[str, str] | None,
    times: Mapping[str, datetime | timedelta | None],
) -> list[str]:
    """Returns the fields that select executions in a `list`: names and values in turn."""
    fields = [*encode_options(check_submit_options({"tags": tags} if tags else {}))]
    for name, text in ("function", function), ("outcome", outcome):
        fields += () if text is None else (name, check_text(text, name))
    for name, time in times.items():
        fields += () if time is None else (name, encode_past_time(time, name))
    return fields
