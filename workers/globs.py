"""Globs over function names. They have `*` and `?`, and mean the same here and in Redis."""

import re
from collections.abc import Sequence


def matches(globs: Sequence[str], function: str) -> bool:
    """With no globs at all, everything matches."""
    patterns = (re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".") for glob in globs)
    return not globs or any(re.fullmatch(pattern, function) for pattern in patterns)


def to_lua(glob: str) -> str:
    special = {"*": ".*", "?": "."}
    return "^{}$".format("".join(special.get(c) or (c if c.isalnum() else f"%{c}") for c in glob))
