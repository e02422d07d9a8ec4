"""Real servers on loopback, which tests start and stop themselves."""

import asyncio
import contextlib
import socket
import subprocess
import time

import redis


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, folder, *options, config=None):
        folder.mkdir(exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [
            *("redis-server", *filter(None, [config])),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--dir", folder),
            *("--save", "", "--appendonly", "yes", *options),
        ]

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            try:
                with redis.Redis(
                    port=self.port, host="127.0.0.1", retry=None, protocol=2
                ) as client:
                    client.ping()
                return self
            except redis.AuthenticationError:
                return self
            except redis.ConnectionError:
                time.sleep(0.005)
        raise RuntimeError("redis-server did not start")

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__ = start
    __exit__ = kill


class Proxy:
    """Stands before Redis, and can lose the reply to a chosen command."""

    def __init__(self, url):
        self._port = int(url.rpartition(":")[2])
        self._marker = None
        self.lost = 0

    def lose_reply_to(self, marker):
        self._marker = marker

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _relay(self, reader, writer):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self._port)
        doomed = False

        async def forward():
            nonlocal doomed
            while data := await reader.read(1 << 16):
                if self._marker and self._marker in data:
                    self._marker, doomed = None, True
                to_redis.write(data)
            to_redis.close()

        forwarding = asyncio.create_task(forward())
        with contextlib.suppress(ConnectionError, asyncio.CancelledError):
            while (data := await from_redis.read(1 << 16)) and not doomed:
                writer.write(data)
        self.lost += doomed
        forwarding.cancel()
        writer.close()
        to_redis.close()
