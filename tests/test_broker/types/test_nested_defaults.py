"""Defaults may nest to any depth: a worker reads them in the loop that follows the catalog."""

from tests.support.apps import activity


async def test_deeply_nested_defaults_do_not_stop_a_worker(engine):
    template = "${UNSET:-<" * 5000 + "${CORE}" + ">}" * 5000
    env_vars = [{"key": "DEEP", "value": template}]
    await engine.worker(env={"CORE": "x"})
    await engine.deploy(activity("read", "() => process.env.DEEP", env_vars=env_vars))
    assert await engine.call("read") == {"ok": "<" * 5000 + "x" + ">" * 5000}
