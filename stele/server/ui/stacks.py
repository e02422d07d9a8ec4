"""A Python traceback, or a JavaScript stack with the stored source that its lines refer to."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from broker.catalog.programs import load_javascript
from broker.catalog.registry import Registry
from journal.model import events as ev
from journal.model.execution import ExecutionState
from journal.read.queries import Queries
from sandbox.js import source_maps
from sandbox.js.typescript import SUFFIXES
from stele_core.errors import SteleError

MAX_FRAMES = 12
AROUND = 2  # lines, at the first frame that has a source
WIDEST = 200

_FRAME = re.compile(r"\s*at (.*):([0-9]{1,9}):([0-9]{1,9})\)?")
_PYTHON_FRAME = re.compile(r'^[ |]+File ".*", line [0-9]+', re.MULTILINE)
_ODD_BREAK = re.compile("\r(?!\n)|[\u2028\u2029]")  # which QuickJS counts only in some places


class Frame(NamedTuple):
    """One line of a stack, with the numbered source lines around it if they are known."""

    text: str
    number: int = 0
    source: Sequence[tuple[int, str]] = ()
    stripped: bool = False  # of its types, by a version of Stele that stored no source maps
    is_traceback: bool = False  # the text is a whole traceback, which has its own source lines


async def latest(
    read: Queries, registry: Registry, execution: ExecutionState, events: Sequence[ev.Event]
) -> list[Frame]:
    """Return the stack of the last failure, the only one whose code version is known."""
    stack = ""
    moved = False
    closing = False
    for event in events:
        if type(event) is ev.AttemptFailed or type(event) is ev.Finished:
            # A workflow's code threw when it began to close, and it may have moved since.
            stack = event.stack
            moved = moved and closing
            closing = False
        elif type(event) is ev.Closing:
            moved = False
            closing = True
        elif type(event) is ev.Upgraded:
            moved = True
    if not stack:
        return []
    if _PYTHON_FRAME.search(stack):
        return [Frame(stack, is_traceback=True)]
    # The execution was read before its events, and newer code may have run in between.
    since = await read.execution(execution.id)
    certain = not moved and since is not None and since.version == execution.version
    files, stripped = await _files(registry, execution) if certain else ({}, [])
    return frames(stack, files, stripped)


def frames(stack: str, files: Mapping[str, str], stripped: Collection[str] = ()) -> list[Frame]:
    found: list[Frame] = []
    for text in list(dict.fromkeys(stack.split("\n")))[:MAX_FRAMES]:  # recursion repeats itself
        around = 0 if any(frame.source for frame in found) else AROUND
        found.append(_frame(text, files, stripped, around) or Frame(text.strip()))
    return found


def _frame(
    text: str, files: Mapping[str, str], stripped: Collection[str], around: int
) -> Frame | None:
    if (match := _FRAME.fullmatch(text)) is None:
        return None
    place = match[1]
    number = int(match[2])
    column = int(match[3])
    paths = [path for path in files if place == path or place.endswith(f" ({path}")]
    if len(paths) != 1 or _ODD_BREAK.search(files[paths[0]]):
        return None
    lines = files[paths[0]].rstrip().split("\n")
    if not 1 <= number <= len(lines):
        return None
    numbers = range(max(1, number - around), min(len(lines), number + around) + 1)
    source = [(n, _narrowed(lines[n - 1].rstrip(), column if n == number else 0)) for n in numbers]
    return Frame(text.strip(), number, source, paths[0] in stripped)


def _narrowed(line: str, column: int) -> str:
    start = max(0, min(column - WIDEST // 2, len(line) - WIDEST))
    return "…" * (start > 0) + line[start : start + WIDEST] + "…" * (start + WIDEST < len(line))


async def _files(registry: Registry, execution: ExecutionState) -> tuple[dict[str, str], list[str]]:
    """Return the text of each file that a stack may name, and which are stripped TypeScript."""
    with contextlib.suppress(SteleError):  # the stack is worth seeing even if its code is lost
        function = await registry.deployments.function(execution.name, execution.version)
        if function.code and not function.code.component:
            program = await load_javascript(registry, function)
            maps = program.source_maps
            files = {path: text for path, text in program.files.items() if path not in maps}
            stripped = [path for path in files if path.endswith(SUFFIXES)]
            for stored in maps.values():
                files |= source_maps.decode(stored).written
            return files, stripped
    return {}, []
