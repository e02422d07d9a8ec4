"""Approves, upgrades and revokes a realm's handlers.

Deploying a realm only *offers* its code. The owner then *admits* that code by approving handlers,
and only those may run.
"""

import difflib
from collections.abc import Callable, Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from broker.catalog.catalog import Catalog
from broker.catalog.changes import APPROVAL, CatalogChange, change_catalog
from broker.catalog.definitions import Deployment, Function, Installation
from broker.catalog.programs import load_javascript
from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection
from journal.journal import Journal
from stele_core.text import quote, suggest

ALL = "all"

Decision = Callable[[Installation, Deployment], Installation]


def find_realm(catalog: Catalog, name: str | None) -> Installation:
    """Find a realm by its name or its app's name. With no name, return the only realm."""
    live = {key: realm for key, realm in catalog.realms.items() if realm.offered}
    if name in live:
        return live[name]
    found = [realm for realm in live.values() if name in (None, realm.app)]
    if len(found) == 1:
        return found[0]
    listed = f" The realms are {', '.join(sorted(live))}." if live else " Deploy one first."
    if name is None:
        raise Rejection("unknown_realm", f"Name a realm.{listed}")
    raise Rejection(
        "unknown_realm", f"There is no realm {quote(name)}.{suggest(name, live) or listed}"
    )


async def install(change: CatalogChange, registry: Registry, realm: Installation) -> None:
    """Record a realm's state, and the functions and schedules that follow from it."""
    change.realms[realm.name] = realm
    functions = change.functions.items()
    change.functions = {
        name: function for name, function in functions if function.realm != realm.name
    }
    schedules = []
    # Offered handlers are listed too, so that a caller is told `not_approved`.
    for version in filter(None, (realm.offered, realm.admitted)):
        deployment = await registry.deployments.get(version)
        change.functions |= deployment.functions
        schedules += deployment.schedules
    waiting = None if realm.offered == realm.admitted else f"`stele realm upgrade {realm.name}`"
    change.replace_schedules(
        f"realm {realm.name}",
        [
            replace(schedule, awaits=waiting if schedule.function in realm.approved else APPROVAL)
            for schedule in schedules
        ],
    )


def approved(realm: Installation, offered: Deployment, names: Collection[str]) -> Installation:
    """Return the realm with these handlers approved as well."""
    if realm.admitted not in (None, realm.offered):
        raise Rejection(
            "conflict",
            f"The realm {realm.name} has new code that is not admitted yet. Look at it with "
            "`stele realm preview`, and run `stele realm upgrade` first.",
        )
    chosen = {*realm.approved, *_handlers(realm, offered.functions, names)}
    return replace(realm, admitted=realm.offered, approved=sorted(chosen))


def upgraded(realm: Installation, offered: Deployment) -> Installation:
    """Return the realm on its offered code. Approvals carry over to handlers that remain."""
    carried = [name for name in realm.approved if name in offered.functions]
    return replace(realm, admitted=realm.offered if carried else None, approved=carried)


def with_revision(before: Installation, after: Installation) -> Installation:
    """Return `after`, under a new revision only if the code or approvals changed."""
    if (before.admitted, before.approved) == (after.admitted, after.approved):
        return after
    revision = before.revision + 1
    return replace(
        after,
        revision=revision,
        last_admitted=after.admitted or before.last_admitted,
        approved_at={name: before.approved_since(name) or revision for name in after.approved},
    )


def _handlers(realm: Installation, known: Collection[str], names: Collection[str]) -> set[str]:
    for name in names:
        if name != ALL and name not in known:
            hint = suggest(name, known) or f" Name one of {', '.join([ALL, *sorted(known)])}."
            raise Rejection("unknown_function", f"{realm.name} has no handler {quote(name)}.{hint}")
    return set(known if ALL in names else names)


