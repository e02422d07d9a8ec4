"""`stele init`: copies a starter app, and names it after its folder."""

import re
import shlex
import unicodedata
from importlib.resources import files
from pathlib import Path

import click

from broker.deploy.app.reader import default_name
from broker.deploy.javascript import typings
from stele.cli.common import errors_explained
from stele.cli.output import print_result, print_table
from stele_core.apps.description import APP_NAME, APP_NAME_RULE
from stele_core.errors import SteleError
from stele_core.text import quote

_RESERVED = "obelisk", "stele", "topic", "wasi", "webhook", "node", "http", "https"

_NEXT_FOR_PYTHON = """
Next:
{cd}  pytest                     # its tests, in which two weeks take a moment
  stele dev --app jobs:app   # run it with a web UI at http://127.0.0.1:3000, and reload on save

Then, in another terminal in that folder:
  stele execution submit -f {app}.subscribe '["Ada", "9.99", 0]'"""

_NEXT_FOR_TYPESCRIPT = """
Next:
{cd}  pytest        # its tests, in which three days take a moment
  tsc           # check its types
  stele dev .   # run it with a web UI at http://127.0.0.1:3000, and deploy on every save

Then, in another terminal in that folder:
  stele execution submit -e first {app}.claim '[{{"who": "Ada", "cents": 12000}}]'
  curl http://127.0.0.1:9090/claims/first/approve -d Grace
  stele execution result -f first"""


@click.command()
@click.argument("path", type=Path, default=".")
@click.option("--typescript", is_flag=True, help="Write a sandboxed app instead of a Python one.")
def init(path: Path, typescript: bool) -> None:
    """PATH is a folder, which need not exist or be empty. No file is overwritten."""
    with errors_explained():
        namespace = _deployed_name(path) if typescript else _namespace(path.resolve().name)
        starter = files("stele.cli") / "starter" / ("typescript" if typescript else "python")
        texts = {
            path / file.name.removesuffix(".in"): file.read_text("utf-8").replace("APP", namespace)
            for file in sorted(starter.iterdir(), key=str)
        }
        written = [*texts, path / typings.FILE] if typescript else [*texts]
        if taken := [str(file) for file in written if file.exists() or file.is_symlink()]:
            raise SteleError(
                "conflict",
                f"Nothing was written, as that would overwrite {', '.join(taken)}. "
                "Give a new folder, as in `stele init shop`.",
            )
        path.mkdir(parents=True, exist_ok=True)
        for file, text in texts.items():
            file.write_text(text, encoding="utf-8")
        if typescript:
            typings.write(path)
    print_table([("created", file) for file in written])
    folder = f"./{path}" if str(path).startswith("-") else str(path)
    cd = "" if path.resolve() == Path.cwd() else f"  cd {shlex.quote(folder)}\n"
    next_steps = _NEXT_FOR_TYPESCRIPT if typescript else _NEXT_FOR_PYTHON
    print_result(next_steps.format(cd=cd, app=namespace))


def _deployed_name(folder: Path) -> str:
    """Return the name that a deploy of this folder gives its app."""
    name = default_name(folder)
    if not APP_NAME.fullmatch(name):
        raise SteleError(
            "invalid_request",
            f"An app is named after its folder, and {quote(name)} cannot name one. Give a folder "
            f"whose name is {APP_NAME_RULE}.",
        )
    return name


def _namespace(folder: str) -> str:
    """Return a valid WIT name for a folder: `My Café 2` gives `my-cafe2`."""
    plain = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode().lower()
    words = re.findall(r"[a-z][a-z0-9]*", re.sub(r"[^a-z0-9]+(?=\d)", "", plain)[:60])
    name = "-".join(words)[:50].rstrip("-") or "app"
    return f"my-{name}" if name in _RESERVED else name
