"""Placeholders for Python functions that are called before any worker has published them.

A call of a placeholder is an ordinary queued execution, so it can be awaited and cancelled.
"""

from collections.abc import Collection

from broker.apps.building import encode_app
from broker.apps.publishing import name_conflict
from broker.catalog.changes import CatalogChange, change_catalog
from broker.catalog.definitions import Deployment, Function, Native
from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection
from broker.types.names import JSON_RESULT
from journal.journal import Journal
from stele_core.apps.description import APP_NAME, FUNCTION_NAME, AppFunctionKind
from stele_core.text import quote

MAX_PLACEHOLDERS = 200


async def add_placeholder(
    journal: Journal, registry: Registry, app: str, name: str, kind: AppFunctionKind
) -> None:
    """List a function until its app publishes it, unless it is listed already."""
    prefix, _, short_name = name.partition(".")
    if not (prefix == app and APP_NAME.fullmatch(app) and FUNCTION_NAME.fullmatch(short_name)):
        raise Rejection(
            "invalid_request",
            f"{quote(name, 200)} cannot be a function of the Python app {quote(app)}, whose "
            "functions are named <app>.<function>.",
        )
    function = Function(name=name, kind=kind, params=[], returns=JSON_RESULT, native=Native())
    if kind == "workflow":
        function.on_cancel = "throw"
    build = encode_app(Deployment(app=app, functions={name: function}))

    async def edit(change: CatalogChange) -> None:
        if name in change.functions:
            return
        if conflict := name_conflict(app, change.functions.values()):
            raise Rejection("conflict", f"{conflict} Rename one of them.")
        placeholder_count = sum(not function.is_published for function in change.functions.values())
        if placeholder_count >= MAX_PLACEHOLDERS:
            raise Rejection(
                "unknown_function",
                f"No worker has published {name}, and {MAX_PLACEHOLDERS} other functions already "
                "wait for theirs, which is the limit. Start their workers, or undeploy their apps.",
            )
        await journal.read.store_code({build.version: build.encoded}, {})
        change.functions |= build.deployment.functions

    await change_catalog(journal, registry, edit)


async def drop_unused_placeholders(
    journal: Journal, registry: Registry, versions_in_use: Collection[str]
) -> bool:
    """Unlist the placeholders that no stored execution is a call of. Return whether any were."""

    def is_needed(function: Function) -> bool:
        return function.is_published or function.version in versions_in_use

    async def edit(change: CatalogChange) -> None:
        change.functions = {
            name: function for name, function in change.functions.items() if is_needed(function)
        }

    if all(map(is_needed, registry.catalog.functions.values())):
        return False
    await change_catalog(journal, registry, edit)
    return True
