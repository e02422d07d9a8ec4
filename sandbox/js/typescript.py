"""Strips TypeScript's types, with the transformer that quickjs-rs ships."""

from bisect import bisect_left

import wasmtime

SUFFIXES = (".ts", ".mts")


class TypeScriptError(Exception):
    """A TypeScript file has a syntax error."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")
        self.line = line
        self.reason = reason


def strip_types(source: str) -> str:
    stripped, reason = _transform(source)
    if reason is None:
        return stripped
    # The transformer does not say where. Cut the file short and end it with an invalid
    # character: the complaint stays the same only if the fault comes before the cut.
    lines = source.split("\n")
    first = bisect_left(
        range(1, len(lines)),
        True,
        key=lambda count: _transform("\n".join(lines[:count]) + "\n\u00a7")[1] == reason,
    )
    raise TypeScriptError(min(first + 1, len(source.rstrip().split("\n"))), reason)


def _transform(source: str) -> tuple[str, str | None]:
    from quickjs_rs import transform_source  # slow to import, and only deploys need it

    try:
        return transform_source("module.ts", source), None
    except RuntimeError as error:
        return "", str(error).partition("module.ts: ")[2] or str(error)
    except wasmtime.Trap:
        return "", "it is nested too deeply"
