"""`python -m workers`"""

import sys
from pathlib import Path

# `-m` puts the current folder first, where the user may have a broker.py or a journal.py.
if Path.cwd().resolve() != Path(__file__).resolve().parent.parent:
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd().resolve()]

import click

from broker.wording import printable
from journal.errors import SteleError


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--concurrency",
    type=click.IntRange(1, 100_000),
    default=8,
    show_default=True,
    metavar="N",
    help="The most activities and handlers at once. A waiting workflow takes no slot.",
)
@click.option(
    "--redis",
    envvar="STELE_REDIS_URL",
    metavar="URL",
    help="Or STELE_REDIS_URL. With neither, a private Redis runs under ./.stele/.",
)
@click.option("--deploy", type=Path, metavar="PATH", help="Deploy this app first. For one machine.")
@click.option("--only", multiple=True, metavar="GLOB", help="Run only functions that match.")
@click.option("--no-dispatcher", is_flag=True, help="Leave invocations and timers to others.")
@click.option("--allow-volatile", is_flag=True, help="Accept a Redis that can lose executions.")
def main(
    concurrency: int,
    redis: str | None,
    deploy: Path | None,
    only: tuple[str, ...],
    no_dispatcher: bool,
    allow_volatile: bool,
) -> None:
    """Run a Stele worker until SIGINT or SIGTERM."""
    from workers import service

    try:
        service.run(
            service.Options(redis, concurrency, not no_dispatcher, only, deploy, allow_volatile)
        )
    except SteleError as error:
        raise click.ClickException(printable(error.message)) from None


if __name__ == "__main__":
    main(prog_name="python -m workers")
