"""A deploy says when a function that it stores cannot run."""

import pytest

from broker.deploy import publish
from broker.deploy.manifest.tables import DeployError
from broker.deploy.readiness import missing_variables
from tests.support.apps import API, activity, entry, workflow, write_app

MAIN = "\nexport default () => 1"


async def save(engine, *entries, files=None):
    """Deploy as `stele dev` does."""
    folder = write_app(engine.folder / "app", *entries, files=files)
    journal, registry, sandbox = engine.journal, engine.registry, engine.context.sandbox
    return await publish.deploy(folder, None, journal, registry, sandbox, allow_broken=False)


@pytest.mark.parametrize("declare", [activity, workflow])
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("const rate = rates.euro", "rates is not defined"),
        ("console.log(Date.now()); throw new Error('no rates')", "no rates"),
        ("await Promise.reject(new Error('later'))", "later"),
    ],
)
async def test_a_save_that_throws_as_it_loads_is_refused(engine, declare, code, cause):
    with pytest.raises(DeployError, match=f"every call of {API}.f would fail: .*{cause}"):
        await save(engine, declare("f", code + MAIN))


async def test_a_save_that_throws_as_it_loads_leaves_the_last_good_code(engine):
    declared = entry("activity_js", ffqn=f"{API}.f", location="f.js")
    good = await engine.deploy(declared, files={"f.js": MAIN})
    files = {"f.js": 'import "./rates.js"' + MAIN, "rates.js": "\n\nnull.euro"}
    with pytest.raises(DeployError, match=r"f\.js throws as it loads.*TypeError.*rates\.js:"):
        await save(engine, declared, files=files)
    assert (await engine.registry.refresh()).functions[f"{API}.f"].version == good.version


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("if (!process.env.KEY) throw new Error('no key')", None),
        ("console.log(new URL('http://localhost/').host)", None),
        (
            "try { await fetch('http://127.0.0.1:1') } catch { throw new Error('no network') }",
            "makes a request",
        ),
        ("const id = crypto.randomUUID() + Math.random()", "draws random numbers"),
        ("const began = Date.now()", "reads the clock"),
        ("const attempt = process.env.STELE_ATTEMPT", "reads process.env.STELE_ATTEMPT"),
        ("const all = { ...process.env }", "lists all of process.env"),
    ],
)
async def test_a_module_that_needs_a_run_to_load_is_deployed_with_a_warning(engine, code, cause):
    function = activity("f", code + MAIN)
    for built in await save(engine, function), await engine.deploy(function):
        assert [f"{cause} as it loads" in text for text in built.warnings] == [True] * bool(cause)


async def test_a_variable_that_no_running_worker_has_is_reported(engine):
    async def warnings():
        built = await engine.deploy(
            activity("pay", "() => 1", env_vars=["BANK_KEY"]),
            activity("mail", "() => 1", env_vars=["MAIL_KEY"]),
        )
        return await missing_variables(built.deployment, engine.registry.catalog, engine.read)

    await engine.worker(env={"MAIL_KEY": "1"})
    await engine.worker(env={"BANK_KEY": "1"}, only=["*.mail"])
    [warning] = await warnings()
    assert f"No running worker has BANK_KEY, so the calls of {API}.pay will wait" in warning
    await engine.worker(env={"BANK_KEY": "1"})
    assert await warnings() == []


def test_the_command_warns_of_a_missing_variable(shell):
    shell.worker()
    app = write_app(shell.folder / "app", activity("pay", "() => 1", env_vars=["BANK_KEY"]))
    assert "Warning: No running worker has BANK_KEY" in shell.stele("deploy", app).stderr
