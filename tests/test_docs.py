"""Runs the examples of each page, in order, in a folder of their own.

A python block is run. One in js, ts, py, toml or wit is a file, named by its first line's comment.
In a console block each `$` line is run, and must print the lines under it; `…` matches anything.
"""

import re
import shutil
import subprocess

import pytest

from tests.support.shell import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
NOT_RUN = "text", "sh"  # diagrams and synopses; and the scripts that set up and run these tests


def run_console(shell, block):
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
        if command.endswith(" &"):
            shell.ready(shell.spawn("sh", "-c", f"exec env {command[:-2]}"))
            continue
        done = subprocess.run(
            command, shell=True, cwd=shell.folder, env=shell.env, capture_output=True, text=True
        )
        printed = done.stderr + done.stdout
        assert expected or done.returncode == 0, f"{command}\n{printed}"
        pattern = ".*".join(map(re.escape, expected.strip().split("…")))
        assert re.search(pattern, printed, re.S), f"{command}\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_and_links_of_a_page_work(bare_shell, page):
    shell, text = bare_shell, page.read_text()
    assert text.startswith("# ")
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    shutil.copytree(ROOT / "examples", shell.folder / "examples")
    for language, block in BLOCK.findall(text):
        if language == "console":
            run_console(shell, block)
        elif language == "python":
            shell.run("python", "-c", block)
        elif language not in NOT_RUN:
            path = shell.folder / re.match(r"(?://|#) (\S+)\n", block)[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block)
