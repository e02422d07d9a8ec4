"""Pauses and resumes functions. A paused function accepts executions but starts none."""

from broker.catalog.changes import CatalogChange, change_catalog
from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection
from journal.journal import Journal
from stele_core import globs
from stele_core.text import quote


async def pause_functions(
    journal: Journal, registry: Registry, glob: str, paused: bool
) -> list[str]:
    """Pause or resume the functions that match the glob, and return their names."""

    async def edit(change: CatalogChange) -> list[str]:
        pausable = {
            function.name
            for function in change.functions.values()
            if function.kind not in ("stub", "webhook")
        }
        names = {name for name in pausable | change.paused if globs.matches([glob], name)}
        if not names:
            raise Rejection(
                "unknown_function",
                f"No function that can be paused matches {quote(glob)}. Give a full name, or use *"
                " as in 'shop:billing/*'. `stele functions` lists them.",
            )
        change.paused = change.paused | names if paused else change.paused - names
        return sorted(names)

    return await change_catalog(journal, registry, edit)
