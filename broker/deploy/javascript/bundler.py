"""Joins an app's modules and the npm packages that they import, with esbuild."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import msgspec
from msgspec import Struct

from sandbox.js.source_maps import SourceMap
from stele_core.text import size

REALM = "realm.ts"
SECONDS = 120
MAX_SIZE = 32 << 20


class BundleError(Exception):
    """Bundling failed. The message names the cause and the remedy."""


class Module(Struct):
    """One of the app's own files, as JavaScript."""

    code: str
    imports: dict[str, str]  # specifier -> path, for those that mean another of the app's files
    map: SourceMap | None
    written: str


class Request(Struct):
    """The input of bundle.cjs."""

    entry: str
    modules: dict[str, Module]
    external: list[str]  # the specifiers that the sandbox supplies
    has_env: bool  # whether the code will have `process.env`
    prelude: str  # code to put at the top


class Bundle(Struct):
    """The output of bundle.cjs. If there are `errors`, it has nothing else."""

    errors: list[str] = []
    code: str = ""
    map: SourceMap | None = None
    exports: list[str] = []


def find_package(folder: Path, specifier: str) -> Path | None:
    """Returns the installed package that an import in a folder names."""
    name = package_name(specifier)
    return next((path / name for path in _package_folders(folder) if (path / name).exists()), None)


def package_name(specifier: str) -> str:
    return "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])


def _package_folders(folder: Path) -> Iterator[Path]:
    folder = folder.resolve()
    return (parent / "node_modules" for parent in (folder, *folder.parents))


def _path_outside(folder: Path) -> list[Path]:
    """Returns the folders of PATH through which nothing in `folder` can be run."""
    return [
        entry
        for entry in map(Path, os.get_exec_path())
        if entry.is_absolute()
        and not any(
            path.resolve().is_relative_to(folder)
            for path in (*entry.parents, entry, entry / "node", entry / "esbuild")
        )
    ]


def _esbuild_for_realm(folder: Path, search_path: list[Path]) -> Path:
    """Returns the npm package of the first `esbuild` command that has one."""
    for entry in search_path:
        package = (entry / "esbuild").resolve().parent.parent
        if package.name == "esbuild" and (package / "lib/main.js").is_file():
            return package
    raise BundleError(
        f"The realm in {folder} imports packages, and PATH has no esbuild from npm outside that "
        "folder. Stele runs no program that came with a realm. Run `npm install --global esbuild`."
    )


def _esbuild_for_app(folder: Path) -> Path:
    if package := find_package(folder, "esbuild"):
        return package
    raise BundleError(
        f"{folder} imports packages, and has no esbuild to bundle them. "
        "Run `npm install --save-dev esbuild` there."
    )


async def bundle(folder: Path, request: bytes, *, is_realm: bool) -> Bundle:
    """Bundles an encoded `Request`. No code of a package runs, other than esbuild's.

    A realm is someone else's code, so no program in its folder runs, even for an app beside it.
    """
    folder = folder.resolve()
    # Version managers need these to find Node. The rest may hold secrets, or change the output.
    prefixes = ("PATH", "HOME", "ASDF_", "MISE_", "NODENV_", "VOLTA_", "LD_LIBRARY_PATH")
    env = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    if is_realm or os.path.lexists(folder / REALM):
        search_path = _path_outside(folder)
        esbuild = _esbuild_for_realm(folder, search_path)
        env["PATH"] = os.pathsep.join(map(str, search_path))
        # A version manager lets files in the working directory choose the program to run.
        start_in = Path(folder.anchor)
    else:
        esbuild = _esbuild_for_app(folder)
        start_in = folder
    if not (node := shutil.which("node", path=env.get("PATH"))):
        raise BundleError(f"{folder} imports packages, and bundling them needs Node. Install it.")
    script = files("broker.deploy.javascript") / "bundle.cjs"
    try:
        process = await asyncio.to_thread(
            subprocess.run,
            [node, str(script), str(esbuild), str(folder)],
            input=request,
            capture_output=True,
            cwd=start_in,
            env=env,
            timeout=SECONDS,
        )
        result = msgspec.json.decode(process.stdout, type=Bundle)
    except subprocess.TimeoutExpired:
        raise BundleError(f"Bundling {folder} took over {SECONDS} s. Import less.") from None
    except msgspec.DecodeError:
        cause = process.stderr.decode(errors="replace").strip()[:500]
        raise BundleError(
            f"Node could not bundle {folder}: {cause}. Use Node 18 or later."
        ) from None
    if result.errors:
        raise BundleError("\n".join(result.errors))
    if len(result.code) > MAX_SIZE:
        limit = size(MAX_SIZE)
        raise BundleError(f"The bundle of {folder} is over {limit}, the limit. Import less.")
    return result
