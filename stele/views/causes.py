"""Why an execution failed: its own stack, and those of the steps that led to its failure."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Raw

from broker.catalog.definitions import Function
from broker.catalog.registry import Registry
from journal.model import events as ev
from journal.model.execution import ExecutionState
from journal.read.queries import Queries
from stele.errors import Failed
from stele.views import stacks
from stele.views.history_index import HistoryIndex, HistoryIndexes, Step

MAX_DEPTH = 10
MAX_SUSPECTS = 50  # of one execution's steps
MAX_CHANGES = 20
COMPARED_LENGTH = 200  # of a step's message, as a caller may have cut it

_STEPS_FRAME = re.compile(r"^\t.*\n?", re.MULTILINE)  # see sandbox/js/scripts/errors.js
_STRIPPED = "TypeScript is shown as it runs, with its types stripped."
_NOT_AN_ERROR = (
    "There is no line, as what it threw has no stack. Either it is not an Error, or it comes from "
    "a web API such as fetch."
)
_STOPPED = (
    "There is no line, as no Error was thrown. Code that is stopped from outside leaves no stack, "
    "nor does a value that is returned, or a thrown string."
)


class Cause(NamedTuple):
    """The last failure of one execution."""

    execution: ExecutionState
    outcome: Raw
    frames: list[stacks.Frame]
    note: str  # such as why it has no line
    is_earlier: bool = False  # it is the last step to fail, but its error was not passed on

    @property
    def message(self) -> str:
        return _message(self.outcome)

    @property
    def headline(self) -> str:
        """The message, after the exception's class if there is one."""
        name = _as_exception(self.outcome).type
        return f"{name}: {self.message}".removesuffix(": ") if name else self.message


class Causes:
    """Traces failures to the steps that they came from. It is meant for one page or command."""

    def __init__(self, read: Queries, registry: Registry, indexes: HistoryIndexes) -> None:
        self._read = read
        self._registry = registry
        self._indexes = indexes
        self._files: dict[tuple[str, str], stacks.SourceFiles] = {}

    async def of(self, execution: ExecutionState, depth: int = 0) -> list[Cause]:
        """Return the failures that explain an execution's state, the likeliest cause first."""
        if execution.outcome in ("ok", "continued", "cancelled"):
            return []
        index = await self._indexes.get(execution) if depth < MAX_DEPTH else None
        if index is None:
            return []
        failure, has_moved = _last_failure(await index.changes(MAX_CHANGES))
        if failure is None or (type(failure) is ev.Finished and not execution.ended):
            return await self._of_unfinished(index, depth)

        message = _message(failure.outcome)
        numbers = list(index.failed.values())
        del numbers[MAX_SUSPECTS // 2 : -MAX_SUSPECTS // 2]  # keep the first and the last to fail
        suspects = await index.steps(numbers)
        error = _as_exception(failure.outcome).error
        text = f"{message}\n{failure.stack}"
        passed_on = [step for step in suspects if _is_passed_on(step, error, text)]
        culprits = passed_on or suspects
        child = await self._read.execution(culprits[-1].id) if culprits else None
        inner = await self.of(child, depth + 1) if child else []
        if not passed_on:  # it may have undone its work since, and then thrown an error of its own
            earlier = [cause._replace(is_earlier=True) for cause in inner[:1]]
            return [await self._cause(execution, failure, message, has_moved), *earlier]
        if inner and (response := passed_on[-1].response):  # its own stack repeats the step's
            failure.stack = _STEPS_FRAME.sub("", failure.stack).replace(response.stack, "")
            if not stacks.has_lines(failure.stack):
                return inner
        # The message is the step's, so it says nothing of where this code was.
        return [*inner, await self._cause(execution, failure, "", has_moved)]

    async def _of_unfinished(self, index: HistoryIndex, depth: int) -> list[Cause]:
        """Return the causes of the first unfinished step that is failing, if any is."""
        steps = await index.steps(list(islice(index.unfinished.values(), MAX_SUSPECTS)))
        children = await self._read.executions([step.id for step in steps])
        failing = [child for child in children if _is_retrying(child)]
        nested = [child for child in children if child.kind == "workflow"]
        return await self.of((failing + nested)[0], depth + 1) if failing or nested else []

    async def _cause(
        self,
        execution: ExecutionState,
        failure: ev.AttemptFailed | ev.Finished,
        message: str,
        has_moved: bool,
    ) -> Cause:
        function = await self._registry.deployments.function(execution.name, execution.version)
        # The execution was read before its events, and newer code may have run in between.
        since = await self._read.execution(execution.id)
        is_same_code = not has_moved and since is not None and since.version == execution.version
        key = function.name, function.version
        if key not in self._files:
            self._files[key] = await stacks.source_files(self._registry, function)
        files = self._files[key] if is_same_code else stacks.SourceFiles({})
        frames = stacks.frames(failure.stack, message, files.texts)
        note = _why_no_line(function, failure) or (_STRIPPED if files.is_stripped else "")
        return Cause(execution, failure.outcome, frames, note)


def earlier_frames(failure: ev.AttemptFailed | ev.Finished) -> list[stacks.Frame]:
    """Return the frames of an earlier failure, without source, as its version is not known."""
    return stacks.frames(failure.stack, _message(failure.outcome), {})


def _last_failure(
    changes: Sequence[ev.Event],
) -> tuple[ev.AttemptFailed | ev.Finished | None, bool]:
    """Return the last failure, and whether the execution has moved to other code since."""
    failure = None
    has_moved = False
    is_closing = False
    for event in changes:
        if type(event) is ev.AttemptFailed or type(event) is ev.Finished:
            # A workflow's code threw when it began to close, and it may have moved since.
            failure = None if ev.is_ok(event.outcome) else event
            has_moved = has_moved and is_closing
            is_closing = False
        elif type(event) is ev.Closing:
            has_moved = False
            is_closing = True
        elif type(event) is ev.Upgraded:
            has_moved = True
    return failure, has_moved


def _as_exception(outcome: Raw) -> Failed:
    return Failed("", msgspec.json.decode(outcome))


def _message(outcome: Raw) -> str:
    failed = _as_exception(outcome)
    return "" if failed.error is None and failed.kind is None else failed.message


def _is_passed_on(step: Step, error: object, text: str) -> bool:
    """Whether a failure with this error, message and stack repeats a step's error or names it."""
    if step.response is None:
        return False
    if error is not None and error == _as_exception(step.response.outcome).error:
        return True
    quoted = filter(None, (step.id, _message(step.response.outcome)[:COMPARED_LENGTH]))
    return any(_has_words(text, words) for words in quoted)


def _has_words(text: str, words: str) -> bool:
    end = "" if len(words) == COMPARED_LENGTH else r"(?!\w)"
    return words in text and re.search(rf"(?<!\w){re.escape(words)}{end}", text) is not None


def _is_retrying(execution: ExecutionState) -> bool:
    has_failed = execution.attempt > (execution.state == "running") or execution.failures > 0
    return execution.kind in ("activity", "external") and has_failed


def _why_no_line(function: Function, failure: ev.AttemptFailed | ev.Finished) -> str:
    code = function.code
    if code is None or function.process or stacks.has_lines(failure.stack):
        return ""
    if "execution_failed" in msgspec.json.decode(failure.outcome, type=dict[str, Raw]):
        return "" if failure.stack else _STOPPED
    return "There is no line, as it returned its error." if code.component else _NOT_AN_ERROR
