"""`stele serve` and `stele dev`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from stele.cli.common import TEXT, errors_explained, redis_option, volatile_option

_PORT = click.IntRange(0, 65_535)
_CONCURRENCY = click.IntRange(1, 100_000)
_OPTIONS = [
    click.option(
        "--port",
        type=_PORT,
        default=3000,
        show_default=True,
        metavar="N",
        help="For the API and external tasks. 0 takes any that is free.",
    ),
    click.option("--webhook-port", type=_PORT, default=9090, show_default=True, metavar="N"),
    click.option(
        "--host",
        type=TEXT,
        default="127.0.0.1",
        show_default=True,
        metavar="H",
        help="The address to listen on. Any but loopback needs STELE_API_TOKEN.",
    ),
    click.option("--webhook-host", type=TEXT, metavar="H", help="Another for webhooks alone."),
    click.option(
        "--allow-host",
        type=TEXT,
        multiple=True,
        metavar="NAME",
        help="A proxy's or a page's name that may reach webhooks on loopback.",
    ),
    click.option(
        "--webhook-concurrency",
        type=_CONCURRENCY,
        default=256,
        show_default=True,
        metavar="N",
        help="The most webhook requests in progress at once.",
    ),
    click.option(
        "--url-file",
        type=Path,
        metavar="FILE",
        help="Once listening, write the API's and the webhooks' URLs here, a line each.",
    ),
    volatile_option,
    redis_option,
]


def _serving_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@_serving_options
def serve(**options: Any) -> None:
    """It keeps nothing of its own, so any number may run."""
    _run(**options)


@click.command()
@click.argument("app", type=Path, metavar="[PATH]", required=False)
@click.option(
    "--app",
    "apps",
    type=TEXT,
    multiple=True,
    metavar="MODULE:NAME",
    help="Serve this Python app, as in shop.jobs:app, and reload it on every save.",
)
@click.option(
    "--approve",
    type=TEXT,
    multiple=True,
    metavar="all|HANDLER",
    help="On every save, admit the realm's new code and approve this. May be repeated.",
)
@click.option(
    "--concurrency",
    type=_CONCURRENCY,
    default=8,
    show_default=True,
    metavar="N",
    help="The most activities in progress at once.",
)
@_serving_options
def dev(**options: Any) -> None:
    """A save that does not deploy shows why, and the last good code keeps running."""
    path = options["app"]
    if path is None and not options["apps"]:
        raise click.UsageError("Give --app MODULE:NAME for a Python app, or an app's folder.")
    if path is not None and (path.suffix == ".py" or (":" in path.name and not path.exists())):
        raise click.UsageError(f"A Python app goes after --app, as in `stele dev --app {path}`.")
    _run(**options)


def _run(**given: Any) -> None:
    from stele.server import process, server

    http = server.ServerOptions(**{name: given.pop(name) for name in server.ServerOptions._fields})
    with errors_explained():
        process.run(process.ServeOptions(http, **given))
