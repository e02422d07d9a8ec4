"""Manifests and source files, good and bad."""

import asyncio
import hashlib

import pytest

from broker.catalog.variables import UnsetVariable, interpolate
from broker.deploy import publish
from broker.deploy.manifest.tables import DeployError
from stele_core.errors import SteleError
from tests.support.apps import ADD, API, activity, workflow, write_app

ACTIVITY = '[[activity_js]]\nffqn = "t:app/api.f"\nreturn_type = "result<json>"\n'
WORKFLOW = ACTIVITY.replace("activity_js", "workflow_js")
INLINE = ACTIVITY + 'content = "export default () => 1"\n'
HOST = INLINE + "[[activity_js.allowed_host]]\nmethods = '*'\n"
AT = 'location = "f.js"\n'

BAD_MANIFESTS = [
    ("[[activity_js]]\nffqn = \n", "not valid TOML", "line 2"),
    ("", "declares no functions"),
    ("[[activity-js]]", "Did you mean activity_js?"),
    ("[activity_js]\nffqn = 'a:b/c.d'", "[[double brackets]]"),
    ("[[activity_exec]]", "activity_exec", "outside the sandbox"),
    ("[[activity_js]]\ncontent = ''", "number 1: ffqn: It is missing"),
    (INLINE + "max_retry = 1", '"t:app/api.f": max_retry', "Did you mean max_retries?"),
    (INLINE + "lock_expiry.seconds = 1", "Did you mean exec.lock_expiry?"),
    (INLINE + "exec.lock_expiri.seconds = 1", "exec.lock_expiri", "Did you mean lock_expiry?"),
    (INLINE + "max_retries = -1", "max_retries", "0 or more"),
    (INLINE + "max_retries = true", "max_retries", "whole number"),
    (INLINE + 'exec.lock_expiry = "5s"', "exec.lock_expiry.seconds = 5"),
    (INLINE + "exec.lock_expiry.days = 1", "milliseconds, seconds, minutes, hours"),
    (INLINE + "retry_exp_backoff = { seconds = 1, minutes = 1 }", "retry_exp_backoff", "one of"),
    (INLINE + 'exec.locking_strategy = "auto"', "by_ffqns, by_component_digest"),
    (INLINE + 'name = "two words"', "name", "ASCII letters"),
    (
        INLINE + 'params = [{ name = "a", type = "strng" }]',
        "params[1].type",
        "Did you mean string?",
    ),
    (INLINE + 'params = [{ name = "a" }]', "params[1].type: It is missing"),
    (INLINE + 'content_digest = "sha256:00"', "content_digest", "digest is sha256:"),
    (INLINE + AT, "exactly one of location"),
    (INLINE + INLINE, "used by 2 entries"),
    (INLINE.replace("result<json>", "u32"), "return_type", "result<u32, string>"),
    (INLINE.replace("api.f", "api.my_function"), "ffqn", "never _"),
    (INLINE.replace("api.f", "api.f-cancellable"), "Only a workflow"),
    (INLINE.replace("t:app", "t:app-obelisk-ext"), "reserved"),
    (WORKFLOW + 'content = ""\nmax_retries = 1', "max_retries", "no such key"),
    (WORKFLOW + 'content = ""\nenv_vars = ["A"]', "env_vars", "no such key"),
    (ACTIVITY + 'location = "oci://example/x:1"', "oci://"),
    (ACTIVITY + 'location = "../f.js"', "inside the manifest's folder"),
    (ACTIVITY + 'location = "/f.js"', "inside the manifest's folder"),
    (ACTIVITY + "location = 'src\\f.js'", "no backslashes"),
    (INLINE + 'env_vars = ["STELE_REDIS_URL"]', "never given out"),
    (INLINE + 'env_vars = [{ key = "A", value = "${B:-${STELE_API_TOKEN}}" }]', "never given out"),
    (INLINE + 'exposed_secrets = ["STELE_REDIS_URL"]', "never given out"),
    (INLINE + 'env_vars = ["KEY"]\nexposed_secrets = ["KEY"]', "KEY is a secret"),
    (HOST + 'pattern = "${KEY}.test"\nsecrets = ["KEY"]', "KEY is a secret"),
    (HOST + 'pattern = "https://shop.test/"', "allowed_host[1].pattern", "trailing slash"),
    (HOST + 'pattern = "a.*.test"', "one *"),
    (HOST + 'pattern = "a.test"\nrequest_url_regex = "(?=a)"', "Look-around"),
    (HOST + 'pattern = "a.test"\nreplace_in = ["header"]', "headers, params, body"),
]

