"""Globs over function names. They have `*` and `?`, and mean the same here and in Redis."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


def matches(globs: Sequence[str], function: str) -> bool:
    """Whether any of the globs matches the name. With no globs, every name matches."""
    return not globs or any(fnmatchcase(function, glob.replace("[", "[[]")) for glob in globs)


def to_lua(glob: str) -> str:
    """Return the Lua pattern that matches the same names as a glob."""
    special = {"*": ".*", "?": "."}
    return "^{}$".format("".join(special.get(c) or (c if c.isalnum() else f"%{c}") for c in glob))
