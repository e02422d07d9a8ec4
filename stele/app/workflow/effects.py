"""Tells from bytecode whether a workflow's code can act on a message that it has come across."""

import dis
import functools
import itertools
import sys
from bisect import bisect_left
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any

from stele.app.workflow.errors import is_plumbing

# The instructions that only move values about, by their names or the starts of their names.
_PASSING = (
    *("LOAD_FAST", "STORE_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR"),
    *("LOAD_CONST", "LOAD_SMALL_INT", "BUILD_TUPLE", "POP_TOP", "SWAP", "COPY"),
    *("IS_OP", "COMPARE_OP", "UNARY_NOT", "JUMP_", "POP_JUMP_", "RETURN_"),
    *("SEND", "YIELD_VALUE", "RESUME", "END_SEND"),  # the rest of an `await` that has begun
)
_FILLERS = "NOP", "PRECALL", "TO_BOOL", "NOT_TAKEN", "EXTENDED_ARG"  # which only some versions have
_AWAITS_EXIT = 2  # the argument of GET_AWAITABLE at the end of an `async with`
_LONGEST_COPY = 4  # the compiler copies an ending of so many instructions, in place of a jump


def may_act(task: Any) -> bool:
    """Whether what remains of the running task can do anything but return what it has."""
    outermost = getattr(task.get_coro(), "cr_frame", None)  # a bare step has none
    frame: FrameType | None = sys._getframe(1) if outermost else None
    while frame is not None:
        if not is_plumbing(frame) and _may_act_from(frame.f_code, frame.f_lasti):
            return True
        frame = None if frame is outermost else frame.f_back
    return False


@functools.lru_cache(maxsize=1024)
def _may_act_from(code: CodeType, offset: int) -> bool:
    """Follows every path from the instruction that is running to a return."""
    instructions = _instructions_of(code)
    pending = _successors(instructions, _index_of(instructions, offset + 1) - 1)
    seen = set()
    while pending:
        if (index := pending.pop()) in seen:
            continue
        seen.add(index)
        if not (
            instructions[index].opname.startswith(_PASSING) or _leaves_with(instructions, index)
        ):
            return True
        pending += _successors(instructions, index)
    return False


def _leaves_with(instructions: list[dis.Instruction], index: int) -> bool:
    """Whether this calls or awaits the exit of a `with` block, which is given three Nones."""
    instruction = instructions[index]
    if instruction.opname == "GET_AWAITABLE":
        return instruction.arg == _AWAITS_EXIT
    if instruction.opname != "CALL" or instruction.argval > 3 or index < 4:
        return False
    before, *arguments = instructions[index - 4 : index]
    # Any other call loads its function just before its arguments.
    return not before.opname.startswith(("LOAD_", "PUSH_NULL", "STORE_FAST_LOAD")) and all(
        (each.opname, each.argval) == ("LOAD_CONST", None) for each in arguments
    )


@functools.lru_cache(maxsize=1024)
def only_guards_cancel(code: CodeType, offset: int) -> bool:
    """Whether the call at this offset is the test in `if not task.done(): task.cancel()`."""
    instructions = _instructions_of(code)
    call = _index_of(instructions, offset + 1) - 1
    if not instructions[call + 1].opname.startswith("POP_JUMP"):
        return False
    branches = _successors(instructions, call + 1)
    is_negated = instructions[call + 1].opname.endswith("FALSE")
    if_done, if_pending = branches if is_negated else reversed(branches)
    steps = _outline(instructions, if_pending)
    loads = list(itertools.takewhile(lambda step: step[0].startswith("LOAD_"), steps))
    rest = steps[len(loads) :]
    if [name for name, _ in rest[:2]] != ["CALL", "POP_TOP"] or not 2 <= len(loads) <= call:
        return False
    # One instruction may stand for two, and then has both their names.
    asked = [each.argval for each in instructions[call - len(loads) : call - 1]]
    asked = [name[-1] if isinstance(name, tuple) else name for name in asked]
    if [name for _, name in loads] != [*asked, "cancel"]:
        return False
    return rest[2 : 2 + _LONGEST_COPY] == _outline(instructions, if_done)[:_LONGEST_COPY]


def _outline(instructions: list[dis.Instruction], index: int) -> list[tuple[str, object]]:
    """Returns the start of what runs from here, if no conditional jump is taken."""
    steps = []
    for _ in range(5 * _LONGEST_COPY):
        instruction = instructions[index]
        if not _always_jumps(instruction):
            steps.append((instruction.opname, instruction.argval))
        if not (following := _successors(instructions, index)):
            break
        index = following[0]
    return steps


def _instructions_of(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]


def _index_of(instructions: list[dis.Instruction], offset: int) -> int:
    """Returns the place of the first instruction at or after an offset."""
    return bisect_left(instructions, offset, key=attrgetter("offset"))


def _always_jumps(instruction: dis.Instruction) -> bool:
    return instruction.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD"))


def _successors(instructions: list[dis.Instruction], index: int) -> list[int]:
    """Returns where the code goes next unless it raises, with the target of a jump last."""
    instruction = instructions[index]
    if instruction.opname.startswith(("RETURN_", "RAISE_", "RERAISE")):
        return []
    following = [] if _always_jumps(instruction) else [index + 1]
    if instruction.opcode in dis.hasjrel:
        following.append(_index_of(instructions, instruction.argval))
    return following
