"""Recognises errors that mean that this process lacks memory, threads, files or ports."""

import contextlib
import errno
import mmap
import re
import socket

_NO_FREE_PORT = {errno.EADDRNOTAVAIL, errno.EADDRINUSE}
_SHORTAGE_ERRNOS = errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOBUFS
_SHORTAGE_ENDINGS = (
    *(f"(os error {number})" for number in (*_SHORTAGE_ERRNOS, errno.EAGAIN)),  # as Rust has it
    "can't start new thread",
)


class Shortage(Exception):
    """This process lacks something that a run needs. The run's function is not at fault."""


def is_shortage(error: BaseException) -> bool:
    """Whether an error means that the process lacks memory, threads or files."""
    if isinstance(error, OSError):
        return error.errno in _SHORTAGE_ERRNOS
    return isinstance(error, Shortage | MemoryError) or is_shortage_message(str(error))


def is_shortage_message(message: str) -> bool:
    """Whether an error's text ends with the system's refusal of memory, a file or a thread."""
    return message.rstrip().endswith(_SHORTAGE_ENDINGS)


def require_memory(size: int) -> None:
    """Raise `Shortage` unless the system would give this process `size` more bytes.

    A guest cannot tell its own limit from the system's refusal, so ask before blaming it.
    """
    try:
        mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE).close()
    except OSError as error:
        raise Shortage(f"The system refuses this process more memory: {error.strerror}.") from None


def lacks_descriptors() -> bool:
    """Whether the process cannot open the few files and sockets that a name lookup needs."""
    try:
        with contextlib.ExitStack() as opened:
            for _ in range(4):
                opened.enter_context(socket.socket())
    except OSError as error:
        return is_shortage(error)
    return False


def caused_connect_error(error: OSError, host: str) -> bool:
    """Whether a failure to connect to `host` came from a shortage on this machine."""
    # When a host has several addresses, their errors are merged into one message.
    codes = {error.errno, *map(int, re.findall(r"\[Errno (\d+)\]", str(error)))}
    if any(is_shortage(OSError(code, "")) for code in codes):
        return True
    if isinstance(error, socket.gaierror):
        # A resolver that cannot open its files reports an unknown name.
        return error.errno == socket.EAI_MEMORY or lacks_descriptors()
    # A machine with no IPv6 address of its own also gives EADDRNOTAVAIL, and always will.
    may_lack_ipv6 = ":" in host or error.errno is None
    return bool(codes & _NO_FREE_PORT) and not may_lack_ipv6
