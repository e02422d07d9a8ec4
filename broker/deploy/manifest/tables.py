"""Typed reading of TOML tables. Problems are collected, so that one run reports them all."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from stele_core.durations import MAX_DURATION, MAX_DURATION_TEXT, UNITS
from stele_core.errors import SteleError
from stele_core.text import quote, size, suggest

T = TypeVar("T")

MAX_FILE_SIZE = 8 << 20
_MAX_COUNT = 2**32 - 1
_KINDS = {str: "a string", bool: "true or false", list: "an array", dict: "a table"}


class DeployError(SteleError):
    """An app cannot be deployed. `problems` has one message for each mistake."""

    def __init__(self, problems: list[str]) -> None:
        self.problems = list(dict.fromkeys(problems))
        super().__init__("invalid_deployment", "\n".join([*self.problems, "Nothing was deployed."]))


def read_text(path: Path) -> str:
    """Reads a UTF-8 file. The message of a `ValueError` is written to follow the file's name."""
    try:
        if (length := path.stat().st_size) > MAX_FILE_SIZE:
            limit = size(MAX_FILE_SIZE)
            raise ValueError(f"is {length:,} bytes, and the limit is {limit}. Split it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"is not UTF-8, at line {line}. Save it as UTF-8.") from None
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}.") from None


class Table:
    """A TOML table with typed getters.

    A getter records a problem for a wrong value, and then returns its default.
    """

    def __init__(
        self, data: dict[str, Any], place: str, problems: list[str], path: str = ""
    ) -> None:
        self.data = data
        self.place = place
        self.problems = problems
        self._path = path
        self._asked: set[str] = set()
        self._inner: list[Table] = []

    def problem(self, key: str, message: str) -> None:
        self.problems.append(f"{self.place}: {self._path}{key}: {message}")

    def raw(self, key: str) -> Any:
        self._asked.add(key)
        return self.data.get(key)

    def ignore(self, *keys: str) -> None:
        self._asked.update(keys)

    def get(self, key: str, kind: type[T]) -> T | None:
        if (value := self.raw(key)) is None or isinstance(value, kind):
            return value
        self.problem(key, f"It must be {_KINDS[kind]}, and is {quote(value)}.")
        return None

    def require(self, key: str, example: str) -> str | None:
        if key not in self.data:
            self.problem(key, f'It is missing. Add a line such as {key} = "{example}".')
        return self.get(key, str)

    def parsed(self, key: str, text: str | None, parse: Callable[[str], T]) -> T | None:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            self.problem(key, str(error))
            return None

    def count(self, key: str, default: T, least: int = 0) -> int | T:
        if (value := self.raw(key)) is None:
            return default
        if type(value) is int and least <= value <= _MAX_COUNT:
            return value
        is_large = type(value) is int and value > _MAX_COUNT
        bound = f"at most {_MAX_COUNT:,}" if is_large else f"{least} or more"
        self.problem(key, f"It must be a whole number, {bound}, and is {quote(value)}.")
        return default

    def choice(self, key: str, choices: Collection[str], default: T) -> str | T:
        if (value := self.get(key, str)) is None:
            return default
        if value in choices:
            return value
        self.problem(key, f"It must be one of {', '.join(choices)}, and is {quote(value)}.")
        return default

    def strings(self, key: str) -> list[str]:
        items = self.get(key, list) or []
        if all(isinstance(item, str) for item in items):
            return items
        self.problem(key, f"It must be an array of strings, and is {quote(items)}.")
        return []

    def duration_ms(self, key: str, default: int, least: int = 0, days: bool = False) -> int:
        units = {unit: ms for unit, ms in UNITS.items() if days or unit != "days"}
        if (value := self.raw(key)) is None:
            return default
        if isinstance(value, dict) and len(value) == 1:
            [(unit, amount)] = value.items()
            if unit in units and type(amount) is int and amount >= least:
                if amount * units[unit] <= MAX_DURATION:
                    return int(amount * units[unit])
                longest = f"{MAX_DURATION // units[unit]:,} {unit}, about {MAX_DURATION_TEXT}"
                self.problem(key, f"It must be at most {longest}. It is {quote(value)}.")
                return default
        self.problem(
            key,
            f"It must be a whole number, {least} or more, of one of {', '.join(units)}, "
            f"as in {self._path}{key}.seconds = 5. It is {quote(value)}.",
        )
        return default

    def table(self, key: str) -> "Table":
        return self.nested(self.get(key, dict) or {}, key)

    def tables(self, key: str) -> list["Table"]:
        items = self.raw(key)
        if isinstance(items, list) and all(isinstance(item, dict) for item in items):
            return [self.nested(item, f"{key}[{n}]") for n, item in enumerate(items, 1)]
        if items is not None:
            self.problem(key, "It must be an array of tables: use [[double brackets]] or [{ … }].")
        return []

    def nested(self, data: dict[str, Any], key: str) -> "Table":
        table = Table(data, self.place, self.problems, f"{self._path}{key}.")
        self._inner.append(table)
        return table

    def finish(self) -> None:
        """Reports as unknown each key that no getter has read, here and in nested tables."""
        for key in self.data:
            if key not in self._asked:
                self._report_unknown(key)
        for table in self._inner:
            table.finish()

    def _report_unknown(self, key: str) -> None:
        nested_keys = {table._path + inner for table in self._inner for inner in table._asked}
        hint = suggest(key, sorted(self._asked | nested_keys))
        hint = hint or f" The keys are {', '.join(sorted(self._asked))}."
        shown = key if key.isprintable() else quote(key)
        self.problem(shown, f"There is no such key here.{hint}")
