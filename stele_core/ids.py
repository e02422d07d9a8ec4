"""The grammar of ids. No other Python module builds an id or takes one apart.

    execution   any printable text that a user chooses, or `E_` and a ULID
    join set    `n:<name>` if named, `g:<number>` if not, and `o:<number>-<label>` for the
                one-off set that holds a single direct call or sleep
    member      a child's or a delay's name within its workflow: `g:1_3` is the third child of
                the join set `g:1`, and `g:1_d3` is its third delay
    child       `<workflow>.<member>`, such as `order-7.g:1_3`
    delay       `Delay_<workflow>.<join set>_<number>`, without the `E_` of a generated id
    run label   `run2-9f3c01ab`, which a later run of a workflow adds to each of its members, as
                in `g:1_3-run2-9f3c01ab`, so that no child's or delay's id is ever repeated
    earlier run `<workflow>.g:run-<number>`, under which a run is kept once the next has begun

Ids are plain strings, because they are stored, sent and used as keys far more often than parsed.
"""

import functools
import os
import re
import time
from typing import TypeAlias

ExecutionId: TypeAlias = str
JoinSetId: TypeAlias = str
Member: TypeAlias = str

MAX_LENGTH = 200
PRINTABLE_RULE = f"1 to {MAX_LENGTH} printable characters, with no spaces"  # see `is_printable`
# What a workflow may call a join set, a direct call or a sleep.
NAME = re.compile(r"[A-Za-z0-9_/-]{1,200}")
NAME_RULE = "1 to 200 ASCII letters, digits, _, - and /"
# Completes "Choose an id that ...", for an id that `is_derived`.
TOP_LEVEL_RULE = "does not start with Delay_, and whose last dot is not followed by o:, g: or n:"
# The hidden join set in which a workflow learns whether a `schedule` or a `stub` call worked.
EFFECTS_SET: JoinSetId = "effect"
# What a workflow waits on when any response may wake it. The Lua library has the same text.
ANY_SET: JoinSetId = "several steps"

_CROCKFORD = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_TO_CROCKFORD = _CROCKFORD * 8
_ENTROPY_LENGTH = 16
_GENERATED = re.compile(r"E_[0-9A-Z]{26}")
_GENERATED_ROOT = re.compile(r"E_[0-9A-Z]{26}(?:\.|$)")
_SET_PREFIXES = frozenset(("o:", "g:", "n:"))
_DESCENDANT = re.compile(r"(.+?)(?:\.[ogn]:[^.]*)+")
_MEMBER = re.compile(r"([ogn]:[\w/-]+)_([1-9]\d*(?:-run\d+-[0-9a-f]+)?)", re.ASCII)
_RUN_MARK = ".g:run-"


# Executions


def generate() -> ExecutionId:
    """Return a new random id: `E_` and a ULID."""
    entropy = os.urandom(_ENTROPY_LENGTH).translate(_TO_CROCKFORD).decode()
    return f"E_{_timestamp(time.time_ns() // 1_000_000)}{entropy}"


