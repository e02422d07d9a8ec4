"""The ids of executions, and of the children and delays of a workflow.

A *member* is a child's or a delay's name within its workflow: `g:1_3` is the third child of the
join set `g:1`, and `g:1_d3` is its third delay.
"""

import functools
import os
import re
import time

MAX_LENGTH = 200

_CROCKFORD = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_TO_CROCKFORD = _CROCKFORD * 8
_GENERATED = re.compile(r"E_[0-9A-Z]{26}(?:\.|$)")
_CHILD = re.compile(r"(.+)\.([ogn]:[^.]*)")
_MEMBER = re.compile(r"([ogn]:[\w/-]+)_([1-9]\d*)", re.ASCII)


@functools.lru_cache(1)
def _timestamp(ms: int) -> str:
    return bytes(_CROCKFORD[ms >> shift & 31] for shift in range(45, -1, -5)).decode()


def generate() -> str:
    """`E_` and a ULID."""
    entropy = os.urandom(16).translate(_TO_CROCKFORD).decode()
    return f"E_{_timestamp(time.time_ns() // 1_000_000)}{entropy}"


def is_printable(text: str) -> bool:
    """Whether the text may be an id or the name of a reply list."""
    return 0 < len(text) <= MAX_LENGTH and text.isprintable() and " " not in text


def is_derived(id: str) -> bool:
    """Whether the id is shaped like a child's or a delay's."""
    return id.startswith("Delay_") or _CHILD.fullmatch(id) is not None


def parent_of(id: str) -> tuple[str, str] | None:
    """A child's parent and its member there."""
    match = _CHILD.fullmatch(id)
    return (match[1], match[2]) if match else None


def depth(id: str) -> int:
    """How many executions are above this one."""
    return 1 + depth(parent[0]) if (parent := parent_of(id)) else 0


def set_of(member: str) -> str:
    return member.rpartition("_")[0]


def is_delay(member: str) -> bool:
    return member.rpartition("_")[2].startswith("d")


def member_id(workflow: str, member: str) -> str:
    """The id by which users know a child or a delay."""
    join_set, _, count = member.rpartition("_")
    if not count.startswith("d"):
        return f"{workflow}.{member}"
    stem = workflow[2:] if _GENERATED.match(workflow) else workflow
    return f"Delay_{stem}.{join_set}_{count[1:]}"


def find_delay(id: str) -> list[tuple[str, str]] | None:
    """The workflows and the member that a delay's id may stand for.

    There are two if it has a ULID, as the workflow's id may have `E_` before that, or not.
    """
    parts = parent_of(id.removeprefix("Delay_")) if id.startswith("Delay_") else None
    if parts is None or not (match := _MEMBER.fullmatch(parts[1])):
        return None
    stem, member = parts[0], f"{match[1]}_d{match[2]}"
    workflows = [f"E_{stem}", stem] if _GENERATED.match(f"E_{stem}") else [stem]
    return [(workflow, member) for workflow in workflows]
