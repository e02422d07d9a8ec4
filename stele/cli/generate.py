"""`stele generate`: TypeScript declarations and clients, and WIT. It needs no Redis."""

from collections.abc import Callable
from pathlib import Path

import click

from broker.deploy.component import wit_output
from broker.deploy.generated_files import Status
from broker.deploy.javascript import client, typings
from broker.types.wit.model import WitError
from stele.cli.common import errors_explained
from stele.cli.output import print_json, print_notice, print_table
from stele_core.errors import SteleError

kind_argument = click.argument(
    "kind",
    metavar="TYPE",
    type=click.Choice(["workflow", "activity", "activity_stub", "activity_wasm"]),
    callback=lambda _context, _param, value: value.removesuffix("_wasm"),  # its older name
)
out_argument = click.argument("out", type=Path)
force_option = click.option("-f", "--force", is_flag=True, help="Replace files that differ.")
json_option = click.option("-j", "--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
def generate() -> None:
    pass


@generate.command()
@click.argument("path", type=Path, default=".")
@click.option(
    "--with",
    "others",
    type=Path,
    multiple=True,
    metavar="PATH",
    help="Another app, whose functions this one imports. May be repeated.",
)
@force_option
@json_option
def types(path: Path, others: tuple[Path, ...], force: bool, as_json: bool) -> None:
    """Write stele.d.ts beside an app.

    For a stele.app.ts it declares the module `stele`, and for a manifest its imports and globals.
    A realm's types go in .embabel/realm.d.ts.
    """
    with errors_explained():
        statuses = typings.write(path, others, force=force)
    _report(statuses, as_json)


@generate.command("client")
@click.argument("path", type=Path, default=".")
@click.option("--name", metavar="APP", help="The name it is deployed as. Default: its folder's.")
@click.option(
    "-o", "--out", type=Path, metavar="FILE", help=f"Default: {client.FILE}, beside the app."
)
@force_option
@json_option
def http_client(path: Path, name: str | None, out: Path | None, force: bool, as_json: bool) -> None:
    """Write a typed HTTP client for a stele.app.ts, for Node or a browser."""
    with errors_explained():
        statuses = client.write(path, name, out, force=force)
    _report(statuses, as_json)


@generate.command("wit-support")
@kind_argument
@out_argument
@force_option
@json_option
def wit_support(kind: str, out: Path, force: bool, as_json: bool) -> None:
    """Write the engine's own packages under OUT.

    TYPE is workflow, activity or activity_stub.
    """
    _write(lambda _: wit_output.support(kind), out, as_json, force=force)


@generate.command("wit-extensions")
@kind_argument
@click.argument("folder", metavar="WIT_DIR", type=Path)
@out_argument
@click.option("-f", "--force", is_flag=True, expose_value=False, hidden=True)
@json_option
def wit_extensions(kind: str, folder: Path, out: Path, as_json: bool) -> None:
    """Write -submit, -schedule and the like for what the world in WIT_DIR exports.

    TYPE is workflow, activity or activity_stub. Files that differ are replaced.
    """
    _write(lambda warnings: wit_output.extensions(kind, folder, warnings), out, as_json, force=True)


@generate.command("wit-deps")
@click.option(
    "-d",
    "--deployment",
    "manifest",
    type=Path,
    default=".",
    metavar="PATH",
    help="A manifest or its folder. Default: this folder.",
)
@out_argument
@click.option("--prune", is_flag=True, help="Delete generated packages that are no longer wanted.")
@force_option
@json_option
def wit_deps(manifest: Path, out: Path, prune: bool, force: bool, as_json: bool) -> None:
    """Write the interfaces of an app's functions, and their extensions, under OUT."""
    _write(
        lambda warnings: wit_output.deps(manifest, warnings), out, as_json, force=force, prune=prune
    )


def _write(
    make: Callable[[list[str]], wit_output.Packages],
    out: Path,
    as_json: bool,
    *,
    force: bool,
    prune: bool = False,
) -> None:
    warnings: list[str] = []
    with errors_explained():
        try:
            statuses = wit_output.write(make(warnings), out, force=force, prune=prune)
        except WitError as error:
            raise SteleError("invalid_wit", str(error)) from None
    for warning in warnings:
        print_notice(f"Warning: {warning}")
    _report(statuses, as_json)


def _report(statuses: dict[Path, Status], as_json: bool) -> None:
    if as_json:
        print_json([{"path": str(path), "status": status} for path, status in statuses.items()])
    else:
        print_table([(status, path) for path, status in statuses.items()])
