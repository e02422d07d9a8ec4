"""Proxies on loopback between one process and Redis, which can drop or delay traffic."""

import asyncio
import contextlib
from asyncio import StreamReader, StreamWriter
from functools import partial

from scripts.chaos_run.servers import SERVICE

CHUNK = 1 << 16


class Link:
    """One process's proxies: one for each Redis, and one that makes the sentinel name those."""

    def __init__(self, redis_ports: list[int], sentinel_port: int) -> None:
        self._redis_ports = redis_ports
        self._sentinel_port = sentinel_port
        self._servers: list[asyncio.Server] = []
        self._proxy_ports: dict[int, int] = {}  # by the real server's port
        self._dropping = False
        self._delay: asyncio.Event | None = None
        self._doomed: set[StreamWriter] = set()
        self._relays: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        for port in *self._redis_ports, self._sentinel_port:
            server = await asyncio.start_server(partial(self._accept, port), "127.0.0.1", 0)
            self._servers.append(server)
            self._proxy_ports[port] = server.sockets[0].getsockname()[1]
        self.url = f"redis+sentinel://127.0.0.1:{self._proxy_ports[self._sentinel_port]}/{SERVICE}"

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def drop_replies(self, seconds: float) -> None:
        """Let Redis run requests but discard its replies, and then break the connections."""
        self._dropping = True
        await asyncio.sleep(seconds)
        self._dropping = False
        for client in self._doomed:
            client.close()
        self._doomed.clear()

    async def delay_requests(self, seconds: float) -> None:
        """Hold requests and disconnect, so that they reach Redis after their resent copies."""
        self._delay = over = asyncio.Event()
        await asyncio.sleep(seconds)
        self._delay = None
        for client in self._doomed:
            client.close()
        self._doomed.clear()
        await asyncio.sleep(0.3)
        over.set()

    def _accept(self, port: int, reader: StreamReader, client: StreamWriter) -> None:
        self._relays.add(relay := asyncio.create_task(self._relay(port, reader, client)))
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, port: int, reader: StreamReader, client: StreamWriter) -> None:
        with contextlib.closing(client), contextlib.suppress(OSError):
            replies, redis = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(redis), contextlib.suppress(OSError):
                answering = asyncio.create_task(self._answer(port, replies, client))
                try:
                    while data := await reader.read(CHUNK):
                        if self._delay is not None:
                            self._doomed.add(client)
                            await self._delay.wait()
                        if not redis.is_closing():
                            redis.write(data)
                finally:
                    answering.cancel()

    async def _answer(self, port: int, replies: StreamReader, client: StreamWriter) -> None:
        with contextlib.closing(client), contextlib.suppress(OSError):
            while data := await replies.read(CHUNK):
                if self._dropping:
                    self._doomed.add(client)
                elif not client.is_closing():
                    client.write(self._renamed(data) if port == self._sentinel_port else data)

    def _renamed(self, reply: bytes) -> bytes:
        for port, proxy in self._proxy_ports.items():
            reply = reply.replace(_bulk_string(port), _bulk_string(proxy))
        return reply


def _bulk_string(number: int) -> bytes:
    return b"$%d\r\n%d\r\n" % (len(str(number)), number)
