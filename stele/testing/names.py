"""Resolves the short function names that tests may use."""

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import PROCESS, TOPIC, Function
from broker.executions.rejection import Rejection
from broker.types.names import camel, parse_name, snake
from stele_core.text import quote, suggest


def spellings(name: str) -> set[str]:
    """Return every name by which a test may refer to a function."""
    if parts := parse_name(name):
        own = parts.function
        return {name, f"{parts.interface}.{own}", own, snake(own), camel(own)}
    if name.startswith((TOPIC, PROCESS)):
        return {name, name.partition(":")[2]}
    return {name, name.rpartition(".")[2]}


def shorten(name: str) -> str:
    return name.removeprefix("...").removeprefix("/")


def find(catalog: Catalog, name: str) -> Function:
    names = sorted(catalog.functions)
    matches = (
        [name] if name in names else [full for full in names if shorten(name) in spellings(full)]
    )
    if len(matches) == 1:
        return catalog.functions[matches[0]]
    if matches:
        problem = f"{name} could mean {', '.join(matches)}. Give more of its name."
    else:
        hint = suggest(shorten(name), set().union(*map(spellings, names)))
        problem = f"There is no function {quote(name, 200)}."
        problem += hint or f" There are {', '.join(names)}."
    raise Rejection("unknown_function", problem)
