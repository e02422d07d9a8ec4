"""Reading realm.ts, and `stele realm build`."""

import json
import shutil

import pytest

from broker.deploy.manifest.tables import DeployError
from broker.deploy.realm import output
from broker.deploy.realm.evaluation import read_realm
from tests.support.apps import realm, write_app
from tests.support.shell import ROOT, Shell

CODE = "export const a = () => ({}), b = a;"
HOURLY = "0 0 * * * *"


def nested(depth):
    return {"type": "object"} if depth == 1 else {"not": nested(depth - 1)}


REFUSED = [
    (realm(CODE, **{"a-b": {}}), "handlers.a-b: A verb must be a JavaScript identifier"),
    (realm(CODE, a={}, A={}), "both give AHandler"),
    (realm(CODE, a={"schedule": "0 * * * *"}), "handlers.a.schedule", "six fields"),
    (realm(CODE, a={"schedule": "0 0 0 30 2 *"}), "can never fire"),
    (realm(CODE, a={"schedule": HOURLY, "input": {"required": ["x"]}}), "no required names"),
    (realm(CODE, a={"schedule": HOURLY, "onType": "Shelf"}), "cannot have a schedule"),
    (realm(CODE + f"defineSchedule('a', '{HOURLY}')", a={"schedule": HOURLY}), "in one place"),
    (realm(CODE + "defineSchedule('a', 'daily')", a={}), 'defineSchedule("a")', "six fields"),
    (realm(CODE, a={"schedule": HOURLY, "timezone": "Europe/Pariss"}), "Did you mean Europe/Paris?"),
    (realm(CODE, a={"onType": " "}), "handlers.a.onType: It is blank"),
    (realm(CODE, "host: 'docker'", a={"onType": "T", "className": ""}), "className: It is blank"),
    (realm(CODE, "host: 'docker'", a={"className": "C"}), "It needs onType"),
    (realm(CODE, a={"onType": "T", "className": "C"}), 'while host is "wasm"'),
    (realm(CODE, "name: undefined", a={}), "name: It is missing"),
    (realm(CODE, "version: ''", a={}), "version: It is blank"),
    *((realm(CODE, f"entry: {json.dumps(p)}", a={}), "entry: It must be a path inside") for p in ("/a.ts", "a\\b.ts", "../a.ts")),
    (realm(CODE, "entry: 'gone.ts'", a={}), "There is no file"),
    (realm("import '../../out.js';" + CODE, a={}), "handlers.ts:1", "outside"),
    *(
        (realm(CODE, f"author: {value}", a={}), f"realm.author{where} is {what}", "plain JSON")
        for value, where, what in [
            ("() => 1", "", "a function"), ("Symbol()", "", "a symbol"), ("new Date(0)", "", "a Date"),
            ("1n", "", "a bigint"), ("new Map()", "", "a Map"), ("new Set()", "", "a Set"),
            ("NaN", "", "NaN"), ("-1 / 0", "", "-Infinity"), ("[undefined]", "[0]", "undefined"),
            ("((a) => (a.a = a))({})", ".a", "a cycle"),
        ]
    ),
    (realm(CODE + "\n(ctx) => ctx.gateway.ns.c()", a={}), "handlers.ts:2", 'no handler "ns.c"'),
    (realm(CODE + f"defineSchedule('c', '{HOURLY}')", a={}), "declares no such verb"),
    (realm(CODE, a={"calls": ["ns.c"]}), "handlers.a.calls", 'no handler "ns.c"'),
    (realm(CODE, "types: { HandlerContext: {} }", a={}), "HandlerContext is the name of a generated"),
    (realm(CODE + "defineHandler('a', () => 1)", a={}), "supplies a 2 times"),
    (realm(CODE, a={"shedule": HOURLY}), "Did you mean schedule?"),
    (realm(CODE, a={"namespace": "a.b"}), "handlers.a.namespace"),
    (realm(CODE, "runtime: 'python'", a={}), 'only "typescript"'),
    (realm(CODE, "generatedAt: new Date().toISOString()", a={}), "must be repeatable"),
    (realm(CODE, "url: fetch('x')", a={}), "realm.ts", "fetch is not defined"),
    (realm("throw new Error('boom')", a={}), "handlers.ts", "boom"),
    ({"realm.ts": "export const realm = {}"}, "must default-export an object"),
    ({"realm.ts": "\nexport default { name: }"}, "realm.ts:2"),
    *(
        (realm(CODE, a={"input": {"properties": {"x": {word: value}}}}), f'input.properties.x uses "{word}"')
        for word, value in [("$ref", "#"), ("pattern", "a"), ("format", "uri"), ("uniqueItems", True), ("$defs", {})]
    ),
    *(
        (realm(CODE, a={"output": schema}), "handlers.a.output", cause)
        for schema, cause in [
            ({"items": [{}]}, "items must be one schema"),
            ({"type": "text"}, "type must be one of"),
            ({"type": [[]]}, "type must be one of"),
            ({"enum": [{}]}, "array of scalars"),
            ({"exclusiveMinimum": True}, "must be a number"),
            ({"multipleOf": 0}, "above 0"),
            ({"$schema": "http://json-schema.org/draft-04/schema#"}, "draft-07 or 2020-12"),
            ({"description": "x" * 70_000}, "the limit is 64 KiB"),
            ({"examples": [0] * 2100}, "the limit is 2,048"),
            (nested(17), "more than 16 levels"),
            ({"enum": list(range(257))}, "the limit is 256"),
            ({"anyOf": [{}] * 17}, "the limit is 16"),
            (True, "must be a schema"),
        ]
    ),
]  # fmt: skip


