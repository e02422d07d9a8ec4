"""The options that any execution may be started with: tags, a priority and a debounce."""

from collections.abc import Mapping

from msgspec import Struct

from stele_core.durations import DAY
from stele_core.text import quote

MAX_TAGS = 16
MAX_TAG_NAME_LENGTH = 64
MAX_TAG_VALUE_LENGTH = 200
MAX_PRIORITY = 10
MAX_DEBOUNCE_KEY_LENGTH = 200
MAX_DEBOUNCE_MS = 365 * DAY


class InvalidOption(ValueError):
    """An option of an execution is not valid. The message names it."""


class ExecutionOptions(Struct, omit_defaults=True, frozen=True, gc=False):
    """Options that have been checked. Those that were left out are None."""

    tags: dict[str, str] | None = None
    priority: int | None = None
    debounce_key: str | None = None
    debounce_ms: int | None = None


OPTION_NAMES = ExecutionOptions.__struct_fields__


def check_options(
    tags: object = None,
    priority: object = None,
    debounce_key: object = None,
    debounce_ms: object = None,
) -> ExecutionOptions | None:
    """Returns the options, or None if none is given. Raises `InvalidOption`."""
    if debounce_key is not None and debounce_ms is None:
        raise InvalidOption("debounce_key needs debounce_ms, which says how long to wait.")
    if debounce_ms is not None and debounce_key is None:
        raise InvalidOption("debounce_ms needs debounce_key, which says what calls are merged.")
    if tags is None and priority is None and debounce_key is None:
        return None
    checked_key = None
    if debounce_key is not None:
        checked_key = _check_text("debounce_key", debounce_key, MAX_DEBOUNCE_KEY_LENGTH)
    return ExecutionOptions(
        None if tags is None else check_tags(tags) or None,
        _check_number("priority", priority, -MAX_PRIORITY, MAX_PRIORITY),
        checked_key,
        _check_number("debounce_ms", debounce_ms, 1, MAX_DEBOUNCE_MS),
    )


def check_tags(tags: object) -> dict[str, str]:
    """Returns a copy of the tags, or raises `InvalidOption`."""
    if not isinstance(tags, Mapping):
        raise InvalidOption(
            f'tags must map names to strings, as in {{"customer": "42"}}, and is {_show(tags)}.'
        )
    if len(tags) > MAX_TAGS:
        raise InvalidOption(f"tags has {len(tags):,} entries. Give at most {MAX_TAGS}.")
    checked = {}
    for given_name, value in tags.items():
        name = _check_text("A name in tags", given_name, MAX_TAG_NAME_LENGTH)
        if "=" in name or " " in name:
            raise InvalidOption(f"The name {quote(name)} in tags may have no space and no =.")
        checked[name] = _check_text(f"{quote(name)} in tags", value, MAX_TAG_VALUE_LENGTH)
    return checked


def parse_tag(text: str) -> tuple[str, str]:
    """Splits `name=value`, or raises `InvalidOption`."""
    name, equals, value = text.partition("=")
    if not equals:
        raise InvalidOption(f"The tag {quote(text)} must be NAME=VALUE, as in customer=42.")
    check_tags({name: value})
    return name, value


def _check_text(subject: str, value: object, max_length: int) -> str:
    if not isinstance(value, str):
        raise InvalidOption(f"{subject} must be a string, and is {_show(value)}.")
    if not 1 <= len(value) <= max_length:
        raise InvalidOption(
            f"{subject} must have 1 to {max_length} characters, and has {len(value):,}."
        )
    if not value.isprintable():
        raise InvalidOption(f"{subject} must be printable text, and is {_show(value)}.")
    return str.__str__(value)


def _check_number(name: str, value: object, least: int, most: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
        raise InvalidOption(
            f"{name} must be a whole number from {least} to {most:,}, and is {_show(value)}."
        )
    return int(value)


def _show(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:80]}…"
