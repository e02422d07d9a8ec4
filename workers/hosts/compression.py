"""The host's side of `CompressionStream` and `DecompressionStream`."""

import zlib
from typing import Annotated, Literal

from msgspec import Meta, Struct

from broker.catalog.settings import Settings

MAX_INPUT = 32 << 10  # of one call, so that none holds up the event loop
MAX_OUTPUT = 64 << 10
STATE_SIZE = 300 << 10  # about what zlib allocates to compress

_WINDOW_BITS = {"gzip": 31, "deflate": 15, "deflate-raw": -15}


class Slice(Struct):
    """The next input of one stream."""

    id: int
    format: Literal["gzip", "deflate", "deflate-raw"]
    compresses: bool
    data: Annotated[bytes, Meta(max_length=MAX_INPUT)]
    is_last: bool


class CompressionError(Exception):
    """A stream's input is not valid, or passes a limit."""


class _Compressor:
    def __init__(self, format: str) -> None:
        self._zlib = zlib.compressobj(wbits=_WINDOW_BITS[format])

    def process(self, piece: Slice) -> tuple[bytes, bool]:
        output = self._zlib.compress(piece.data)
        return output + self._zlib.flush() if piece.is_last else output, False


class _Decompressor:
    def __init__(self, format: str, settings: Settings) -> None:
        self._format = format
        self._settings = settings
        self._zlib = zlib.decompressobj(_WINDOW_BITS[format])
        self._unread = b""
        self._size = 0

    def process(self, piece: Slice) -> tuple[bytes, bool]:
        if self._unread and piece.data:
            raise CompressionError("The stream's output must be read before it takes more input.")
        data = self._unread or piece.data
        if self._zlib.eof and data:
            if self._format != "gzip":
                raise CompressionError(f"There are more bytes after the {self._format} data.")
            self._zlib = zlib.decompressobj(_WINDOW_BITS["gzip"])  # a file may have many members
        try:
            output = self._zlib.decompress(data, MAX_OUTPUT)
        except zlib.error as error:
            cause = str(error).rpartition(": ")[2]
            raise CompressionError(f"The data is not valid {self._format}: {cause}.") from None
        self._unread = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
        self._size += len(output)
        if self._size > self._settings.body_limit:
            what = "The decompressed data is at least"
            raise CompressionError(self._settings.excess(what, self._size, "body_limit"))
        has_more = bool(self._unread) or len(output) == MAX_OUTPUT
        if piece.is_last and not has_more and not self._zlib.eof:
            raise CompressionError(f"The {self._format} data is cut short.")
        return output, has_more


class Compressions:
    """One attempt's open streams, whose state may take as much memory as the guest itself."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open: dict[int, _Compressor | _Decompressor] = {}

    @property
    def size(self) -> int:
        return len(self._open) * STATE_SIZE

    def process(self, piece: Slice) -> tuple[bytes, bool]:
        """Returns some output, and whether to call again, with no input, for more."""
        # Taken out meanwhile, so that a stream that fails is forgotten.
        stream = self._open.pop(piece.id, None) or self._start(piece)
        output, has_more = stream.process(piece)
        if has_more or not piece.is_last:
            self._open[piece.id] = stream
        return output, has_more

    def end(self, id: int) -> None:
        self._open.pop(id, None)

    def _start(self, piece: Slice) -> _Compressor | _Decompressor:
        needed = self.size + STATE_SIZE
        if needed > self._settings.memory_limit:
            what = "The open compression streams come to"
            raise CompressionError(self._settings.excess(what, needed, "memory_limit"))
        if piece.compresses:
            return _Compressor(piece.format)
        return _Decompressor(piece.format, self._settings)
