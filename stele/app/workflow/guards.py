"""Refuses what a replay could not repeat. This catches mistakes, and is not a sandbox."""

import asyncio
import concurrent.futures
import os
import socket
import ssl
import sys
import threading
import time
from types import FrameType
from typing import TYPE_CHECKING, Any

from stele.app.workflow.active import thread
from stele.app.workflow.errors import package_of, refuse
from stele.app.workflow.patching import Patcher, before_async_method, before_method

if TYPE_CHECKING:
    from stele.app.workflow.run import WorkflowLoop

NETWORK = "use the network"
PROCESS = "start a process"
THREAD = "use a thread"
FILES = "change files"

_AUDIT_EVENTS = {
    NETWORK: "socket.bind socket.connect socket.getaddrinfo socket.gethostbyaddr "
    "socket.gethostbyname socket.getnameinfo socket.sendmsg socket.sendto",
    PROCESS: "os.exec os.fork os.forkpty os.posix_spawn os.spawn os.system subprocess.Popen",
    THREAD: "_thread.start_joinable_thread _thread.start_new_thread",
    FILES: "open os.chmod os.chown os.link os.mkdir os.remove os.rename os.rmdir os.symlink "
    "os.truncate os.utime",
    "open a database": "sqlite3.connect",
}
_REFUSED = {event: what for what, events in _AUDIT_EVENTS.items() for event in events.split()}
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_DEBUGGERS = "bdb", "pdb", "coverage", "debugpy", "pydevd", "_pydevd_bundle", "_pydev_bundle"


def install(patcher: Patcher) -> None:
    sys.addaudithook(_audit)
    patcher.replace(time, "sleep", _refuse_sleep)
    # A connection or a pool of threads that already exists raises no audit event.
    for name in "send", "sendall", "recv", "recv_into":
        before_method(socket.socket, name, _refuse_network)
    for name in "send", "write", "read":
        before_method(ssl.SSLSocket, name, _refuse_network)
    before_method(threading.Thread, "start", _refuse_thread)
    before_method(concurrent.futures.ThreadPoolExecutor, "submit", _refuse_thread)
    _guard_shared_primitives()


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _REFUSED or thread.run is None:
        return
    if event == "open":
        path, _, flags = args
        if not flags & _WRITE_FLAGS or path == os.devnull:
            return
    elif event == "sqlite3.connect" and args[0] == ":memory:":
        return
    _refuse_unless_debugging(_REFUSED[event])


def _refuse_network(_run: "WorkflowLoop", _socket: object) -> None:
    _refuse_unless_debugging(NETWORK)


def _refuse_thread(_run: "WorkflowLoop", _starter: object) -> None:
    _refuse_unless_debugging(THREAD)


def _refuse_sleep(_run: "WorkflowLoop", seconds: float) -> None:
    if _is_debugging():
        time.sleep.__wrapped__(seconds)  # type: ignore[attr-defined]
    else:
        refuse("call time.sleep", "Use `await asyncio.sleep(...)`, or move that into an activity.")


def _refuse_unless_debugging(what: str) -> None:
    if not _is_debugging():
        refuse(what)


def _is_debugging() -> bool:
    """Whether the caller is a debugger that has stopped in the run's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") != "stele.app.workflow.loop":
        if package_of(frame) in _DEBUGGERS:
            return True
        frame = frame.f_back
    return False


def _guard_shared_primitives() -> None:
    """A module's lock or queue would make one run depend on the others in its process."""
    for cls in asyncio.Lock, asyncio.Semaphore, asyncio.Event, asyncio.Queue:
        before_method(cls, "__init__", _note_owner)
    before_async_method(asyncio.Lock, "acquire", _check_owner)
    before_async_method(asyncio.Semaphore, "acquire", _check_owner)
    before_async_method(asyncio.Event, "wait", _check_owner)
    before_async_method(asyncio.Queue, "get", _check_owner)
    before_method(asyncio.Queue, "put_nowait", _check_owner)


def _note_owner(run: "WorkflowLoop", primitive: Any) -> None:
    primitive._stele_run = run


def _check_owner(run: "WorkflowLoop", primitive: Any) -> None:
    if getattr(primitive, "_stele_run", None) is not run:
        refuse(
            f"use an asyncio.{type(primitive).__name__} that was created outside its own run",
            "Create it in the workflow. To limit an activity across runs, use `concurrency=`.",
        )
