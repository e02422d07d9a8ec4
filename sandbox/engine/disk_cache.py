"""Files that are slow to make, kept on this machine's disk and shared by its processes."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

MAX_SIZE = 2 << 30


def locate(name: str) -> Path | None:
    """Returns a cache file's path, or None if there is no folder that only this user can write."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stele"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    # Some of these files are native code, so whoever can write them can run as us.
    return folder / name if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def touch(path: Path) -> None:
    """Mark the file as used, which puts it last in line for deletion."""
    with contextlib.suppress(OSError):
        os.utime(path)


@contextlib.contextmanager
def lock_entry(path: Path | None) -> Iterator[None]:
    """Locks one cache file against other threads and processes, so that only one builds it."""
    with contextlib.ExitStack() as held:
        if path:
            with contextlib.suppress(OSError):  # at worst, the work is done twice
                lock = held.enter_context(path.with_suffix(".lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def store(path: Path, content: bytes | bytearray) -> None:
    """Write a file, under `lock_entry`. A full disk is no error: the file is made again later."""
    partial = path.with_suffix(".partial")
    with contextlib.suppress(OSError):
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _prune(path.parent)


def _prune(folder: Path) -> None:
    statuses = {path: path.stat() for path in folder.iterdir()}
    size = 0
    for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime):
        if (size := size + statuses[path].st_size) > MAX_SIZE:
            path.unlink(missing_ok=True)
