"""What a deploy accepts, skips and refuses; how a component is stored and compiled."""

import asyncio
import os
import shutil
import threading

import pytest
from wasmtime import wat2wasm

from broker.catalog.programs import load_program
from broker.deploy.component import builder, python_sources
from broker.deploy.manifest.tables import DeployError
from sandbox.component import compiler
from sandbox.engine import disk_cache
from tests.support.apps import ADD, entry, ms, stub, workflow
from tests.support.engine import KEYS, until
from tests.test_sandbox.component.apps import FILES, MAY_BUILD, component, importing, steps

pytestmark = MAY_BUILD

ADDING = '(param "x" s32) (param "y" s32) (result (result s32 (error string)))'
CORE = bytes(wat2wasm("(module)"))
STREAMING = (
    """(type $s (stream u8)) (import "t:app/api" (instance (export "f" (func (param "s" $s)))))"""
)


def wasm(kind="activity", **keys):
    return entry(f"{kind}_wasm", location="a.wasm", **keys)


async def refusal(engine, *entries, files):
    with pytest.raises(DeployError) as raised:
        await engine.deploy(*entries, files=files)
    assert (await engine.registry.refresh()).functions == {}
    return raised.value.message


@pytest.fixture
def empty_cache(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/stele"


@pytest.mark.parametrize(
    ("kind", "file", "words"),
    [
        ("activity", component()[:-9], "may have been cut short, so copy or build it again"),
        ("activity", b"", "is not WebAssembly"),
        ("activity", b"(component)", "is not WebAssembly"),
        ("workflow", CORE, "core module, not a component. Wrap it with `wasm-tools component new`"),
        ("activity", bytes(wat2wasm("(component)")), "exports no functions"),
        ("activity", component(imports=STREAMING), "no threads, async functions, streams"),
        ("activity", component(name="t:wat-obelisk-ext/api"), "reserved"),
        ("activity", component(function="go-cancellable"), "Drop the suffix"),
        ("activity", component(name="t:app/api", function="add"), "Keep one"),
        ("activity", component(imports='(import "f" (func))'), "f, which is not an interface"),
        ("activity", importing("t:app/api", "add", ADDING), "an activity cannot call functions"),
        ("activity", importing("wasi:keyvalue/store@0.2.0"), "Stele does not provide"),
        ("activity", importing("wasi:clocks/wall-clock@0.3.0"), "wasi:clocks/wall-clock@0.2"),
        ("activity", importing("obelisk:workflow/workflow-support@6.0.0"), "only a workflow"),
        (
            "workflow",
            importing("t:app/apy"),
            "no function has that interface. Did you mean t:app/api?",
        ),
        ("workflow", importing("t:app/api", "ad"), "no such function. Did you mean add?"),
        ("workflow", importing("t:app/api", "add"), "but that is func(a: s32, b: s32) -> result"),
        ("workflow", importing("t:app-obelisk-stub/api", "add-stub"), "no function has that"),
        ("workflow", importing("wasi:clocks/wall-clock@0.2.3"), "set stub_wasi = true"),
        ("workflow", importing("wasi:http/outgoing-handler@0.2.3"), "Do HTTP in an activity"),
        ("workflow", importing("obelisk:log/log@1.0.0", "info"), "which Stele lacks"),
        (
            "workflow",
            importing("obelisk:workflow/workflow-support@3.0.0"),
            "obelisk:workflow@3.0.0, and Stele has obelisk:workflow@6.0.0. Run `stele generate wit-support workflow",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
async def test_a_bad_component_is_refused_with_the_mend(engine, monkeypatch, kind, file, words):
    monkeypatch.setenv("PATH", "")
    message = await refusal(engine, wasm(kind), ADD, files={"a.wasm": file})
    assert words in message and "a.wasm" in message


async def test_a_missing_or_huge_file_is_refused(engine):
    assert "Did you mean b.wasm?" in await refusal(engine, wasm(), files={"b.wasm": component()})
    with (engine.folder / "app/a.wasm").open("wb") as file:
        file.truncate(builder.MAX_SIZE + 1)
    assert "the limit is 256 MiB" in await refusal(engine, wasm(), files={})


async def test_a_core_module_is_given_to_wasm_tools_if_that_is_on_the_path(
    engine, tmp_path, monkeypatch
):
    tool = tmp_path / "wasm-tools"
    tool.write_text('#!/bin/sh\n[ "$1 $2" = "component new" ] && cat "$3.wrapped"\n')
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert "cannot be made a component" in await refusal(engine, wasm(), files={"a.wasm": CORE})
    await engine.start(wasm(), files={"a.wasm.wrapped": component()})
    assert await engine.call("t:wat/api.go") == {"ok": None}


async def test_exports_that_cannot_be_run_are_skipped_with_the_reason(engine):
    exports = """
      (type $r (resource (rep i32)))
      (export $own "r" (type $r))
      (func $make (result (own $own)) (canon lift (core func $i "go")))
      (func $count (result u32) (canon lift (core func $i "go")))
      (instance $more (export "bare" (func $bare)) (export "count" (func $count)) (export "make" (func $make)))
      (export "t:wat/more" (instance $more))
      (export "loose" (func $go))
      (export "inline" (instance $api))
      (export "wasi:cli/run@0.2.0" (instance $api))"""
    built = await engine.deploy(wasm(), files={"a.wasm": component(exports=exports)})
    assert list(built.deployment.functions) == ["t:wat/api.go"]
    assert [warning.partition("Skipped ")[2][:50] for warning in built.warnings] == [
        "r. It is not in a named interface. Move it into on",
        "t:wat/more.bare. Every function can fail, so give ",
        "t:wat/more.count. Every function can fail, so writ",
        "t:wat/more.make. It uses a resource, which cannot ",
        "loose. It is not in a named interface. Move it int",
        "inline. It is not in a named interface. Move it in",
    ]


async def test_imports_match_by_structure_and_may_come_from_another_app(engine):
    await engine.deploy(ADD, app="other")
    files = {"a.wasm": importing("t:app/api", "add", ADDING)}
    built = await engine.deploy(
        wasm("workflow", name="flow", backtrace={"sources": {}}), files=files
    )
    assert list(built.deployment.borrowed) == ["t:app/api.add"]
    await engine.worker()
    assert await engine.call("t:wat/api.go") == {"ok": None}


async def test_a_file_can_give_a_stub_its_signature(engine):
    caller = workflow("caller", '() => obelisk.call("t:wat/api.go", [])')
    await engine.start(
        entry("activity_stub", location="a.wasm"), caller, files={"a.wasm": component()}
    )
    await engine.submit("caller")
    await engine.reach(waits_on="o:1-go")
    await engine.answer("run.o:1-go_1", {"ok": None})
    assert await engine.outcome() == {"ok": None}


async def test_a_machine_compiles_once_and_neither_leases_nor_attempts_wait(
    engine, empty_cache, monkeypatch
):
    timed = wasm(max_retries=0, exec={"lock_expiry": ms(500)})
    await engine.deploy(timed, ADD, files={"a.wasm": component()})
    shutil.rmtree(empty_cache)  # as on a machine that did not do the deploy
    real, compiling, proceed = compiler.Component.__init__, [], threading.Event()

    def slowly(*arguments):
        compiling.append(threading.current_thread())
        proceed.wait(30)
        real(*arguments)

    monkeypatch.setattr(compiler.Component, "__init__", slowly)
    try:
        for number in range(2):
            process = await engine.worker(2)
            await engine.submit("t:wat/api.go", id=f"run-{number}")
            await engine.submit("t:wat/api.go", id=f"too-{number}")
            await until(lambda process=process: len(process.worker.runs) == 2)
        await until(lambda: compiling)
        await engine.worker(only=["*.add"])
        assert await engine.call("add", 1, 2) == {"ok": 3}
        lapses = await engine.redis.zscore(KEYS.leases, "run-0")

        async def renewed_past_the_time_limit():
            return await engine.redis.zscore(KEYS.leases, "run-0") > lapses + 600

        await until(renewed_past_the_time_limit)
    finally:
        proceed.set()
    for id in "run-0", "too-0", "run-1", "too-1":
        assert await engine.outcome(id) == {"ok": None}
    assert len(compiling) == 1 and compiling[0] is not threading.main_thread()


async def test_a_damaged_or_unsafe_cache_is_not_used(engine, empty_cache):
    await engine.deploy(wasm(), files={"a.wasm": component()})
    [compiled] = empty_cache.glob("*.compiled")
    compiled.unlink()
    compiled.write_bytes(b"damaged")
    await engine.worker()
    assert await engine.call("t:wat/api.go") == {"ok": None}
    assert compiled.stat().st_size > 100

    empty_cache.chmod(0o777)
    await engine.deploy(wasm(), files={"a.wasm": component("i32.const 0 nop")})
    assert await engine.call("t:wat/api.go") == {"ok": None}
    assert list(empty_cache.glob("*.compiled")) == [compiled]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_SIZE", 25)
    for age, name in enumerate(["used", "stale"]):
        disk_cache.store(tmp_path / name, b"x" * 10)
        os.utime(tmp_path / name, (age, age))
    disk_cache.touch(tmp_path / "used")
    disk_cache.store(tmp_path / "new", b"x" * 10)
    assert {path.name for path in tmp_path.iterdir()} == {"used", "new"}


async def test_a_large_component_is_stored_in_pieces_between_which_redis_serves_others(engine):
    deploying = asyncio.create_task(engine.deploy(steps(), files=FILES))
    counts = set()
    while not deploying.done():
        counts.add(await engine.redis.hlen(KEYS.sources))
        await asyncio.sleep(0.001)
    built = await deploying
    sizes = [await engine.redis.hstrlen(KEYS.sources, each) for each in built.sources]
    assert sum(sizes) > 15_000_000 and max(sizes) <= 256 << 10
    assert counts - {0, len(sizes)}
    code = built.deployment.functions["t:py/steps.run"]
    program = await load_program(engine.registry, code)
    assert compiler.digest_of(await program.read()) == program.digest
    assert (await engine.deploy(steps(), files=FILES)).unchanged


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"wit/py.wit": "package t:py; interface other {}"}, "the WIT offers other.py"),
        ({"steps.py": "from wit_world.imports import logg"}, "has no logg. Did you mean log?"),
        ({"steps.py": "\ufeff\r\nimport requests\r\n"}, "steps.py:2: ModuleNotFoundError"),
        ({"steps.py": "from wit_world.imports import time, \\\r\n logg"}, "has no logg"),
        ({"steps.py": "import os\nos.environ['KEY']"}, "'KEY'. The top level runs at the build"),
    ],
)
async def test_a_mistake_in_python_is_placed_and_explained(engine, files, words):
    assert words in await refusal(engine, steps(), files=FILES | files)