class ApprovalService:
    """Carries out an owner's decisions about realms.

    `digest` and `revision` come from a preview. If either is out of date, nothing changes.
    """

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry

    async def approve(
        self,
        name: str | None,
        handlers: Collection[str],
        digest: str | None = None,
        revision: int | None = None,
    ) -> Installation:
        return await self._decide(
            name, digest, revision, lambda realm, offered: approved(realm, offered, handlers)
        )

    async def upgrade(
        self, name: str | None, digest: str | None = None, revision: int | None = None
    ) -> Installation:
        return await self._decide(name, digest, revision, upgraded)

    async def revoke(
        self, name: str | None, handlers: Collection[str] = (ALL,), revision: int | None = None
    ) -> Installation:
        def revoked(realm: Installation, offered: Deployment) -> Installation:
            gone = _handlers(realm, {*realm.approved, *offered.functions}, handlers)
            left = [handler for handler in realm.approved if handler not in gone]
            return replace(realm, admitted=realm.admitted if left else None, approved=left)

        return await self._decide(name, None, revision, revoked)

    async def preview(self, name: str | None) -> dict[str, Any]:
        """Describe the offered code, and how it differs from what the owner last admitted."""
        realm = find_realm(await self._registry.refresh(), name)
        new = await self._registry.deployments.get(realm.offered or "")
        last = realm.last_admitted
        old = await self._registry.deployments.get(last) if last else None
        before = old.functions if old else {}
        return {
            "realm": realm.name,
            "version": new.about.get("version"),
            "digest": realm.offered,
            "admitted_digest": realm.admitted,
            "compared_with": last,
            "revision": realm.revision,
            "handlers": [
                {"name": name, "approved": name in realm.approved}
                | _declaration(new, name)
                | {"changed": _differences(old, new, name)}
                for name in new.functions
            ],
            "added": [name for name in new.functions if name not in before] if old else [],
            "removed": [name for name in before if name not in new.functions],
            "code_changes": await self._code_changes(old, new),
        }

    async def _decide(
        self, name: str | None, digest: str | None, revision: int | None, decision: Decision
    ) -> Installation:
        async def edit(change: CatalogChange) -> Installation:
            realm = find_realm(change.catalog, name)
            if digest not in (None, realm.offered) or revision not in (None, realm.revision):
                raise Rejection(
                    "conflict",
                    f"The realm {realm.name} has changed since that preview: it is at revision "
                    f"{realm.revision}, with the digest {realm.offered}. Preview it again.",
                )
            offered = await self._registry.deployments.get(realm.offered or "")
            after = with_revision(realm, decision(realm, offered))
            await install(change, self._registry, after)
            return after

        return await change_catalog(self._journal, self._registry, edit)

    async def _code_changes(self, old: Deployment | None, new: Deployment) -> str:
        """Return a unified diff. Before the first approval, every line is new."""
        before = await self._files(old) if old else {}
        after = await self._files(new)
        return "\n".join(
            line
            for path in sorted(before.keys() | after.keys())
            for line in difflib.unified_diff(
                before[path].split("\n") if path in before else [],
                after[path].split("\n") if path in after else [],
                f"admitted/{path}",
                f"offered/{path}",
                lineterm="",
            )
        )

    async def _files(self, deployment: Deployment) -> dict[str, str]:
        handler = next(iter(deployment.functions.values()), None)  # they all share their files
        return dict((await load_javascript(self._registry, handler)).files) if handler else {}


def _declaration(deployment: Deployment, name: str) -> dict[str, Any]:
    function: Function = deployment.functions[name]
    declared: dict[str, Any] = msgspec.to_builtins(function.handler)
    for schedule in deployment.schedules:
        if schedule.function == name:
            declared |= {"schedule": schedule.cron, "timezone": schedule.timezone}
            declared |= {"overlap": "allow"} if schedule.overlap else {}
    return {"calls": []} | declared


def _differences(old: Deployment | None, new: Deployment, name: str) -> dict[str, Any]:
    """Return the old value of each part of a handler's declaration that has changed."""
    if old is None or name not in old.functions:
        return {}
    before = _declaration(old, name)
    after = _declaration(new, name)
    return {key: before.get(key) for key in before | after if before.get(key) != after.get(key)}
