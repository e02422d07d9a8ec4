"""The `stele_engine` fixture. Every pytest run loads this file, so it imports nothing heavy."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from stele.testing import Engine


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "stele(*paths, **options): the arguments of the stele_engine fixture's Engine, "
        "with paths relative to the test's file",
    )


@pytest.fixture
def stele_engine(request: pytest.FixtureRequest) -> Iterator["Engine"]:
    """A fresh `stele.testing.Engine`, for the app in or above the test's folder."""
    from stele.testing import Engine

    folder = request.path.parent
    marks = list(request.node.iter_markers("stele"))
    named = next((mark.args for mark in marks if mark.args), ())
    options = {key: value for mark in reversed(marks) for key, value in mark.kwargs.items()}
    with Engine(*[folder / path for path in named] or [_app_around(folder)], **options) as engine:
        yield engine


def _app_around(folder: Path) -> Path:
    from broker.deploy.publish import MANIFEST
    from broker.deploy.realm.evaluation import REALM

    for candidate in folder, *folder.parents:
        if (candidate / MANIFEST).exists() or (candidate / REALM).exists():
            return candidate
    pytest.fail(
        f"There is no {MANIFEST} or {REALM} in {folder} or above it. Say where the app is, as in "
        'pytestmark = pytest.mark.stele("../shop").',
        pytrace=False,
    )
