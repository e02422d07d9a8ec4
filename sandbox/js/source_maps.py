"""Translates places in the code that runs to places in the files that the user wrote."""

import functools
import re
from bisect import bisect_left
from collections.abc import Mapping

import msgspec
from msgspec import Struct

SUFFIX = ".map"  # a module's map is stored beside it, under its path and this suffix

_FRAME = re.compile(r"( +at .+):([0-9]{1,9}):([0-9]{1,9})(\)?)")
_MAX_FRAME = 1000  # characters
_MAX_FRAMES = 250  # a guest writes its own stack, and translating it holds up the event loop


class SourceMap(Struct):
    """Where each part of a generated module came from.

    Unlike the standard format, one line can be read without decoding all those before it.
    """

    sources: list[str]  # paths
    written: dict[str, str]  # the text of the app's own files, by path
    # For each generated line, its segments with ";" between them. A segment is the generated
    # column in bytes, an index into `sources`, a line and a column, all counted from 0.
    lines: list[str]

    def find(self, line: int, column: int) -> tuple[str, int, int] | None:
        """Returns the path, line and column that a place came from. All are counted from 1."""
        if not (1 <= line <= len(self.lines) and self.lines[line - 1]):
            return None
        segments = self.lines[line - 1].split(";")
        count = bisect_left(segments, column, key=lambda segment: int(segment.partition(",")[0]))
        _, source, source_line, source_column = map(int, segments[max(count - 1, 0)].split(","))
        return self.sources[source], source_line + 1, source_column + 1


@functools.lru_cache(maxsize=4)
def decode(stored: str) -> SourceMap:
    return msgspec.json.decode(stored, type=SourceMap)


def translate_stack(stack: str, maps: Mapping[str, str]) -> str:
    """Rewrites each frame that lies in a module with a map. `maps` has them as stored, by path."""

    def translate(text: str) -> str:
        if text.startswith("\t"):  # a step's frame, which its caller has passed on
            return text
        if len(text) > _MAX_FRAME or not (frame := _FRAME.fullmatch(text)):
            return text
        head, line, column, tail = frame.groups()
        paths = [path for path in maps if head.endswith((f" ({path}", f"at {path}"))]
        if not paths:
            return text
        path = max(paths, key=len)
        if not (place := decode(maps[path]).find(int(line), int(column))):
            return text
        return f"{head.removesuffix(path)}{place[0]}:{place[1]}:{place[2]}{tail}"

    *frames, rest = f"{stack}\n".split("\n", _MAX_FRAMES)
    return "\n".join([*map(translate, frames), rest])[:-1]
