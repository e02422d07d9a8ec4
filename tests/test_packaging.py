"""Stele works when installed away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.shell import ROOT, Shell

PACKAGES = "broker", "journal", "sandbox", "stele", "stele_core", "workers"


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_example(tmp_path, source):
    copy, venv = tmp_path / "copy", tmp_path / "venv"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, copy / name)
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, copy)
        [target] = tmp_path.glob("*.whl")
    else:
        git = "git", "-c", "user.name=test", "-c", "user.email=test@example.test"
        for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "copy"]:
            run(*git, *command, cwd=copy)
        target = f"git+{copy.as_uri()}"

    # The dependencies are borrowed from this environment. Its own .pth files are not read.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"
    run(venv / "bin/python", "-m", "pip", "install", *flags, target, cwd=tmp_path)
    shutil.rmtree(copy)

    for name in PACKAGES:
        shipped = {p.relative_to(site) for p in (site / name).rglob("*.*") if p.suffix != ".pyc"}
        written = {p.relative_to(ROOT) for p in (ROOT / name).rglob("*.*") if p.suffix != ".pyc"}
        assert shipped == written
    shell = Shell(shutil.copytree(ROOT / "examples", tmp_path / "examples"), bin=venv / "bin")
    try:
        assert str(site) in shell.run("python", "-c", "import journal; print(journal)").stdout
        shell.worker("--deploy", "saga")
        outcome = shell.json("execution", "submit", "-f", ".../flow.checkout", '["A-17", 2]')
        assert outcome == {"ok": "shipped, boxes: 1"}
    finally:
        shell.close()
