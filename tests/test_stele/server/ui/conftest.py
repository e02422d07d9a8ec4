import pytest

from tests.test_stele.server.ui.support import Visitor


@pytest.fixture
async def visitor(serve):
    return Visitor(await serve())
