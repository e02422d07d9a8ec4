import pytest

from tests.support.server import ServerHarness


@pytest.fixture
async def serve(engine):
    """Starts a server. It stops before the engine's invariants are checked."""
    sites = []

    async def start(*, env=None, token=None, url=None, **options):
        sites.append(site := ServerHarness(url or engine.url, env or {}, token, options))
        await site._ready.wait()
        if site.task.done():
            site.task.result()
        return site

    yield start
    for site in sites:
        await site.close()


@pytest.fixture
async def site(serve):
    return await serve()
