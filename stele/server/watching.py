"""Watches a folder for saves, for `stele dev`."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import watchfiles

from stele_core.errors import SteleError
from stele_core.logs import log
from stele_core.tasks import running
from stele_core.text import printable


class Watcher:
    """Notices when a file whose name ends with `suffix` is saved in a folder or below it."""

    def __init__(self, folder: Path, suffix: str = "") -> None:
        self._folder = folder.resolve()
        self._suffix = suffix
        self._saved = asyncio.Event()
        self._stopping = asyncio.Event()

    @contextlib.asynccontextmanager
    async def calling(
        self, on_save: Callable[[], Awaitable[None]], *, at_start: bool = False
    ) -> AsyncIterator[asyncio.Event]:
        """Call `on_save` after saves during a block. Setting the event counts as a save."""
        async with running(self._watch()):
            try:
                await asyncio.sleep(0)  # watch first, so that no save falls in between
                if at_start:
                    await on_save()
                async with running(self._call_on_save(on_save)):
                    yield self._saved
            finally:
                self._stopping.set()

    async def _watch(self) -> None:
        changes = watchfiles.awatch(
            self._folder,
            watch_filter=lambda _, path: self._is_watched(Path(path)),
            stop_event=self._stopping,
            ignore_permission_denied=True,
            # A busy private Redis never leaves the folder quiet, and must not delay a reload.
            debounce=100,
        )
        try:
            async for _ in changes:
                self._saved.set()
        except OSError as error:
            message = f"Cannot watch {self._folder}: {error}. Keep the app in a folder of its own."
            raise SteleError("cannot_watch", message) from None

    def _is_watched(self, path: Path) -> bool:
        """Hidden files are not, as the private Redis and editors write to those."""
        inside = path.relative_to(self._folder) if path.is_relative_to(self._folder) else path
        is_hidden = any(part.startswith(".") for part in inside.parts)
        return path.name.endswith(self._suffix) and not is_hidden

    async def _call_on_save(self, on_save: Callable[[], Awaitable[None]]) -> None:
        while await self._saved.wait():
            self._saved.clear()
            await on_save()


def report_problem(event: str, problem: str) -> None:
    if sys.stderr.isatty():  # where a traceback or a list of problems is easier to read in lines
        log.warning(event)
        print(printable(problem), file=sys.stderr)
    else:
        log.warning(event, problem=problem)