BAD_SOURCES = [
    (ACTIVITY + AT, {"f.ts": ""}, "There is no file", "Did you mean f.ts?"),
    (ACTIVITY + AT, {"f.js": "\n\nlet = = 1"}, "f.js:3: SyntaxError"),
    (
        ACTIVITY + AT,
        {"f.js": "import './a/b.js'", "a/b.js": "\nlet = = 1"},
        "a/b.js:2: SyntaxError",
    ),
    (
        ACTIVITY + AT,
        {"f.js": "\nimport './utl.js'", "util.js": ""},
        "f.js:2",
        "Did you mean util.js?",
    ),
    (ACTIVITY + AT, {"f.js": "import '../out.js'", "../out.js": ""}, "f.js:1", "outside"),
    (ACTIVITY + AT, {"f.js": "import 'lodash'"}, 'f.js:1: Cannot import "lodash"', "npm install"),
    (ACTIVITY + AT, {"f.js": "import 'https://a.test/x.js'"}, "Cannot import", "a package"),
    (ACTIVITY + AT, {"f.js": "import 't:app/api'"}, "An activity cannot call functions"),
    (ACTIVITY + AT, {"f.js": "import 'stele:core'"}, "Cannot import"),
    (ACTIVITY + AT, {"f.js": "import './d.css'", "d.css": "{}"}, "must end in one of"),
    (ACTIVITY + AT, {"f.js": "// caf\xe9".encode("latin-1")}, "f.js is not UTF-8, at line 1"),
    (ACTIVITY + AT, {"f.js": "1".encode("utf-16")}, "f.js is not UTF-8", "Save it as UTF-8"),
    (ACTIVITY + AT, {"f.js": " " * (9 << 20)}, "the limit is 8 MiB"),
    (ACTIVITY + AT, {"f.js": "(" * 100_000}, "f.js", "stack"),
    (
        ACTIVITY + AT,
        {"f.js": "\nimport { totl } from './a.js'", "a.js": "export const total = 1"},
        "f.js:2: a.js exports no totl. Did you mean total?",
    ),
    (ACTIVITY + 'location = "f.ts"', {"f.ts": "let a = 1\n\nlet b: = 2\nlet c\n"}, "f.ts:3:"),
    (WORKFLOW + AT, {"f.js": "import 't:ap/api'"}, "f.js:1", "Did you mean t:app/api?"),
    (ADD + WORKFLOW + AT, {"f.js": "\nimport { addd } from 't:app/api'"}, "f.js:2", "mean add?"),
    (WORKFLOW + AT, {"f.js": "import api from 't:app/api'"}, "exports no default"),
    (WORKFLOW + AT, {"f.js": "import 't:app-obelisk-stub/api'"}, "No function has that interface"),
]


async def refusal(engine, manifest, files=None):
    before = await engine.dump()
    with pytest.raises(DeployError) as raised:
        await engine.deploy(manifest, files=files)
    assert await engine.dump() == before
    return raised.value.message


@pytest.mark.parametrize("case", BAD_MANIFESTS, ids=lambda case: case[-1])
async def test_a_bad_manifest_is_refused_with_its_file_its_key_and_the_mend(engine, case):
    manifest, *parts = case
    message = await refusal(engine, manifest)
    assert all(part in message for part in ["deployment.toml", *parts]), message


@pytest.mark.parametrize("case", BAD_SOURCES, ids=lambda case: case[-1])
async def test_a_bad_source_is_refused_with_its_file_its_line_and_the_mend(engine, case):
    manifest, files, *parts = case
    message = await refusal(engine, manifest, files)
    assert all(part in message for part in parts), message


async def test_all_problems_are_reported_at_once_and_the_old_code_stays(engine):
    await engine.deploy(ADD)
    changed = activity("add", "() => 0", "a: s32; b: s32")
    message = await refusal(engine, changed + activity("b", "let = =") + activity("c", "}"))
    assert len(message.splitlines()) == 3
    await engine.worker()
    assert await engine.call("add", 1, 2) == {"ok": 3}