async def read(engine, files):
    return await read_realm(
        write_app(engine.folder / "app", files=files) / "realm.ts", engine.context.sandbox
    )


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case[-1])
async def test_a_bad_realm_is_refused_with_its_place_and_the_mend(engine, case):
    files, *parts = case
    with pytest.raises(DeployError) as raised:
        await read(engine, files | {"../out.js": ""})
    assert all(part in raised.value.message for part in parts), raised.value.message


async def test_all_problems_are_reported_in_one_run(engine):
    code = CODE + "defineSchedule('c', '')"
    with pytest.raises(DeployError) as raised:
        await read(
            engine,
            realm(code, "version: '', author: NaN", a={"onType": ""}, b={"input": {"$ref": "#"}}),
        )
    assert len(raised.value.problems) == 5


async def test_a_definition_is_a_program_and_the_manifest_follows_the_format(engine):
    files = {
        "realm.ts": """
            import { defineRealm, type Realm } from "@embabel/realm-types";
            import { shared } from "./parts";
            export default defineRealm({ name: "depot", version: "1.0.0", url: undefined, handlers: {
              relabel: { ...shared(), onType: "Shelf", description: "A method." },
              recount: { ...shared(), input: { required: [] }, output: nested(16) }, idle: shared(),
            } } satisfies Realm);
            function nested(depth: number): object { return depth > 1 ? { not: nested(depth - 1) } : {} }""",
        "parts.ts": "export const shared = () => ({ namespace: 'stock' })",
        "wasm/handlers.ts": """
            import type { Unused } from "./types.ts";
            import { relabel } from "./more.js"; // ctx.gateway.only.mentioned()
            const loadedAt = Date.now() + Math.random();
            defineSchedule("recount", "0 30 2 * * *");
            export default { recount() {}, relabel };""",
        "wasm/more.ts": "export const relabel = () => 1",
    }
    built = await read(engine, files)
    written = output.built_files(built)
    assert sorted(written) == [
        "dist/manifest.json",
        "dist/wasm/handlers.ts",
        "dist/wasm/more.ts",
        "realm.yml",
    ]
    assert written["realm.yml"] == 'name: "depot"\nversion: "1.0.0"\n'
    manifest = json.loads(written["dist/manifest.json"])
    assert (manifest["generatedAt"], manifest["version"]) == ("1970-01-01T00:00:00Z", 1)
    idle, recount, relabel = manifest["entries"]
    assert idle == {
        "name": "idle",
        "namespace": "stock",
        "inputSchema": {"type": "object"},
        "outputSchema": {"type": "object"},
    }
    assert (recount["schedule"], relabel["onType"]) == ("0 30 2 * * *", "Shelf")
    assert list(built.functions) == ["stock.relabel", "stock.recount"]
    assert "stock.idle has no code" in built.warnings[0]


async def test_generated_types(engine):
    properties = {
        "z": {"type": "integer", "minimum": 1, "description": "Ends */ early."},
        "a b": {"type": ["string", "null"]},
        "kind": {"enum": ["in", "out"]},
        "rows": {"type": "array", "items": {"properties": {"on": {"type": "boolean"}}}},
    }
    handlers = {
        "a": {"input": {"properties": properties, "required": ["z"]}, "output": {"type": "array", "items": {"type": "string"}}},
        "b": {"output": {"type": "string"}},
    }  # fmt: skip
    types = " ".join(output.declarations(await read(engine, realm(CODE, **handlers))).split())
    for expected in (
        'AInput = { "a b"?: string | null; kind?: "in" | "out"; rows?: { on?: boolean; }[];',
        "/** Ends *\\/ early. @minimum 1 */ z: number; };",
        "AOutput = unknown[];",
        "BInput = Record<string, never>; export type BOutput = unknown;",
        "BHandler = Handler<BInput, BOutput>;",
        "interface Handlers { a: AHandler; b: BHandler; }",
    ):
        assert expected in types


def test_the_example_builds_repeatably_and_tsc_accepts_it_and_refuses_a_wrong_handler(tmp_path):
    shell = Shell(shutil.copytree(ROOT / "examples/oncall", tmp_path / "on call"))

    def build():
        shell.stele("realm", "build", "--types", ".embabel/realm.d.ts")
        outputs = "realm.yml", "dist/manifest.json", "dist/wasm/handlers.ts", ".embabel/realm.d.ts"
        return [(shell.folder / name).read_bytes() for name in outputs]

    first = build()
    for source in shell.folder / "realm.ts", shell.folder / "wasm/handlers.ts":
        source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
    assert build() == first and not (shell.folder / ".stele").exists()

    (shell.folder / "wrong.ts").write_text(
        'import type { SweepHandler } from "./.embabel/realm";\n'
        "export const output: SweepHandler = async () => ({ troubled: 3 });\n"
        "export const input: SweepHandler = (_, ctx) => ctx.gateway.oncall.incidents({ limit: '1' }).then();\n"
        "export const call: SweepHandler = (_, ctx) => ctx.call('not:listed/at.all');\n"
    )
    options = (
        "--noEmit",
        "--strict",
        "--target",
        "es2020",
        "--lib",
        "es2020",
        "--moduleResolution",
        "node",
    )
    errors = shell.run("tsc", *options, "wasm/handlers.ts", "wrong.ts", status=2).stdout
    places = [line.partition(",")[0] for line in errors.splitlines() if "error TS" in line]
    assert places == ["wrong.ts(2", "wrong.ts(3", "wrong.ts(4"]

    (shell.folder / "realm.ts").write_text("export default {}")
    assert "Nothing was built" in shell.stele("realm", "build", status=1).stderr
    shell.stele("realm", "build", "--tipes", status=2)
