"""Checks a request's tags, priority and debounce, and gives them to its new execution."""

import re
from collections.abc import Mapping

import msgspec

from broker.executions.rejection import Rejection
from journal.model.events import Created, to_text
from journal.model.transitions import NewExecution
from stele_core.execution_options import (
    OPTION_NAMES,
    ExecutionOptions,
    InvalidOption,
    check_options,
)
from stele_core.redis.sharding import shard_of, shard_of_debounce
from stele_core.text import quote

OPTION_FIELDS = frozenset(name.encode() for name in OPTION_NAMES)

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")


def read_options(
    tags: object = None,
    priority: object = None,
    debounce_key: object = None,
    debounce_ms: object = None,
) -> ExecutionOptions | None:
    """Check options, or raise a `Rejection`."""
    try:
        return check_options(tags, priority, debounce_key, debounce_ms)
    except InvalidOption as error:
        raise Rejection("invalid_request", str(error)) from None


def parse_options(texts: Mapping[str, str | None]) -> ExecutionOptions | None:
    """Check options that were given as text, as in an entry of the invocations stream."""
    given: dict[str, object] = dict(texts)
    for name in "priority", "debounce_ms":
        if _WHOLE_NUMBER.fullmatch(text := texts.get(name) or ""):
            given[name] = int(text)
    if (tags := texts.get("tags")) is not None:
        try:
            given["tags"] = msgspec.json.decode(tags)
        except (msgspec.DecodeError, RecursionError):
            message = (
                f'tags must be a JSON object, as in {{"customer":"42"}}, and is {quote(tags)}.'
            )
            raise Rejection("invalid_request", message) from None
    return read_options(**given)


def apply_options(new: NewExecution, options: ExecutionOptions) -> None:
    """Give checked options to a top-level execution that is about to be created."""
    if options.debounce_key is not None and new.start_at is not None:
        message = "A debounce sets the start itself. Give at or debounce_key, and not both."
        raise Rejection("invalid_request", message)
    new.tags = options.tags
    new.priority = options.priority
    new.debounce_key = options.debounce_key
    new.debounce_ms = options.debounce_ms
    if new.debounce_key is not None and new.params is not None:
        # A later submit replaces the first event, so the history starts in its list.
        new.created = to_text(Created(new.name, new.version, msgspec.Raw(new.params)))
        new.params = None


def check_debounce_shard(id: str, debounce_key: str, shards: int) -> None:
    """Refuse an id that belongs on another shard than its debounce key."""
    if shard_of(id, shards) != shard_of_debounce(debounce_key, shards):
        raise Rejection(
            "wrong_shard",
            f"The id {quote(id, 400)} and the debounce_key {quote(debounce_key, 200)} belong on "
            "different shards. Leave out the id, and one that fits is generated.",
        )