async def test_a_link_that_leads_out_of_the_app_is_refused(engine, tmp_path):
    (tmp_path / "private.js").write_text("export default () => 1")
    (write_app(tmp_path / "app") / "f.js").symlink_to(tmp_path / "private.js")
    assert "outside" in await refusal(engine, ACTIVITY + AT)


async def test_files_as_people_save_them_deploy_like_clean_ones(engine, tmp_path):
    files = {
        "deployment.toml": ACTIVITY + 'location = "${DEPLOYMENT_DIR}/my src/f.ts"\n',
        "my src/f.ts": "import { a } from './é b.js'\nexport default (): string => a\n",
        "my src/é b.js": "#!/usr/bin/env node\nexport const a = `x\ny`\n",
    }
    clean = await engine.deploy(files=files, app="the app")
    saved = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()}
    again = await engine.deploy_folder(write_app(tmp_path / "copy" / "the app", files=saved))
    assert (again.version, again.unchanged) == (clean.version, True)
    await engine.worker()
    assert await engine.call("f") == {"ok": "x\ny"}


async def test_keys_that_only_tune_another_engine_are_accepted(engine):
    code = "export default () => 1"
    await engine.start(
        ACTIVITY,
        f'content = "{code}"\ncontent_digest = "sha256:{hashlib.sha256(code.encode()).hexdigest()}"',
        'name = "f_1.a-b"\nforward_stdout = "db"\nforward_stderr = "none"\ncomponent_digest = "x"',
        'exec = { batch_size = 5, tick_sleep.milliseconds = 200, instance_limiter = "unlimited" }',
        workflow("g", code, lock_extension=True, blocking_strategy={"kind": "await"}),
    )
    assert await engine.call("f") == await engine.call("g") == {"ok": 1}


async def test_defaults_differ_between_code_and_stubs(engine):
    built = await engine.deploy(
        '[[activity_stub]]\nffqn = "a:b/c.stub"\n[[activity_js]]\nffqn = "a:b/c.code"\ncontent = ""'
    )
    assert sorted(map(str, built.deployment.functions.values())) == [
        "a:b/c.code() -> result",
        "a:b/c.stub(params: list<string>) -> result<string, string>",
    ]
    assert "has no default export" in built.warnings[0]


async def test_deploying_runs_none_of_the_users_code(engine):
    built = await engine.deploy(activity("f", "for (;;); export default () => 1"))
    assert built.warnings == []


async def test_a_function_belongs_to_one_app_and_others_may_import_it(engine):
    await engine.start(ADD)
    with pytest.raises(DeployError, match='belongs to the app "app"'):
        await engine.deploy(ADD, app="rival")
    await engine.deploy(workflow("x:y/z.flow", "() => api.add(1, 2)"), app="friend")
    assert await publish.undeploy("app", engine.journal, engine.registry) == [f"{API}.add"]
    assert await engine.call("x:y/z.flow") == {"ok": 3}
    with pytest.raises(SteleError, match="Did you mean friend"):
        await publish.undeploy("frend", engine.journal, engine.registry)


async def test_two_deploys_at_once_cannot_both_take_a_name(engine):
    deploys = [engine.deploy(ADD, app=app) for app in ("one", "two")]
    ends = await asyncio.gather(*deploys, return_exceptions=True)
    assert sorted(type(end).__name__ for end in ends) == ["Build", "DeployError"]


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("${A}/${A}", "a/a"),
        ("${EMPTY:-d} ${UNSET:-d} ${A:-d}", "d d a"),
        ("${EMPTY-d}|${UNSET-d-e}", "|d-e"),
        ("$A ${A", "$A ${A"),
        ('${UNSET:-{"k": "${A}"}}!', '{"k": "a"}!'),
        ("${A:-${UNSET}}", "a"),
        ("${NESTED}", "${A}"),
    ],
)
def test_interpolation(template, filled):
    assert interpolate(template, {"A": "a", "EMPTY": "", "NESTED": "${A}"}.get) == filled


def test_a_variable_with_no_default_must_be_set():
    with pytest.raises(UnsetVariable) as raised:
        interpolate("${A:-${B}}", {}.get)
    assert raised.value.name == "B"


async def test_a_path_that_the_system_refuses_is_explained(engine):
    with pytest.raises(DeployError, match="File name too long"):
        await engine.deploy(ACTIVITY + f'location = "{"f" * 300}.js"')
