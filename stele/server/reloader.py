"""Automatic deploys for `stele dev`."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Collection
from pathlib import Path

import watchfiles

from broker.deploy.publish import deploy
from stele_core.errors import SteleError
from stele_core.logs import log
from stele_core.tasks import running
from stele_core.text import printable
from workers.context import WorkerContext


class Reloader:
    """Deploys an app each time that one of its files is saved."""

    def __init__(self, path: Path, approve: Collection[str], context: WorkerContext) -> None:
        if not path.exists():
            message = f"{path} does not exist. Give the folder of an app, or its manifest."
            raise SteleError("unknown_app", message)
        self._path = path
        self._approve = approve
        self._context = context
        self._folder = (path if path.is_dir() else path.parent).resolve()
        self._saved = asyncio.Event()
        self._stopping = asyncio.Event()
        self._last_error: str | None = None  # the last deploy's error, or "" if it had none

    @contextlib.asynccontextmanager
    async def deploying(self) -> AsyncIterator[None]:
        """Deploy now, and on every save during a block."""
        async with running(self._watch()):
            try:
                await asyncio.sleep(0)  # watch first, so that no save falls in between
                await self._deploy()
                async with running(self._deploy_on_save()):
                    yield
            finally:
                self._stopping.set()

    async def _watch(self) -> None:
        changes = watchfiles.awatch(
            self._folder,
            watch_filter=lambda _, path: self._is_watched(Path(path)),
            stop_event=self._stopping,
            ignore_permission_denied=True,
        )
        try:
            async for _ in changes:
                self._saved.set()
        except OSError as error:
            message = f"Cannot watch {self._folder}: {error}. Keep the app in a folder of its own."
            raise SteleError("cannot_watch", message) from None

    def _is_watched(self, path: Path) -> bool:
        """Whether a file is not hidden. The private Redis and editors write to hidden ones."""
        inside = path.relative_to(self._folder) if path.is_relative_to(self._folder) else path
        return not any(part.startswith(".") for part in inside.parts)

    async def _deploy_on_save(self) -> None:
        while await self._saved.wait():
            self._saved.clear()
            await self._deploy()

    async def _deploy(self) -> None:
        context = self._context
        before = self._last_error
        try:
            built = await deploy(
                *(
                    self._path,
                    None,
                    context.journal,
                    context.registry,
                    context.sandbox,
                    self._approve,
                ),
                allow_broken=False,
            )
        except (SteleError, OSError) as error:  # a file may vanish while an editor saves it
            self._last_error = str(error)
            if self._last_error != before:
                _report(self._last_error)
            return
        self._last_error = ""
        if before != "" or not built.unchanged:
            for warning in built.warnings:
                log.warning("Check the deployment", problem=warning)
            if (realm := built.realm) and realm.admitted != realm.offered:
                log.warning("The realm's code waits for approval. See --approve", realm=realm.name)
            log.info("Deployed", app=built.deployment.app)


def _report(problem: str) -> None:
    event = "Not deployed. The last good code stays"
    if sys.stderr.isatty():  # where a list of problems is easier to read in lines
        log.warning(event)
        print(printable(problem), file=sys.stderr)
    else:
        log.warning(event, problem=problem)
