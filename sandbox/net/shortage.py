"""Tells a shortage of this process's descriptors, ports or memory from a fault of the network."""

import contextlib
import errno
import re
import resource
import socket

from sandbox.engine.resources import is_shortage

RESERVED_DESCRIPTORS = 64
MAX_CONNECTIONS = 20_000  # Linux has about 28,000 ports for outbound connections

_NO_FREE_PORT = {errno.EADDRNOTAVAIL, errno.EADDRINUSE}


def connection_limit() -> int:
    """How many outbound connections may be open. Half the descriptors are left for other uses."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return max(1, min((descriptors - RESERVED_DESCRIPTORS) // 2, MAX_CONNECTIONS))


def lacks_descriptors() -> bool:
    """Whether the process cannot open the few files and sockets that a name lookup needs."""
    try:
        with contextlib.ExitStack() as opened:
            for _ in range(4):
                opened.enter_context(socket.socket())
    except OSError as error:
        return is_shortage(error)
    return False


def caused(error: OSError, host: str) -> bool:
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
