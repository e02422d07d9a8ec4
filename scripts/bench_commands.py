"""Running Stele's own commands, for the workloads of bench.py."""

import contextlib
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

STELE = Path(sys.executable).with_name("stele")
MIB = 1 << 20


def stele(*arguments):
    return subprocess.check_output([STELE, *arguments])


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


@contextlib.contextmanager
def started(*command):
    """A process that has said that it is ready. It is stopped when the block ends."""
    process = subprocess.Popen(command, stderr=subprocess.PIPE)
    try:
        if not any(b"Ready" in line for line in process.stderr):
            sys.exit(f"{' '.join(map(str, command))} did not start.")
        threading.Thread(target=process.stderr.read, daemon=True).start()  # or its log could fill
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()
