"""Imports of files and of npm packages, and the places that stacks name."""

import json
import os
import shutil

import pytest
from aiohttp import web

from broker.deploy.javascript.pruning import prune
from broker.deploy.manifest.tables import DeployError
from tests.support import npm
from tests.support.apps import API, entry, realm, write_app


def located(name, location, table="activity_js"):
    return entry(table, ffqn=f"{API}.{name}", location=location, return_type="result<json, string>")


def package(name, files, **manifest):
    files = files | {"package.json": json.dumps({"name": name, **manifest})}
    return {f"node_modules/{name}/{path}": text for path, text in files.items()}


def with_esbuild(folder):
    (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    (folder / "node_modules/esbuild").symlink_to(npm.node_modules() / "esbuild")
    return folder


def stored(built, name):
    code = built.deployment.functions[f"{API}.{name}"].code
    return b"".join(built.sources[digest] for digest in code.files.values()).decode()


GREET = package(
    "greet",
    {
        "node.js": "export const greet = () => 'node'",
        "worker.js": """import legacy from "legacy";
export const greet = () => `worker ${legacy}`;
export function fail() {
  throw new Error("in the package");
}
//# sourceMappingURL=worker.js.map""",
        "worker.js.map": '{"version":3,"sources":["/home/author/a.ts"],"mappings":"AAAA"}',
    },
    exports={"worker": "./worker.js", "default": "./node.js"},
) | package(
    "legacy",
    {"index.js": "try { require('fs') } catch (error) { module.exports = error.message }"},
)

THROWS = """import type { Missing } from "nowhere";
{import}

interface Order {
  id: string;
  total: number;
}
enum Level { Low, High }
class Cart<T> {
  constructor(private readonly items: T[] = []) {}

  check(order: Order, level: Level): void {
    const label: string = 'é' as string;
    if (level === Level.High) { throw new RangeError(label + order.id) }
  }
}
export default () => { new Cart<Order>().check({ id: "7", total: 1 } satisfies Order, Level.High) };
"""


async def test_imports_resolve_as_in_typescript(engine):
    files = {
        "src/main.ts": """import { a } from "./a"; import { b } from "./b.js"; import c from "./c";
            import data from "./data.json"; import same from "./data.json" with { type: "json" };
            import { d } from "@lib/d";
            export default async () => [a, b, c, data, data === same, d, (await import("@lib/e")).e]""",
        "src/a.ts": "export const a: number = 1",
        "src/b.ts": "export const b: number = 2",
        "src/c/index.ts": "export default 3",
        "src/data.json": '\ufeff{"__proto__": 4}',
        "lib/d.ts": "export const d = '@lib/d'",
        "lib/e.js": "export const e = 6",
        "tsconfig.json": '{ "extends": "./base", /* a comment */ }',
        "base.json": '{ "compilerOptions": { "paths": { "@lib/*": ["./no/*", "./lib/*"], } } }',
    }
    await engine.start(located("main", "src/main.ts"), files=files)
    assert await engine.call("main") == {"ok": [1, 2, 3, {"__proto__": 4}, True, "@lib/d", 6]}


@pytest.mark.parametrize("imported", ["", 'import { greet } from "greet"; greet();'])
async def test_a_stack_names_the_written_line_and_column(engine, imported):
    with_esbuild(engine.folder / "app")
    files = GREET | {"my src/é.ts": THROWS.replace("{import}", imported).replace("\n", "\r\n")}
    await engine.start(located("main", "my src/é.ts") + "max_retries = 0", files=files)
    await engine.call("main", id="run")
    first, second = (await engine.events())[-1]["stack"].split("\n")
    assert first.endswith("check (my src/é.ts:14:62)")  # QuickJS names the last operand
    assert "(my src/é.ts:17:" in second


async def test_text_that_looks_like_a_source_map_comment_is_kept(engine):
    comment = "//# sourceMappingURL=out.js.map"
    files = package("maps", {"index.js": f"export default '{comment}'"})
    files["main.js"] = f"import text from 'maps'; export default () => [text, '{comment}']"
    with_esbuild(engine.folder / "app")
    await engine.start(located("main", "main.js"), files=files)
    assert await engine.call("main") == {"ok": [comment, comment]}


async def test_a_package_is_bundled_for_workers_wherever_the_app_lies(engine):
    files = GREET | {
        "main.ts": """import { greet, fail } from "greet";
            class Oops extends Error { static self = Oops }
            export default () => {
              try { fail() } catch (error) { console.log(error.stack) }
              return [greet(), Oops.name, process.env.NODE_ENV ?? null] }"""
    }
    folder = write_app(with_esbuild(engine.folder / "app"), located("main", "main.ts"), files=files)
    built = await engine.deploy_folder(folder)
    await engine.worker()
    greeting, name, mode = (await engine.call("main", id="run"))["ok"]
    assert greeting.startswith("worker Cannot load fs. The sandbox is not Node.")
    assert (name, mode) == ("Oops", None)
    assert "fail (node_modules/greet/worker.js:4:" in str(await engine.logs())
    assert "/home/author" not in stored(built, "main")

    moved = shutil.copytree(folder, engine.folder / "far away/app", symlinks=True)
    shutil.move(moved / "node_modules/legacy", engine.folder / "legacy")
    (moved / "node_modules/legacy").symlink_to(engine.folder / "legacy")
    assert (await engine.deploy_folder(moved)).version == built.version


async def test_a_realm_imports_zod(engine, monkeypatch):
    npm.add_packages(engine.folder / "app")
    monkeypatch.setenv("PATH", str(npm.node_modules() / ".bin"), prepend=os.pathsep)
    code = 'import { z } from "zod"; export const check = () => ({ valid: z.url().safeParse("https://a.test").success })'
    await engine.start(files=realm(code, check={}))
    assert await engine.handle("ns.check") == {"ok": {"valid": True}}


@pytest.mark.parametrize("importer", ["handler", "activity"])
async def test_no_program_in_a_realms_folder_runs(engine, monkeypatch, importer):
    marker = engine.folder / "ran"
    program = f"#!/bin/sh\n: > '{marker}'"
    module = f"require('fs').writeFileSync({json.dumps(str(marker))}, '')"
    imported = 'import { greet } from "greet"; greet();'
    handlers = f"{imported * (importer == 'handler')} export const check = () => ({{}})"
    files = {
        **GREET,
        **realm(handlers, check={}),
        **package("esbuild", {"lib/main.js": module, "bin/esbuild": program}, main="lib/main.js"),
        "node_modules/esbuild/bin/node": program,
        "main.ts": f"{imported * (importer == 'activity')} export default () => 1",
    }
    folder = write_app(engine.folder / "app", located("main", "main.ts"), files=files)
    own = folder / "node_modules/esbuild/bin"
    links = engine.folder / "links"
    links.mkdir()
    for file in own.iterdir():
        file.chmod(0o755)
        (links / file.name).symlink_to(file)
    usual = os.environ["PATH"]
    inside = os.pathsep.join([str(own), str(links), "node_modules/esbuild/bin"])

    monkeypatch.setenv("PATH", inside)
    with pytest.raises(DeployError, match="npm install --global esbuild"):
        await engine.deploy_folder(folder)
    monkeypatch.setenv("PATH", os.pathsep.join([inside, str(npm.node_modules() / ".bin"), usual]))
    await engine.deploy_folder(folder)
    assert not marker.exists()


async def test_a_workflow_leaves_out_the_client_in_a_file_that_it_shares(engine):
    npm.add_packages(engine.folder / "app")
    files = {
        "shared.ts": """import OpenAI from "openai";
            const options = { apiKey: process.env.KEY };
            export const client = new OpenAI(options);
            const prices = { client: 2 };
            const doubled = prices.client *= 2;
            export function total(count: number) { return count * prices.client }""",
        "flow.js": 'import { total } from "./shared"\nexport default () => total(3)',
    }
    built = await engine.deploy(located("flow", "flow.js", "workflow_js"), files=files)
    await engine.worker()
    assert await engine.call("flow") == {"ok": 12}
    assert len(stored(built, "flow")) < 5000


async def test_a_workflow_keeps_the_top_level_code_that_changes_what_it_reads(engine):
    files = {
        "registry.ts": """export const tools = {}, names = [];
            export function define(name) { tools[name] = true; return name }
            export const builtIn = define("builtIn");
            class Plugins { all = []; register(name) { this.all = [...this.all, name] } }
            const plugins = new Plugins();
            export default plugins;""",
        "search.ts": """import extras, * as registry from "./registry";
            export const search = registry.define("search");
            export const plugin = extras.register("plugin");
            registry.names.push("statement");""",
        "index.ts": 'import { search } from "./search"; export const all = [search];',
        "stele.app.ts": """import { activity, workflow } from "stele";
            import plugins, { names, tools } from "./registry";
            import { all } from "./index";
            let count = 0;
            const id = ++count;
            const list = [];
            function addTo(target, value) { return target.push(value) }
            const added = addTo(list, "argument");
            function counter() { let total = 0; return { next: () => ++total, now: () => total } }
            const ids = counter();
            const first = ids.next();
            const settings = new Map([["key", "only for the activity"]]);
            const client = { unwanted: settings.get("key"), size: list.length };
            const read = () => [count, list, Object.keys(tools), names, plugins.all, ids.now(), settings.size];
            export const step = activity(() => [read(), id, first, added, all, client][0]);
            export const flow = workflow(read);""",
    }
    built = await engine.deploy(files=files)
    await engine.worker()
    expected = [1, ["argument"], ["builtIn", "search"], ["statement"], ["plugin"], 1, 1]
    assert await engine.client.call("app.step", []) == expected
    assert await engine.client.call("app.flow", []) == expected
    code = built.deployment.functions["app.flow"].code
    assert b"unwanted" not in built.sources[code.files["stele.app.ts"]]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('import "left-pad"', "main.ts:3: .*Run `npm install left-pad`"),
        ('import "node:fs"', "main.ts:3: .*The sandbox is not Node"),
        ('import "server"', "node_modules/server/index.js imports node:net. The sandbox is not"),
        ('import "addon"', "node_modules/addon/index.js:1: It loads a native addon"),
        ('import "nosy"', "node_modules/nosy/index.js imports a file outside node_modules"),
        ('import { no } from "greet"; no()', 'main.ts:3: No matching export .* "no"'),
        ("class B { @logged run() {} }", "main.ts:3: The sandbox cannot run decorators"),
        ('import fs = require("fs")', "main.ts:3: This is CommonJS"),
        ('import bad from "./bad.json"; bad()', "bad.json:2: .*Correct the JSON"),
    ],
)
async def test_what_cannot_run_is_refused_with_its_line(engine, code, expected):
    with_esbuild(engine.folder / "app")
    files = {
        **GREET,
        **package("server", {"index.js": "import net from 'node:net'; net.connect()"}),
        **package("addon", {"index.js": "require('./a.node')", "a.node": ""}),
        **package("nosy", {"index.js": "console.log(require('../../private.json'))"}),
        "private.json": "{}",
        "bad.json": '{\n"a": nope\n}',
        "main.ts": f"type A = 1;\n\n{code}",
    }
    with pytest.raises(DeployError, match=expected):
        await engine.deploy(located("main", "main.ts"), files=files)


