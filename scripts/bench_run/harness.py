"""What the workloads share: Stele's processes, its Redis, and ways to time and check."""

import contextlib
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import redis

from journal.model.keys import Keys
from scripts import peer
from stele import Client
from stele.client.redis_url import find_url

STELE = Path(sys.executable).with_name("stele")
MIB = 1 << 20
KEYS = Keys()
ADD = "bench:math/api.add"
REALM = Path(__file__).resolve().with_name("realm")
FREE_PORTS = "--port", "0", "--webhook-port", "0", "--url-file", "urls"


def stele(*arguments):
    return subprocess.check_output([STELE, *arguments])


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


@contextlib.contextmanager
def started(*command):
    """Start a process, yield it once it logs that it is ready, and stop it afterwards."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    try:
        if not any(b"Ready" in line for line in process.stderr):
            sys.exit(f"{' '.join(map(str, command))} did not start.")
        threading.Thread(target=process.stderr.read, daemon=True).start()  # or its pipe could fill
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def stock_worker(concurrency):
    """Run a worker with its own private Redis, which syncs every write to disk."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        started(*peer.worker_command(concurrency)) as worker,
        Client() as client,
    ):
        yield client, worker


@contextlib.contextmanager
def stock_server():
    """Run `stele serve` on the current folder's private Redis, with one topic deployed."""
    Path("topics").mkdir()
    Path("topics/deployment.toml").write_text('[[external_task]]\ntopic = "add"\n')
    stele("deploy", "topics")
    with started(STELE, "serve", *FREE_PORTS) as server:
        yield Path("urls").read_text().split()[0], server


def connect():
    return redis.Redis.from_url(find_url(None), protocol=2, socket_timeout=60)


def count_connections():
    with connect() as server:
        return len(server.client_list())


def allow_open_files(count):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


def wait_for(probe, seconds=0.05):
    while not probe():
        time.sleep(seconds)


def add_entries(server, function, params, count, **fields):
    """Add invocations to the stream. They name no reply list, so nothing has to be read back."""
    entry = {"function": function, "params": params, **fields}
    for start in range(0, count, 2000):
        with server.pipeline(transaction=False) as pipeline:
            for _ in range(min(2000, count - start)):
                pipeline.xadd(KEYS.invocations, entry)
            pipeline.execute()


def require(condition, problem):
    if not condition:
        sys.exit(problem)
