import pytest
import pytest_asyncio

from sandbox.process import shared_pool, single_pool
from tests.test_sandbox.process.calls import started


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def app():
    async with started() as app:
        yield app


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(single_pool, "GRACE_SECONDS", 0.3)
    monkeypatch.setattr(shared_pool, "GRACE_SECONDS", 0.6)
