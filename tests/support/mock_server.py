"""A local HTTP server for activities to call."""

import asyncio
from typing import NamedTuple

from aiohttp import web


class Seen(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


class MockServer:
    """Answers "ok" to any path that `routes` has no handler for."""

    def __init__(self):
        self.routes, self.seen, self.connections = {}, [], 0

    async def __aenter__(self):
        self._http = web.Server(self._handle, handler_cancellation=True, access_log=None)
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._connect, "127.0.0.1", 0, backlog=512)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.allowed = [{"pattern": self.url, "methods": "*"}]
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        await self._http.shutdown(0.01)

    def _connect(self):
        self.connections += 1
        return self._http()

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(
            request.method, request.path, dict(request.query), headers, await request.read()
        )
        self.seen.append(seen)
        handler = self.routes.get(request.path)
        return await handler(request) if handler else web.Response(text="ok")
