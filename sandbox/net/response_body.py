"""Reads the body of a response in chunks, none of which ends in the middle of a secret."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from urllib.parse import quote, quote_plus

import aiohttp
import msgspec

SMALL_BODY = 64 << 10
SMALL_BODY_SECONDS = 0.005
PROXY_TOKEN_BLANK = "[proxy credentials]"


class SecretJoiner:
    """Holds back the end of a chunk while it could be the start of a secret.

    Logs and errors are redacted one at a time, so they would keep a secret that came in halves.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._spellings = {
            spelling.encode()
            for secret in secrets
            for spelling in (
                secret,
                quote(secret, safe=""),
                quote_plus(secret),
                msgspec.json.encode(secret).decode()[1:-1],
            )
            if spelling
        }
        self._held = b""

    def pass_on(self, chunk: bytes, is_last: bool) -> bytes:
        """Returns the bytes that may be passed on now."""
        data = self._held + chunk
        end = len(data) if is_last else self._safe_end(data)
        self._held = data[end:]
        return data[:end]

    def _safe_end(self, data: bytes) -> int:
        end = len(data)
        for secret in self._spellings:
            start = data.find(secret[:1], max(len(data) - len(secret) + 1, 0))
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1)
            if start >= 0:
                end = min(end, start)
        # What looks like a start may be the end of a secret that is already whole.
        for secret in self._spellings:
            start = data.find(secret, max(end - len(secret) + 1, 0), end + len(secret) - 1)
            if start >= 0:
                end = start
        return end


class ResponseBody:
    """The unread part of a response. It holds its connection until it is closed."""

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        secrets: list[str],
        proxy_token: str | None,
        as_fault: Callable[[Exception], Exception],
        on_close: Callable[[], None],
    ) -> None:
        self._response = response
        self._secrets = [*secrets, proxy_token] if proxy_token else secrets
        self._proxy_token = proxy_token
        self._as_fault = as_fault
        self._on_close = on_close
        self._joiner: SecretJoiner | None = None

    @property
    def is_read(self) -> bool:
        return self._response.content.at_eof()

    async def arrives_at_once(self) -> bool:
        """Whether all of it is here, after a brief wait if it is known to be small."""
        content = self._response.content
        length = self._response.content_length
        if not content.is_eof() and length is not None and length <= SMALL_BODY:
            with contextlib.suppress(aiohttp.ClientError, OSError):  # `read` reports these
                async with asyncio.timeout(SMALL_BODY_SECONDS):
                    await content.wait_eof()
        return content.is_eof() and content.exception() is None

    async def read(self) -> bytes:
        """Waits for more of the body, and returns whatever may be passed on, if anything."""
        try:
            chunk = await self._response.content.readany()
        except (aiohttp.ClientError, OSError) as error:
            raise self._as_fault(error) from None
        if self._joiner is None and self._secrets and not self.is_read:
            self._joiner = SecretJoiner(self._secrets)
        if self._joiner:
            chunk = self._joiner.pass_on(chunk, self.is_read)
        if self._proxy_token:
            chunk = chunk.replace(self._proxy_token.encode(), PROXY_TOKEN_BLANK.encode())
        return chunk

    def close(self) -> None:
        self._response.release()  # which closes the connection if the body has not all arrived
        self._on_close()