async def test_a_module_may_share_a_standard_name_but_not_be_async(engine):
    files = {
        "wit/a.wit": "package t:py; interface email { send: func() -> result; }",
        "email.py": "from email.utils import quote\nasync def send(): pass",
    }
    message = await refusal(engine, entry("activity_wasm", location="email.py"), files=files)
    assert "send is an `async def`" in message


def test_what_a_module_imports_stays_inside_the_app_and_under_a_limit(tmp_path, monkeypatch):
    (app := tmp_path / "app").mkdir()
    (module := app / "steps.py").write_text("import shared")
    (tmp_path / "outside.py").write_text("")
    (app / "shared.py").symlink_to(tmp_path / "outside.py")
    assert "shared.py" in python_sources.collect_modules(module, tmp_path)
    with pytest.raises(ValueError, match=r"shared\.py leads outside"):
        python_sources.collect_modules(module, app)

    monkeypatch.setattr(python_sources, "MAX_BYTES", 1 << 20)
    (app / "shared").mkdir()
    (app / "shared/dump.csv").write_bytes(bytes(1 << 20))
    with pytest.raises(ValueError, match=r"dump\.csv takes .* over the limit of 1 MiB"):
        python_sources.collect_modules(module, tmp_path)


async def test_a_new_stub_leaves_an_activity_as_it_was_built(engine):
    alone = await engine.deploy(steps(), files=FILES)
    with_stub = await engine.deploy(steps(), stub("ask"), files=FILES)
    first, second = (
        each.deployment.functions["t:py/steps.run"].code for each in (alone, with_stub)
    )
    assert first == second
