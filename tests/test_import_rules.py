import ast
import re
import subprocess
import sys

import pytest

from tests.support.shell import ROOT

MAY_IMPORT = {
    "journal": set(),
    "sandbox": set(),
    "broker": {"journal", "sandbox"},
    "workers": {"journal", "sandbox", "broker"},
    "stele": {"journal", "sandbox", "broker", "workers"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def importers(module, within=MAY_IMPORT):
    paths = [path for package in within for path in (ROOT / package).rglob("*.py")]
    assert paths
    return {
        str(path.relative_to(ROOT))
        for path in paths
        if any(f"{name}.".startswith(f"{module}.") for name in imports(path))
    }


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_below_it(package):
    for other in MAY_IMPORT.keys() - MAY_IMPORT[package] - {package}:
        assert importers(other, [package]) == set()


def test_only_the_journal_knows_private_keys():
    assert {path.split("/")[0] for path in importers("journal.model.keys")} == {"journal"}


def test_only_the_journal_and_the_client_talk_to_redis():
    assert {p for p in importers("redis") if not p.startswith("journal/")} == {
        "stele/client/channel.py"
    }
    for package in MAY_IMPORT:
        assert importers(package, ["stele_core"]) == set()


def test_wasmtimes_private_api_is_used_only_for_fibers():
    assert importers("wasmtime._bindings") == {
        "sandbox/engine/fiber.py",
        "sandbox/component/fiber.py",
    }


def test_replay_has_no_io_and_no_guest():
    for module in "asyncio", "sandbox", "journal.journal", "journal.shard", "journal.read.queries":
        assert importers(module, ["workers/replay"]) == set()


def test_the_clients_load_nothing_of_the_engine():
    code = "import sys; from stele import Client, AsyncClient; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "stele.client.clients" in loaded
    assert not {"wasmtime", "journal", "sandbox", "broker", "workers"} & set(loaded)


def test_the_pytest_plugin_costs_other_projects_nothing():
    code = "import sys, stele.testing.plugin; from stele.testing import Err; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"redis", "msgspec", *MAY_IMPORT.keys() - {"stele"}} & set(loaded)


def test_nothing_forks_a_process_that_has_compiled():
    """The compiler's thread pool does not survive a fork, so the child would deadlock."""
    assert importers("multiprocessing") == set()
    for path in (path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py")):
        assert not re.search(r"os\.fork|ProcessPoolExecutor|preexec_fn", path.read_text()), path
