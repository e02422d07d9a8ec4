"""The `stele_engine` fixture. Every pytest run loads this file, so it imports nothing heavy."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from stele.testing import Engine


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "stele(*apps, **options): the arguments of the stele_engine fixture's Engine, "
        "with paths relative to the test's file",
    )


@pytest.fixture
def stele_engine(request: pytest.FixtureRequest) -> Iterator["Engine"]:
    """A fresh `stele.testing.Engine`, for the apps that the test's file imports or lies in."""
    from stele.testing import Engine

    folder = request.path.parent
    marks = list(request.node.iter_markers("stele"))
    named = next((mark.args for mark in marks if mark.args), ())
    options = {key: value for mark in reversed(marks) for key, value in mark.kwargs.items()}
    apps = [folder / app if isinstance(app, str | os.PathLike) else app for app in named]
    apps = apps or [*_imported_apps(request.module), *_folder_around(folder)]
    if not apps:
        pytest.fail(
            f"{request.path.name} imports no stele.App, and there is no stele.app.ts, "
            f"deployment.toml or realm.ts in {folder} or above it. Say where the app is, as in "
            'pytestmark = pytest.mark.stele(app) or pytest.mark.stele("../shop").',
            pytrace=False,
        )
    with Engine(*apps, **options) as engine:
        yield engine


def _imported_apps(module: object) -> list[Any]:
    """Return the apps among a module's names, or else those in the modules that it imports."""
    if "stele.app.app" not in sys.modules:
        return []
    values = list(vars(module).values())
    modules = [value for value in values if type(value) is ModuleType]
    members = [member for imported in modules for member in vars(imported).values()]
    return _apps_among(values) or _apps_among(members)


def _apps_among(values: list[Any]) -> list[Any]:
    """Return the values that are apps, and the apps of those that are functions."""
    from stele.app.app import App
    from stele.app.functions import AppFunction

    owners = [value.app if type(value) is AppFunction else value for value in values]
    return list(dict.fromkeys(owner for owner in owners if issubclass(type(owner), App)))


def _folder_around(folder: Path) -> list[Path]:
    from broker.deploy.app.reader import APP_FILES
    from broker.deploy.bpmn.planning import locate_diagrams
    from broker.deploy.locating import MANIFEST
    from broker.deploy.realm.evaluation import REALM

    for candidate in folder, *folder.parents:
        if any((candidate / name).exists() for name in (*APP_FILES, MANIFEST, REALM)):
            return [candidate]
        if os.access(candidate, os.R_OK) and locate_diagrams(candidate):
            return [candidate]
    return []
