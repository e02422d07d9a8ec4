import pytest

from stele.testing import Engine
from tests.support.apps import START, write_app


@pytest.fixture
def start(tmp_path, log):
    """Starts an engine of stele.testing on the given entries."""
    engines = []

    def start(*entries, files=None, **options):
        app = write_app(tmp_path / "app", *entries, files=files)
        engines.append(Engine(app, now=START, **options))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()
