"""The README's app outlives its worker, in a temporary folder with a private Redis.

With the argument `component`, it is a saga in sandboxed Python that does so.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ORDER = "order-17"


def narrate(text):
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n# {text}", flush=True)


def run(*command, shown=None):
    print(f"$ {shown or shlex.join(map(str, command))}", flush=True)
    subprocess.run(command, check=True)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def start_worker(workers, *options):
    arguments = "-m", "workers", *options
    print(f"$ python {shlex.join(arguments)} &", flush=True)
    worker = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    workers.append(worker)
    said = ""
    for line in worker.stderr:
        if "Ready" in line:
            return
        said += line
    sys.exit(said)


def deploy(folder):
    run("stele", "deploy", ROOT / folder, shown=f"stele deploy {folder}")


def redis_cli(*command):
    shown = f'redis-cli -u "$(stele url)" {shlex.join(command)}'
    url = output("stele", "url").strip()
    run("redis-cli", "--no-auth-warning", "-u", url, *command, shown=shown)


def invoke(id, function, params):
    fields = "function", function, "params", params, "id", id, "reply_to", "me"
    redis_cli("XADD", "{stele}:invocations", "*", *fields)


def show_reply():
    redis_cli("BLPOP", "{stele}:reply:me", "60")


def wait_until_order_waits_on(step):
    while True:
        status = json.loads(output("stele", "execution", "status", "--json", ORDER) or "{}")
        if status.get("waits_on", "").endswith(step):
            return
        if status.get("state") == "finished":
            sys.exit("The order finished before its worker could be killed.")
        time.sleep(0.05)


def kill_and_replace(workers, *options):
    print(f"$ kill -9 {workers[-1].pid}", flush=True)
    workers[-1].kill()
    workers[-1].wait()
    narrate("Another takes over when the dead one's lease lapses, in about five seconds.")
    start_worker(workers, *options)
    show_reply()


def show_history():
    run("stele", "execution", "logs", "--tree", ORDER)
    narrate("The whole history. `abandoned` is where the first worker died.")
    run("stele", "execution", "events", ORDER)


def python_app(workers):
    narrate("Serve the README's app, examples/shop/jobs.py: reserve items, wait, then charge.")
    shutil.copy(ROOT / "examples/shop/jobs.py", ".")
    start_worker(workers, "--app", "jobs:app")

    narrate("Any Redis client can invoke it.")
    invoke(ORDER, "shop.checkout", '[["tea", "pot"], 3]')
    wait_until_order_waits_on("sleep")
    narrate("Both items are reserved, and nothing is charged yet. Now the worker dies.")
    kill_and_replace(workers, "--app", "jobs:app")
    narrate("The order went on from where it was. Each step ran once.")
    show_history()

    narrate("That app is trusted. Deployed code is sandboxed, like this JavaScript with a bug.")
    deploy("examples/saga")
    invoke("label-1", ".../steps.print-label", "[3]")
    show_reply()
    narrate("It trapped, and harmed only itself. The same worker takes the next order.")
    invoke("order-18", "shop.checkout", '[["cup"]]')
    show_reply()


def component(workers):
    narrate("Deploy an order saga: reserve stock, charge a card, then print a shipping label.")
    deploy("examples/python-saga")
    start_worker(workers)

    narrate("Any Redis client can invoke it.")
    invoke(ORDER, ".../flow.checkout", '["A-17", 3]')
    wait_until_order_waits_on("packing")
    narrate("The stock is reserved and the card is charged. Now the worker dies.")
    kill_and_replace(workers)
    narrate("The label printer has a bug, and trapped. The saga undid its work, each step once.")
    show_history()


DEMOS = {(): python_app, ("component",): component}


def main():
    demo = DEMOS.get(tuple(sys.argv[1:]))
    if demo is None:
        sys.exit("Usage: scripts/demo [component]")
    os.environ.pop("STELE_REDIS_URL", None)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    workers = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            demo(workers)
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()
            output("stele", "status")  # the last command to leave stops the private Redis


if __name__ == "__main__":
    main()
