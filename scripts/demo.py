"""An order saga that outlives its worker, in a temporary folder with a private Redis.

With the argument `python`, the saga is the one written in Python.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SAGAS = {(): "examples/saga", ("python",): "examples/python-saga"}
ORDER = "order-17"


def narrate(text):
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n# {text}", flush=True)


def run(*command, shown=None):
    print(f"$ {shown or shlex.join(map(str, command))}", flush=True)
    subprocess.run(command, check=True)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def start_worker(workers):
    print("$ python -m workers --concurrency 8 &", flush=True)
    command = sys.executable, "-m", "workers", "--concurrency", "8"
    workers.append(worker := subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    if "Ready" not in (line := worker.stderr.readline()):
        sys.exit(line + worker.stderr.read())
    return worker


def redis_cli(url, *command):
    shown = f'redis-cli -u "$(stele url)" {shlex.join(command)}'
    run("redis-cli", "--no-auth-warning", "-u", url, *command, shown=shown)


def demo(saga, workers):
    narrate("Deploy an order saga: reserve stock, charge a card, then print a shipping label.")
    run("stele", "deploy", ROOT / saga, shown=f"stele deploy {saga}")
    first = start_worker(workers)
    url = output("stele", "url").strip()

    narrate("Any Redis client can invoke it.")
    fields = "function", ".../flow.checkout", "params", '["A-17", 3]', "id", ORDER, "reply_to", "me"
    redis_cli(url, "XADD", "{stele}:invocations", "*", *fields)

    def progress():
        return json.loads(output("stele", "execution", "status", "--json", ORDER) or "{}")

    while not (status := progress()).get("waits_on", "").endswith("packing"):
        if status.get("state") == "finished":
            sys.exit("The order finished before its worker could be killed.")
        time.sleep(0.05)

    narrate("The stock is reserved and the card is charged. Now the worker dies.")
    print(f"$ kill -9 {first.pid}", flush=True)
    first.kill()
    first.wait()

    narrate("Another takes over when the dead one's lease lapses, in about five seconds.")
    start_worker(workers)
    redis_cli(url, "BLPOP", "{stele}:reply:me", "60")

    narrate("The label printer has a bug, and trapped. The saga undid its work, each step once.")
    run("stele", "execution", "logs", "--tree", ORDER)
    narrate("The whole history. `abandoned` is where the first worker died.")
    run("stele", "execution", "events", ORDER)


def main():
    if (saga := SAGAS.get(tuple(sys.argv[1:]))) is None:
        sys.exit("Usage: scripts/demo [python]")
    os.environ.pop("STELE_REDIS_URL", None)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    workers = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            demo(saga, workers)
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()
            output("stele", "status")  # the last command to leave stops the private Redis


if __name__ == "__main__":
    main()
