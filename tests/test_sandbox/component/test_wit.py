"""Reading WIT, and `stele generate`, whose output the real componentize-py must accept."""

import json

import pytest

from broker.deploy.manifest.tables import DeployError
from broker.types.wit.library import WitLibrary, host_packages
from broker.types.wit.parser import read_source
from broker.types.wit.printer import declare, print_packages
from sandbox.component.workflow import WORKFLOW
from sandbox.types import Signature, Type
from tests.support.apps import ADD, ASK, activity, entry, write_app
from tests.test_sandbox.component.apps import component
from tests.test_sandbox.component.shapes import TYPES

SHOP = {
    "wit/world.wit": """\ufeffpackage any:any;\r
        use shop:orders/cart@1.2.0-beta as basket;\r
        world any { include shop:orders/base@1.2.0-beta; import not:there/yet; export basket; }\r
    """,
    "wit/deps/my orders/cart.wit": """
        package shop:orders@1.2.0-beta;
        /** Block comments, */ // and lines
        interface cart {
          use money.{price as cost, execution-id};
          record item { %type: kind, cost: cost, tags: list<string>, }
          enum kind { food, other }
          variant oops { execution-failed, sold-out(execution-id) }
          type outcome = result<option<item>, oops>;
          resource till { constructor(); open: static func() -> till; total: func() -> u32; }
          @since(version = 1.0.0)
          add-item: func(item: item, label: string, join-set: u8) -> outcome;
          count: func() -> u32;
        }
    """,
    "wit/deps/my orders/money.wit": """
        interface money { type price = tuple<u32, char>; flags execution-id { a, b } }
        interface audit { note: func() -> result; }
        world base { export audit; export loose: func(); }
    """,
}
ADD_ITEM = "shop:orders/cart@1.2.0-beta.add-item"
ITEM = "record { type: enum { food, other }, cost: tuple<u32, char>, tags: list<string> }"


def from_wit(name=ADD_ITEM, **keys):
    return entry("activity_js", ffqn=name, wit="wit", content="export default (it) => it", **keys)


def accepted(shell, *imports):
    """By componentize-py, with wit/deps as it is now."""
    world = "".join(f"import {name};" for name in imports)
    (shell.folder / "wit/world.wit").write_text(f"package any:any; world any {{ {world} }}")
    shell.run("componentize-py", "-d", "wit", "bindings", "bindings")
    return "".join(path.read_text() for path in (shell.folder / "bindings/wit_world").rglob("*.py"))


async def test_a_javascript_entry_takes_its_signature_from_wit(engine):
    note = entry("activity_stub", ffqn="shop:orders/audit@1.2.0-beta.note", wit="wit")
    await engine.start(from_wit(), note, files=SHOP)
    function = (await engine.registry.refresh()).functions[ADD_ITEM]
    assert str(function) == (
        f"{ADD_ITEM}(item: {ITEM}, label: string, join-set: u8) -> "
        f"result<option<{ITEM}>, variant {{ execution-failed, sold-out(flags {{ a, b }}) }}>"
    )
    item = {"type": "food", "cost": [5, "€"], "tags": []}
    assert await engine.call(ADD_ITEM, item, "", 0) == {"ok": item}


def one_file(body):
    return {"wit/a.wit": f"package t:app;\ninterface api {{\n{body}\n}}"}


DOUBLING = "".join(f"type t{n} = tuple<t{n + 1}, t{n + 1}>;" for n in range(40)) + "type t40 = u8;"


