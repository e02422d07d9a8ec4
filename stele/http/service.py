"""The process behind `stele serve` and `stele dev`, until it is told to stop."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
from pathlib import Path
from typing import NamedTuple

import structlog
import uvloop

from broker.catalog import Registry
from broker.dispatcher import Dispatcher
from journal import private
from journal.errors import SteleError
from journal.journal import open_journal, running
from stele.http import server
from stele.http.access import TOKEN_VARIABLE, ApiAccess
from stele.http.saves import Saves
from workers.service import DRAIN_SECONDS
from workers.telemetry import configure_logging
from workers.worker import Worker
from workers.workshop import Workshop

MACOS_MOST_FILES = 10_240  # where the hard limit says that there is none

log = structlog.get_logger()


class Options(NamedTuple):
    http: server.Options
    redis: str | None
    allow_volatile: bool
    url_file: Path | None
    # For `stele dev`.
    app: Path | None = None
    approve: tuple[str, ...] = ()
    concurrency: int | None = None


def run(options: Options) -> None:
    access = ApiAccess(options.http.host, os.environ.get(TOKEN_VARIABLE))
    configure_logging()
    _allow_many_connections()
    # A request makes many short-lived objects, and few cycles.
    gc.freeze()
    gc.set_threshold(20_000)
    with private.redis_url(options.redis) as url:
        uvloop.run(_serve(url, options, access))


async def _serve(url: str, options: Options, access: ApiAccess) -> None:
    async with open_journal(url) as journal:
        journal.durability.require(options.allow_volatile)
        journal.server.patient = True
        journal.server.restart = None if options.redis else private.restart
        shop = Workshop(journal, Registry(journal), os.environ)
        try:
            await shop.sandbox.warm()
            async with contextlib.AsyncExitStack() as stack:
                if options.app:
                    saves = Saves(options.app, options.approve, shop)
                    await stack.enter_async_context(saves.deploying())
                await _work(shop, options, access)
        finally:
            await shop.close()


async def _work(shop: Workshop, options: Options, access: ApiAccess) -> None:
    stop, hurry = asyncio.Event(), asyncio.Event()
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # nohup
    for number in signal.SIGINT, signal.SIGTERM, *hang_up:
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: (hurry if stop.is_set() else stop).set()
        )
    journal, http = shop.journal, server.Server(shop, options.http, access)
    # With a dispatcher of its own, locks lapse and retries fall due even if no worker runs.
    dispatcher = Dispatcher(journal, shop.registry)
    worker = Worker(shop, options.concurrency) if options.concurrency else None
    # The ports first, so that a process that cannot have them takes no work.
    async with (
        http.listening(),
        running(journal.signals.run(), *(part.run() for part in (worker, dispatcher) if part)),
    ):
        if options.url_file:
            _write_urls(options.url_file, http)
        log.info(
            "Ready",
            api=http.api.url,
            webhooks=http.webhooks.url,
            redis=journal.server.address,
            durability=journal.durability.promise(),
        )
        await stop.wait()
        log.info("Stopping")
        await http.drain()
        await dispatcher.stop()
        if worker:
            await worker.drain(DRAIN_SECONDS, hurry)


def _write_urls(path: Path, http: server.Server) -> None:
    try:
        path.write_text(f"{http.api.url}\n{http.webhooks.url}\n")
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. Change --url-file."
        raise SteleError("unwritable", message) from None


def _allow_many_connections() -> None:
    """Each long poll holds a file descriptor, and the usual limit is 1,024 or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in hard, MACOS_MOST_FILES:
        with contextlib.suppress(ValueError, OSError):
            return resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return None
