"""Manifests and realm definitions: each is read, or refused with its problems."""

import contextlib
import json
import tomllib

from broker.catalog.registry import Registry
from broker.catalog.variables import UnsetVariable, interpolate, names_in
from broker.deploy.manifest.reader import read_manifest
from broker.deploy.manifest.tables import DeployError, Table
from broker.deploy.realm import declarations
from tests.support.apps import write_app
from tests.test_fuzz.fuzzer import trying

MANIFEST = """
[[activity_js]]
name = "charge"
ffqn = "shop:billing/api.charge"
location = "${DEPLOYMENT_DIR}/charge.js"
params = [{ name = "order", type = "record { id: string, cents: u32 }" }]
return_type = "result<string, variant { execution-failed, declined }>"
env_vars = ["REGION", { key = "MODE", value = "${MODE:-test}" }]
exposed_secrets = ["SIGNING_KEY"]
max_retries = 3
retry_exp_backoff.seconds = 1
exec = { lock_expiry.seconds = 5, instance_limiter = 2, locking_strategy = "by_ffqns" }

[[activity_js.allowed_host]]
pattern = "https://*.pay.test:8443"
methods = ["POST"]
request_url_regex = "^POST https://[a-z.]+/v1/.*$"
secrets = ["KEY"]
replace_in = ["headers"]

[[workflow_js]]
ffqn = "shop:orders/flow@1.2.0.checkout-cancellable"
content = 'import { charge } from "shop:billing/api"; export default (id) => charge({ id });'
params = [{ name = "id", type = "string" }]
on_cancel = "throw"

[[activity_stub]]
ffqn = "shop:orders/people.approve"

[[external_task]]
topic = "send-email"
max_retries = 1

[[cron]]
name = "nightly"
ffqn = "shop:orders/flow@1.2.0.checkout-cancellable"
params = '["A-17"]'
schedule = "0 30 2 * * *"
timezone = "Europe/Paris"

[[webhook_endpoint_js]]
name = "shop"
location = "charge.js"
routes = ["/files/*", { route = "/orders/:id", methods = ["GET"] }]
"""
KEYS = [
    *("wit", "content", "content_digest", "location", "params", "exec", "env_vars", "secrets"),
    *("activity_wasm", "activity_external", "rate_limit", "limit_key", "retention", "overlap"),
]
REALM = {
    "name": "depot",
    "version": "1",
    "entry": "wasm/handlers.ts",
    "types": [{"name": "Crate"}],
    "handlers": {
        "sweep": {"namespace": "stock", "schedule": "0 0 9 ? * 5L", "calls": ["stock.count"]},
        "count": {
            "namespace": "stock",
            "onType": "Crate",
            "input": {
                "type": "object",
                "properties": {
                    "sku": {"type": "string", "pattern": "^[A-Z]+$", "maxLength": 8},
                    "sizes": {"type": "array", "items": {"type": "integer", "minimum": 1}},
                    "mode": {"anyOf": [{"enum": ["a", 1]}, {"const": None}]},
                },
                "required": ["sku"],
                "additionalProperties": False,
            },
        },
    },
}
KEYWORDS = ["$ref", "type", "enum", "items", "oneOf", "not", "multipleOf", "format", "required"]


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return "1979-05-27" if value is None else json.dumps(value, ensure_ascii=False)


def damaged(fuzz):
    if fuzz.random() < 0.2:
        return fuzz.raw(MANIFEST.encode())
    tables = tomllib.loads(MANIFEST)
    name = fuzz.choice([*tables, "activity_js", "activity_js"])
    tables[name] = fuzz.tree(tables[name], KEYS)
    return "".join(f"{key} = {toml(value)}\n" for key, value in tables.items()).encode()


def app(folder, manifest):
    files = {"deployment.toml": manifest, "charge.js": "export default () => 'paid';"}
    return write_app(folder / "app", files=files)


def test_a_manifest_is_read_or_refused(fuzz, tmp_path):
    accepted = 0
    for _ in fuzz.rounds(500):
        with trying(manifest := damaged(fuzz), DeployError):
            read_manifest(app(tmp_path, manifest) / "deployment.toml")
            accepted += 1
    assert accepted


async def test_a_manifest_that_is_deployed_can_be_loaded_again(fuzz, engine):
    await engine.deploy_folder(app(engine.folder, MANIFEST))
    for _ in fuzz.rounds(100):
        with trying(manifest := damaged(fuzz), DeployError):
            built = await engine.deploy_folder(app(engine.folder, manifest))
            catalog = await Registry(engine.journal).refresh()
            assert catalog.functions == built.deployment.functions
            engine.context.environment.review(catalog.functions.values())


def test_a_realm_is_read_or_has_problems(fuzz):
    accepted = 0
    for _ in fuzz.rounds(600):
        key = "handlers" if fuzz.random() < 0.8 else fuzz.choice([*REALM])
        with trying(realm := REALM | {key: fuzz.tree(REALM[key], KEYWORDS)}):
            problems = []
            _, declared = declarations.read(Table(realm, "realm.ts", problems))
            for it in () if problems else declared:
                accepted += 1
                assert all(it.function(None).schemas)
    assert accepted


def test_a_template_reads_only_the_variables_that_it_names(fuzz):
    for _ in fuzz.rounds(1000):
        with trying(template := fuzz.text("a${A:-${B-{x}}}/${C}", ["${", "}", ":-", "D"])):
            read = []
            with contextlib.suppress(UnsetVariable):
                interpolate(template, read.append)
            assert set(read) <= set(names_in(template))
