"""What the operating system gives this process: memory, address space and open files."""

import contextlib
import ctypes
import functools
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

GIB = 1 << 30
PAGE_SIZE = resource.getpagesize()

# wasmtime reserves 4 GiB and two guard regions for each memory, in place of bounds checks.
ADDRESSES_PER_INSTANCE = 4 * GIB + (96 << 20)
MAPS_PER_INSTANCE = 8
# Left for everything else. Python and wasmtime cannot always recover when their own mmap fails.
SPARE_ADDRESSES = 4 * GIB
SPARE_MAPS = 2000
RESERVED_DESCRIPTORS = 64
MAX_CONNECTIONS = 20_000  # Linux has about 28,000 ports for outbound connections


def memory_in_use() -> int:
    """The bytes that this process holds in memory, apart from files that can be read again."""
    if sys.platform != "linux":
        import psutil

        return int(psutil.Process().memory_info().rss)
    _, resident, of_files, *_ = os.pread(_statm(), 200, 0).split()
    return (int(resident) - int(of_files)) * PAGE_SIZE


@functools.cache
def _statm() -> int:
    """Kept open, so that it can still be read when the process has run out of files."""
    return os.open("/proc/self/statm", os.O_RDONLY)


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cgroup_memory(root: Path = Path("/")) -> int | None:
    """The lowest memory limit of this process's cgroup and those above it, in v1 or v2."""
    limits = [int(text) for path in _cgroup_files(root) if (text := _read(path)).isdigit()]
    return min(limits, default=None)


def _cgroup_files(root: Path) -> Iterator[Path]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount = "sys/fs/cgroup"
            names = ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount = "sys/fs/cgroup/memory"
            names = ["memory.limit_in_bytes"]
        else:
            continue
        # In a container the mount's top may be the group itself, which the last parent covers.
        own = Path(group.lstrip("/"))
        for folder in own, *own.parents:
            yield from (root / mount / folder / name for name in names)


@functools.cache
def max_instances() -> int:
    """How many instances of WebAssembly fit in the address space and in `vm.max_map_count`."""
    # Shared libraries are mapped near the top of the address space, which shows its size.
    library = ctypes.cast(ctypes.CDLL(None).strlen, ctypes.c_void_p).value or 0
    addresses = 1 << (library.bit_length() if sys.platform == "linux" else 46)
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit != resource.RLIM_INFINITY:
        addresses = min(addresses, limit)
    count = (addresses - SPARE_ADDRESSES) // ADDRESSES_PER_INSTANCE
    if maps := _read(Path("/proc/sys/vm/max_map_count")):
        count = min(count, (int(maps) - SPARE_MAPS) // MAPS_PER_INSTANCE)
    return max(count, 0)


def connection_limit() -> int:
    """How many outbound connections may be open. Half the descriptors are left for other uses."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return max(1, min((descriptors - RESERVED_DESCRIPTORS) // 2, MAX_CONNECTIONS))


def raise_open_files_limit() -> None:
    """Raise the soft limit, which is often 1,024 or 256, as far as the hard limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS has no hard limit, but refuses a soft one above a figure of its own.
    for wanted in 1 << 20, 1 << 16, 10_240:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= allowed:
            return
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


def return_freed_memory() -> None:
    """Give the system the memory that glibc has kept after it was freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