@pytest.mark.parametrize(
    ("declared", "files", "words"),
    [
        (from_wit(), {}, "is not a folder"),
        (from_wit(return_type="result"), SHOP, "remove params and return_type"),
        (from_wit(ADD_ITEM + "s"), SHOP, "Did you mean add-item?"),
        (from_wit("shop:orders/money@1.2.0-beta.f"), SHOP, "does not export"),
        (from_wit("shop:orders/cart@1.2.0-beta.count"), SHOP, "Every function can fail"),
        (None, {"wit/a.wit": "interface api {}"}, "declares no package"),
        (None, {"wit/a.wit": b"\xff"}, "is not UTF-8"),
        (None, {"wit/a.wit": "package t:app; world a {} world b {}"}, "Keep one"),
        (None, one_file("f: func(a_b: u8);"), "a.wit:3: The WIT goes wrong"),
        (None, one_file("f: func(); f: func();"), "a.wit:3: f is declared twice"),
        (None, one_file("f: func(a: strng) -> result;"), "has no type strng"),
        (None, one_file("use no:such/thing.{t}; f: func(a: t) -> result;"), "under deps/"),
        (None, one_file("f: func(a: stream<u8>) -> result;"), "has a stream"),
        (None, one_file("f: func(a: list<u8, 4>) -> result;"), "fixed-length list"),
        (None, one_file("record r { a: list<r> } f: func(a: r) -> result;"), "contains itself"),
        (None, one_file(f"{DOUBLING} f: func(a: t0) -> result;"), "20,000 parts"),
        (None, one_file(f"type t = {'list<' * 5000}u8{'>' * 5000};"), "nested too deeply"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and "[[" not in value else "",
)
async def test_bad_wit_is_refused_with_the_mend(engine, declared, files, words):
    with pytest.raises(DeployError) as raised:
        await engine.deploy(declared or from_wit("t:app/api.f"), files=files)
    assert words in raised.value.message


def test_printed_wit_reads_back_as_the_same_types():
    result = Type("result", (None, None))
    functions = {f"f{n}": Signature(("type",), (type,), result) for n, type in enumerate(TYPES)}
    [text] = print_packages([declare("t:use/list", functions, {})]).values()
    assert WitLibrary([read_source({"a.wit": text})]).signatures("t:use/list") == functions


def test_every_function_of_the_workflow_packages_is_served():
    declared = {
        f"{name.partition('@')[0]}.{function}"
        for source in host_packages().values()
        for name, interface in source.interfaces.items()
        for function in interface.functions
    }
    assert {name for name in declared if not name.startswith("obelisk:log")} == set(WORKFLOW)


def test_wit_support_and_wit_extensions(bare_shell):
    shell = bare_shell
    write_app(shell.folder, files=SHOP)
    assert shell.json("generate", "wit-support", "activity_stub", "wit/deps") == []
    log = "wit/deps/obelisk_log@1.0.0/obelisk_log@1.0.0.wit"
    written = shell.json("generate", "wit-support", "activity", "wit/deps")
    assert written == [{"path": log, "status": "created"}]
    (shell.folder / log).write_text("mine")
    assert (
        "--force" in shell.stele("generate", "wit-support", "workflow", "wit/deps", status=1).stderr
    )
    written = shell.json("generate", "wit-support", "workflow", "wit/deps", "-f")
    assert [each["status"] for each in written] == ["created", "created", "replaced"]

    done = shell.stele("generate", "wit-extensions", "activity", "wit", "wit/deps")
    assert "Skipped shop:orders/cart@1.2.0-beta.count" in done.stderr
    written = shell.json("generate", "wit-extensions", "activity_stub", "wit", "wit/deps")
    assert [each["status"] for each in written] == ["unchanged", "created"]
    bindings = accepted(
        shell,
        *(f"shop:orders-obelisk-{each}/cart@1.2.0-beta" for each in ("ext", "schedule", "stub")),
        "obelisk:workflow/workflow-support@6.0.0",
        "obelisk:log/log@1.0.0",
    )
    for suffix in "submit", "await_next", "get", "invoke", "schedule", "stub":
        assert f"def add_item_{suffix}(" in bindings
    assert "count_submit" not in bindings and not (shell.folder / ".stele").exists()


def test_wit_deps_covers_every_kind_of_entry(bare_shell):
    shell = bare_shell
    shapes = [activity(f"f{n}", "() => {}", f"type: {type}") for n, type in enumerate(TYPES)]
    odd = activity("t:app/api.camelCase", "() => {}")
    entries = ADD, ASK, odd, from_wit(), entry("activity_wasm", location="a.wasm"), *shapes
    write_app(shell.folder / "app", *entries, files=SHOP | {"a.wasm": component()})
    command = "generate", "wit-deps", "-d", "app/deployment.toml", "wit/deps"
    assert "camelCase is not in kebab-case" in shell.stele(*command).stderr
    bindings = accepted(
        shell,
        *(
            f"t:app{each}/api"
            for each in ("", "-obelisk-ext", "-obelisk-schedule", "-obelisk-stub")
        ),
        *("t:wat-obelisk-ext/api", "shop:orders-obelisk-ext/cart@1.2.0-beta"),
    )
    for text in "def ask_stub(", "def go_invoke(", "class Item:", "def f8_schedule(":
        assert text in bindings
    assert "ask_schedule" not in bindings and "add_stub" not in bindings

    mine = shell.folder / "wit/deps/mine/mine.wit"
    write_app(mine.parent, files={mine.name: "package my:own;"})
    write_app(shell.folder / "app", ADD)
    assert "--force" in shell.stele(*command, status=1).stderr
    statuses = json.loads(shell.stele(*command, "-f", "-j", "--prune").stdout)
    assert {each["status"] for each in statuses} == {"replaced", "unchanged", "pruned"}
    assert mine.exists() and not (shell.folder / "wit/deps/t_wat").exists()
