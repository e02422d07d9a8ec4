"""Tells from bytecode whether a workflow's code can act on a message that it has come across."""

import dis
import functools
import itertools
import sys
from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any

from stele.app.workflow.errors import is_plumbing

# Calls that change nothing that the rest of a workflow could see.
_HARMLESS_CALLS = frozenset({"receive", "sleep", "isinstance", "len", "print"})
_LOG_METHODS = frozenset({"debug", "info", "warning"})
_NAMED_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"})
_CALLS = frozenset({"CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_AWAIT_ENDS = "RESUME", "CLEANUP_THROW"  # after which a jump back is no loop of the code's own
_FILLERS = frozenset({"NOP", "PRECALL", "TO_BOOL", "NOT_TAKEN", "EXTENDED_ARG"})
_LONGEST_COPY = 4  # the compiler copies an ending of so many instructions, in place of a jump
_CHANGES = "STORE_", "DELETE_"
_LOCAL_CHANGES = "STORE_FAST", "DELETE_FAST"


def may_act(task: Any) -> bool:
    """Whether what remains of the running task calls anything, or assigns to what it shares."""
    outermost = getattr(task.get_coro(), "cr_frame", None)  # a bare step has none
    frame: FrameType | None = sys._getframe(1) if outermost else None
    while frame is not None:
        if not is_plumbing(frame) and _may_act_from(frame.f_code, frame.f_lasti):
            return True
        frame = None if frame is outermost else frame.f_back
    return False


@functools.lru_cache(maxsize=1024)
def _may_act_from(code: CodeType, offset: int) -> bool:
    harmless = 0  # functions that have been loaded, and not yet called
    nones = 0
    for previous, instruction in itertools.pairwise(_reachable_from(code, offset)):
        name = instruction.opname
        if name.startswith(_CHANGES) and not name.startswith(_LOCAL_CHANGES):
            return True
        nones = nones + 1 if name == "LOAD_CONST" and instruction.argval is None else 0
        # Three Nones are the arguments with which a `with` block is left.
        if nones == 3 or (
            name in _NAMED_LOADS and _is_harmless(previous.argval, instruction.argval)
        ):
            harmless += 1
        elif name in _CALLS:
            if not harmless:
                return True
            harmless -= 1
    return False


def _is_harmless(owner: object, name: str) -> bool:
    return name in _HARMLESS_CALLS or (name in _LOG_METHODS and "log" in str(owner).lower())


def _reachable_from(code: CodeType, offset: int) -> list[dis.Instruction]:
    """Returns the rest of the code and each loop around it, after one instruction that precedes."""
    instructions = list(dis.get_instructions(code))
    start = offset
    for previous, instruction in itertools.pairwise(instructions):
        is_loop = "BACKWARD" in instruction.opname and previous.opname not in _AWAIT_ENDS
        if is_loop and instruction.offset > offset:
            start = min(start, instruction.argval)
    earlier = sum(instruction.offset < start for instruction in instructions)
    return instructions[max(earlier - 1, 0) :]


@functools.lru_cache(maxsize=1024)
def only_guards_cancel(code: CodeType, offset: int) -> bool:
    """Whether the call at this offset is the test in `if not task.done(): task.cancel()`."""
    instructions = list(dis.get_instructions(code))
    call = max(each.offset for each in instructions if each.offset <= offset)
    branch = next((each for each in _path_from(instructions, call) if each.opname != "CALL"), None)
    if branch is None or not branch.opname.startswith("POP_JUMP"):
        return False
    starts = branch.offset + 1, branch.argval
    if_done, if_pending = starts if branch.opname.endswith("FALSE") else reversed(starts)
    steps = _outline(instructions, if_pending)
    loads = list(itertools.takewhile(lambda step: step[0].startswith("LOAD_"), steps))
    rest = steps[len(loads) :]
    is_call = [name for name, _ in rest[:2]] == ["CALL", "POP_TOP"]
    if not (is_call and loads and loads[-1][1] == "cancel"):
        return False
    return rest[2 : 2 + _LONGEST_COPY] == _outline(instructions, if_done)[:_LONGEST_COPY]


def _outline(instructions: list[dis.Instruction], offset: int) -> list[tuple[str, object]]:
    path = itertools.islice(_path_from(instructions, offset), 4 * _LONGEST_COPY)
    return [(instruction.opname, instruction.argval) for instruction in path]


def _path_from(instructions: list[dis.Instruction], offset: int) -> Iterator[dis.Instruction]:
    """Yields what runs from an offset on, if no conditional jump is taken."""
    for _ in range(len(instructions) + 4 * _LONGEST_COPY):  # it may be an empty, endless loop
        instruction = instructions[bisect_left(instructions, offset, key=attrgetter("offset"))]
        name = instruction.opname
        is_jump = name.startswith("JUMP_") and "IF" not in name
        offset = instruction.argval if is_jump else instruction.offset + 1
        if not is_jump and name not in _FILLERS:
            yield instruction
        if name.startswith(("RETURN_", "RAISE_", "RERAISE")):
            return
