import pytest

from tests.test_http.conftest import serve as serve
from tests.test_web.support import Visitor


@pytest.fixture
async def visitor(serve):
    return Visitor(await serve())