async def test_only_packages_need_esbuild_and_node(engine, monkeypatch):
    monkeypatch.setenv("PATH", "")
    main = located("main", "main.ts")
    await engine.deploy(main, files={"main.ts": "export default (): number => 1"})
    with pytest.raises(DeployError, match="npm install --save-dev esbuild"):
        await engine.deploy(main, files=GREET | {"main.ts": 'import "greet"'})
    monkeypatch.undo()
    with_esbuild(engine.folder / "app")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DeployError, match="needs Node"):
        await engine.deploy(main)


async def test_an_apps_workflow_holds_zod_but_not_its_activitys_client(engine, server):
    async def model(request):
        return web.json_response({"id": request.headers["authorization"]})

    server.routes["/models/mock"] = model
    npm.add_packages(engine.folder / "app")
    rule = server.allowed[0] | {"secrets": ["OPENAI_API_KEY"], "replaceIn": ["headers"]}
    code = f"""import {{ activity, workflow }} from "stele";
        import OpenAI from "openai";
        import {{ z }} from "zod";
        const client = new OpenAI({{ baseURL: "{server.url}" }});
        const lookUp = async (name: string) => (await client.models.retrieve(name)).id.length;
        export const ask = activity({{ input: z.string(), allowedHosts: [{json.dumps(rule)}] }}, lookUp);
        export const flow = workflow({{ input: z.string() }}, (name) => ask(name));"""
    built = await engine.deploy(files={"stele.app.ts": code})
    await engine.worker(env={"OPENAI_API_KEY": "key"})
    assert await engine.client.call("app.flow", ["mock"]) == len("Bearer key")
    assert built.warnings == []
    digests = built.deployment.functions["app.flow"].code.files.values()
    assert not any(b"node_modules/openai" in built.sources[digest] for digest in digests)


