"""The project's own source files, for tests of its structure."""

import ast
import functools

from tests.support.shell import ROOT

PACKAGES = "broker", "journal", "sandbox", "stele", "stele_core", "workers"


@functools.cache
def host_modules():
    """The syntax tree of each module by its path, without those that run inside a guest."""
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    return {
        str(path.relative_to(ROOT)): ast.parse(path.read_text())
        for path in paths
        if "python_runtime" not in path.parts
    }


def files_with(is_wanted):
    """The paths of the host's modules in which any syntax node is wanted."""
    return {path for path, tree in host_modules().items() if any(map(is_wanted, ast.walk(tree)))}
