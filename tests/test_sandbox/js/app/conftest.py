from pathlib import Path

import pytest

from stele.testing import Engine


@pytest.fixture(scope="package")
def shop():
    with Engine(Path(__file__).with_name("shop")) as engine:
        yield engine