async def test_a_misspelt_import_of_stele_is_found_beside_a_package(engine):
    code = 'import { greet } from "greet";\nimport { activty } from "stele"; activty(greet)'
    with pytest.raises(DeployError, match=r"app\.ts:2: stele exports no activty. Did you mean"):
        await engine.deploy(files=GREET | {"stele.app.ts": code})


ALIASED_CHANGES = [
    "const alias = state.list;\nconst made = alias.push(1);",
    "const holder = { state };\nconst made = holder.state.list.push(1);",
    "function add() { const { list } = state; return list.push(1) }\nconst made = add();",
    "const listOf = () => state.list;\nconst made = listOf().push(1);",
    "const made = [state.list].map((list) => list.push(1));",
    "const made = Reflect.apply([].push, state.list, [1]);",
    "const alias = flat;\nconst made = alias.count++;",
    "const made = late.get('list').push(1);",
    "const made = taken.push(1);",
    "const all = shared;\nconst made = all.exported.push(1);",
    "const alias = shared.exported;\nconst made = alias.push(1);",
    "const made = append(state.list);",
]


@pytest.mark.parametrize("change", ALIASED_CHANGES)
def test_a_change_through_an_alias_or_a_package_is_kept(change):
    main = f"""import * as shared from "./shared.js";
        import {{ append }} from "package";
        const state = {{ list: [] }};
        const flat = {{ count: 0 }};
        const late = new Map();
        late.set("list", []);
        const {{ taken }} = {{ taken: [] }};
        const limits = {{ tries: 3 }};
        const WAIT = 5 * limits.tries;
        const client = connect({{ ...limits, wait: WAIT, tries: limits.tries }});
        {change}
        const forActivity = () => [made, client];
        export const step = activity(forActivity);
        export default () => [state, flat, late, taken, shared.exported, limits.tries, WAIT];"""
    files = {
        "main.js": 'import { activity } from "stele";\n' + main,
        "shared.js": "export const exported = [];",
    }
    imports = {"main.js": {"./shared.js": "shared.js"}, "shared.js": {}}
    pruned, _ = prune("main.js", files, imports)
    assert "const made" in pruned["main.js"]
    assert ("connect" in pruned["main.js"]) == ("= shared;" in change)


def test_a_call_that_may_configure_a_package_of_the_workflow_is_kept():
    files = {
        "main.js": """import { activity } from "stele";
            import Decimal from "decimal.js";
            import { Money, client, pool } from "./setup.js";
            export const step = activity(() => [Money, client, pool]);
            export default () => new Decimal(1).div(3);""",
        "setup.js": """import Big from "decimal.js";
            import { connect } from "database";
            export const Money = Big.set({ precision: 40 });
            export const client = new Big.Client();
            export const pool = connect();""",
    }
    imports = {"main.js": {"./setup.js": "setup.js"}, "setup.js": {}}
    pruned, kept = prune("main.js", files, imports)
    assert "precision: 40" in pruned["setup.js"]
    assert "Client" not in pruned["setup.js"]
    assert ("setup.js", "database") not in kept
