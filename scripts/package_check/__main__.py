"""Runs each file of cases/ in Node and in the sandbox, and compares their answers."""

import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import monotonic

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from broker.deploy.manifest.tables import DeployError
from scripts.package_check import mocks
from tests.support import npm
from tests.support.apps import API, entry
from tests.support.engine import engine_at
from tests.support.mock_server import MockServer
from tests.support.redis_server import RedisServer

CASES = Path(__file__).with_name("cases")
SECRETS = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "STRIPE_KEY"]
WORKFLOW_CASES = ["zod"]
TIMED_CALLS = 50


def variables(server):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    plain = {"MOCK": server.url, "RSA_KEY": key.decode(), "SIGNING_KEY": "signing"}
    return plain | dict.fromkeys(SECRETS, mocks.API_KEY)


def declare(name, kind, server):
    keys = {"ffqn": f"{API}.{name}", "location": f"{name}.mjs"}
    keys |= {"params": [{"name": "timed", "type": "bool"}], "return_type": "result<json, string>"}
    if kind == "activity":
        keys["max_retries"] = 0
        keys["env_vars"] = ["MOCK", "RSA_KEY", "SIGNING_KEY"]
        keys["allowed_host"] = [server.allowed[0] | {"secrets": SECRETS, "replace_in": ["headers"]}]
    return entry(f"{kind}_js", **keys)


async def ask_node(file, env):
    program = f"console.log(JSON.stringify(await (await import('./{file.name}')).default()))"
    command = [shutil.which("node"), "--no-warnings", "--input-type=module", "--eval", program]
    output = await asyncio.to_thread(subprocess.check_output, command, cwd=file.parent, env=env)
    return json.loads(output)


async def check(engine, server, env, name, kind):
    """Prints how one case went, and returns whether it gave Node's answer."""
    file = Path(shutil.copy(CASES / f"{name}.js", engine.folder / "app" / f"{name}.mjs"))
    expected = {"ok": await ask_node(file, env)}
    began = monotonic()
    try:
        built = await engine.deploy(declare(name, kind, server))
    except DeployError as error:
        print(f"FAIL {name} ({kind}): {error}")
        return False
    outcome = await engine.call(name, False, id=f"{name}-{kind}")
    seconds = monotonic() - began
    if outcome != expected:
        stack = (await engine.events(f"{name}-{kind}"))[-1].get("stack", "")
        print(f"FAIL {name} ({kind})\n  Node:  {expected}\n  Stele: {outcome}\n{stack}")
        return False
    times = []
    for _ in range(TIMED_CALLS if name == "openai" else 5):
        began = monotonic()
        await engine.call(name, True)
        times.append(monotonic() - began)
    warm = statistics.median(times) * 1000
    print(f"ok   {name} ({kind}): deploy and first call {seconds:.2f} s, warm call {warm:.1f} ms")
    for warning in built.warnings:
        print(f"     {warning}")
    return True


async def check_all(url, folder, names):
    async with MockServer() as server, engine_at(url, folder) as engine:
        mocks.add_routes(server)
        npm.add_packages(folder / "app")
        env = variables(server)
        await engine.worker(env=env)
        cases = [(name, "activity") for name in names]
        cases += [(name, "workflow") for name in names if name in WORKFLOW_CASES]
        return all([await check(engine, server, env, name, kind) for name, kind in cases])


def main():
    known = sorted(file.stem for file in CASES.glob("*.js"))
    names = sys.argv[1:] or known
    if not set(names) <= set(known):
        sys.exit(f"Name any of {', '.join(known)}, or none to check them all.")
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder), "--appendfsync", "no") as redis,
    ):
        sys.exit(not asyncio.run(check_all(redis.url, Path(folder), names)))


main()
