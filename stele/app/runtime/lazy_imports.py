"""Finds the imports that a module makes only later, such as inside a function."""

import ast
import importlib.util
import re
from collections.abc import Iterator

_INDENTED_IMPORT = re.compile(r"^[ \t]+(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]", re.MULTILINE)


def may_import_later(text: str) -> bool:
    """A quick check, which spares most modules from being parsed."""
    return _INDENTED_IMPORT.search(text) is not None


def imported_names(text: str, package: str) -> Iterator[str]:
    """Yields the full name of all that a module imports. Some may not be modules."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return  # its import will raise this
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
            except ImportError:
                continue
            yield from (f"{module}.{alias.name}" for alias in node.names)
