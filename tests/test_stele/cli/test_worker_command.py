"""`stele worker`, which is `python -m workers` by another name."""

import shutil

import pytest

from tests.support.shell import ROOT, Shell


@pytest.fixture
def project(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()


def test_it_runs_in_a_project_that_has_its_own_workers_module(project):
    (project.folder / "workers.py").write_text("print('mine')")
    shutil.copytree(ROOT / "examples/saga", project.folder / "saga")
    assert project.run("python", "-m", "workers").stdout == "mine\n"

    worker = project.ready(project.spawn("stele", "worker", "--deploy", "saga"))
    outcome = project.json("execution", "submit", "-f", ".../flow.checkout", '["A-17", 2]')
    assert outcome == {"ok": "shipped, boxes: 1"}

    worker.terminate()
    assert worker.communicate()[0] == ""
    assert worker.returncode == 0


@pytest.mark.parametrize("command", ["stele worker", "python -m workers"])
def test_a_repeated_or_empty_option_is_refused(project, command):
    repeated = project.run(*command.split(), "--concurrency", "1", "--concurrency", "2", status=2)
    assert "--concurrency takes one value, but is repeated." in repeated.stderr
    assert "--only is empty." in project.run(*command.split(), "--only", "", status=2).stderr