def generate_many(count: int) -> list[ExecutionId]:
    """Return new random ids, faster than `generate` would one by one."""
    stamp = _timestamp(time.time_ns() // 1_000_000)
    entropy = os.urandom(_ENTROPY_LENGTH * count).translate(_TO_CROCKFORD).decode()
    starts = range(0, len(entropy), _ENTROPY_LENGTH)
    return [f"E_{stamp}{entropy[start : start + _ENTROPY_LENGTH]}" for start in starts]


@functools.lru_cache(1)
def _timestamp(ms: int) -> str:
    return bytes(_CROCKFORD[ms >> shift & 31] for shift in range(45, -1, -5)).decode()


def is_generated(id: str) -> bool:
    """Whether the id has the form that `generate` gives."""
    return _GENERATED.fullmatch(id) is not None


def with_entropy(generated: ExecutionId, digest: bytes) -> ExecutionId:
    """Return a generated id with its time kept, and its random part taken from a digest."""
    return generated[:-_ENTROPY_LENGTH] + digest.hex()[:_ENTROPY_LENGTH].upper()


def is_printable(text: str) -> bool:
    """Whether the text may be an id or the name of a reply list."""
    return 0 < len(text) <= MAX_LENGTH and text.isprintable() and " " not in text


def is_derived(id: str) -> bool:
    """Whether the id has the form of a child's or a delay's, which users may not choose."""
    parent, _, member = id.rpartition(".")
    return bool(parent and member[:2] in _SET_PREFIXES) or has_delay_prefix(id)


def has_delay_prefix(text: str) -> bool:
    """Whether an id that starts with this text would be taken for a delay's."""
    return text.startswith("Delay_")


def mentions_join_set(id: str) -> bool:
    """Whether any part of the id after a dot starts like a join set. Every child's id has one."""
    return re.search(r"\.[ogn]:", id) is not None


# Runs


def of_run(workflow: ExecutionId, number: int) -> ExecutionId:
    """Return the id under which one of a workflow's earlier runs is kept."""
    return f"{workflow}{_RUN_MARK}{number}"


def without_run(id: ExecutionId) -> ExecutionId:
    """Undo `of_run`. Any other id is returned as it is."""
    workflow, mark, number = id.rpartition(_RUN_MARK)
    return workflow if mark and number.isdecimal() else id


# Join sets


def named_set(name: str) -> JoinSetId:
    return f"n:{name}"


def numbered_set(number: int) -> JoinSetId:
    return f"g:{number}"


def one_off_set(number: int, label: str | None = None) -> JoinSetId:
    """Return the set of a direct call or a sleep. Only a webhook's calls have no label."""
    return f"o:{number}" if label is None else f"o:{number}-{label}"


@functools.lru_cache(1024)
def label_for(function: str) -> str:
    """Return a direct call's default label: the last part of the function's name, or the topic."""
    last = function[6:] if function.startswith("topic:") else function.rpartition(".")[2]
    return re.sub(r"[^A-Za-z0-9_/-]", "-", last[:200])


def is_named(join_set: JoinSetId) -> bool:
    return join_set[:2] == "n:"


def is_numbered(join_set: JoinSetId) -> bool:
    return join_set[:2] == "g:"


def is_one_off(set_or_member: JoinSetId | Member) -> bool:
    """Whether this is a one-off set, or the member of one."""
    return set_or_member[:2] == "o:"


def set_name(name_or_set: str) -> str:
    """Return a named set's name, from either its id or the name itself."""
    return name_or_set.removeprefix("n:")


def set_number(join_set: JoinSetId) -> int:
    """Return the number of a numbered or a one-off set."""
    return int(join_set[2:].partition("-")[0])


def given_name(join_set: JoinSetId) -> str:
    """Return a set's name or label, or an empty string if it has only a number."""
    kind, _, name = join_set.partition(":")
    return name if kind == "n" else name.partition("-")[2]


# Members
#
# Every child's and delay's id is made from its member, and only these two functions make members.


def child_member(join_set: JoinSetId, number: int, run_label: str = "") -> Member:
    """Return the member for a set's child. Children are numbered from 1."""
    return f"{join_set}_{number}-{run_label}" if run_label else f"{join_set}_{number}"


def delay_member(join_set: JoinSetId, number: int, run_label: str = "") -> Member:
    """Return the member for a set's delay. Delays are numbered from 1, apart from children."""
    return f"{join_set}_d{number}-{run_label}" if run_label else f"{join_set}_d{number}"


def set_of(member: Member) -> JoinSetId:
    return member.rpartition("_")[0]


def run_of(member: Member) -> int:
    """Return the number of the run that started a member."""
    match = re.search(r"-run(\d+)-", member.rpartition("_")[2])
    return int(match[1]) if match else 1


def is_delay(member: Member) -> bool:
    return member.rpartition("_")[2].startswith("d")


# Children and delays


def child_id(parent: ExecutionId, member: Member) -> ExecutionId:
    return f"{parent}.{member}"


def member_id(workflow: ExecutionId, member: Member) -> str:
    """Return the id by which users know a member, whether it is a child or a delay."""
    workflow = without_run(workflow)
    join_set, _, count = member.rpartition("_")
    if not count.startswith("d"):
        return child_id(workflow, member)
    stem = workflow[2:] if _GENERATED_ROOT.match(workflow) else workflow
    return f"Delay_{stem}.{join_set}_{count[1:]}"


def member_in(workflow: ExecutionId, id: str) -> Member | None:
    """Undo `child_id`. Returns None for an id that is not under this workflow."""
    member = id.removeprefix(f"{workflow}.")
    return None if member == id else member


def parent_of(id: ExecutionId) -> tuple[ExecutionId, Member] | None:
    """Return a child's parent and its member there, or None for a top-level execution."""
    parent, _, member = (without_run(id) if _RUN_MARK in id else id).rpartition(".")
    return (parent, member) if parent and member[:2] in _SET_PREFIXES else None


def root_of(id: str) -> ExecutionId:
    """Return the top-level execution of the tree that an execution or a delay is in."""
    match = _DESCENDANT.fullmatch(id)
    if match is None:
        return id
    return re.sub(r"^Delay_(?=[0-9A-Z]{26}$)", "E_", match[1]).removeprefix("Delay_")


def depth(id: ExecutionId) -> int:
    """Count the executions above this one."""
    return 1 + depth(parent[0]) if (parent := parent_of(id)) else 0


def find_delay(id: str) -> list[tuple[ExecutionId, Member]] | None:
    """Return each workflow and member that a delay's id may stand for, or None if it is not one.

    An id with a ULID has two readings, as the workflow's id may or may not have `E_` before it.
    """
    parts = parent_of(id.removeprefix("Delay_")) if has_delay_prefix(id) else None
    if parts is None or not (match := _MEMBER.fullmatch(parts[1])):
        return None
    stem = parts[0]
    member = f"{match[1]}_d{match[2]}"
    workflows = [f"E_{stem}", stem] if _GENERATED_ROOT.match(f"E_{stem}") else [stem]
    return [(workflow, member) for workflow in workflows]
