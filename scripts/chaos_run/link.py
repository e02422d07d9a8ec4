"""One process's way to Redis: a proxy on loopback that can be made to misbehave."""

import asyncio
import contextlib
from asyncio import StreamReader, StreamWriter

CHUNK = 1 << 16


class Link:
    def __init__(self, redis_port: int) -> None:
        self._redis_port = redis_port
        self._dropping = False
        self._delay: asyncio.Event | None = None
        self._doomed: set[StreamWriter] = set()
        self._relays: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def drop_replies(self, seconds: float) -> None:
        """Redis runs what it is sent, but nothing comes back, and then the connection breaks."""
        self._dropping = True
        await asyncio.sleep(seconds)
        self._dropping = False
        for client in self._doomed:
            client.close()
        self._doomed.clear()

    async def delay_requests(self, seconds: float) -> None:
        """Hold requests back and hang up. They reach Redis after the copies that are sent again."""
        self._delay = over = asyncio.Event()
        await asyncio.sleep(seconds)
        self._delay = None
        for client in self._doomed:
            client.close()
        self._doomed.clear()
        await asyncio.sleep(0.3)
        over.set()

    def _accept(self, reader: StreamReader, client: StreamWriter) -> None:
        self._relays.add(relay := asyncio.create_task(self._relay(reader, client)))
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, reader: StreamReader, client: StreamWriter) -> None:
        with contextlib.closing(client), contextlib.suppress(OSError):
            replies, redis = await asyncio.open_connection("127.0.0.1", self._redis_port)
            with contextlib.closing(redis), contextlib.suppress(OSError):
                answering = asyncio.create_task(self._answer(replies, client))
                try:
                    while data := await reader.read(CHUNK):
                        if self._delay is not None:
                            self._doomed.add(client)
                            await self._delay.wait()
                        if not redis.is_closing():
                            redis.write(data)
                finally:
                    answering.cancel()

    async def _answer(self, replies: StreamReader, client: StreamWriter) -> None:
        with contextlib.closing(client), contextlib.suppress(OSError):
            while data := await replies.read(CHUNK):
                if self._dropping:
                    self._doomed.add(client)
                elif not client.is_closing():
                    client.write(data)
