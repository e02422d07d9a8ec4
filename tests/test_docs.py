"""Runs the examples of each page, in order, in a folder of their own.

A python block is run. One in js, ts, py, toml or wit is a file, named by its first line's comment.
In a console block each `$` line is run, and must print the lines under it; `…` matches anything.
Also checks links, and that the reference is complete.
"""

import re
import shutil
import subprocess

import click
import pytest

from broker.catalog.settings import Settings
from journal.model.keys import Keys
from stele.cli.main import main as stele
from tests.support import npm
from tests.support.shell import ROOT
from workers.command import worker as workers

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = ROOT / "docs/reference/commands.md"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
NOT_RUN = "text", "sh"  # diagrams and synopses; and the scripts that set up and run these tests


def page_name(page):
    return str(page.relative_to(ROOT))


def run_console(shell, block, background):
    """Run a block's commands, and add those that end in `&` to `background`."""
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
        if command.endswith(" &"):
            background.append(shell.ready(shell.spawn("sh", "-c", f"exec env {command[:-2]}")))
            continue
        if "$!" in command:
            command = command.replace("$!", str(background[-1].pid))
        done = subprocess.run(
            command, shell=True, cwd=shell.folder, env=shell.env, capture_output=True, text=True
        )
        printed = done.stderr + done.stdout
        assert expected or done.returncode == 0, f"{command}\n{printed}"
        pattern = ".*".join(map(re.escape, expected.strip().split("…")))
        assert re.search(pattern, printed, re.S), f"{command}\n{printed}"


def sections(page):
    """The text under each heading, by the anchor that GitHub gives it."""
    _, *parts = re.split(r"^#+ (.*)\n", BLOCK.sub("", page.read_text()), flags=re.M)
    anchors = (re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in parts[::2])
    return dict(zip(anchors, parts[1::2], strict=True))


def commands(name, command):
    if not isinstance(command, click.Group) or command.invoke_without_command:
        yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from commands(f"{name} {word}", command.get_command(context, word))


def documented_options():
    """By command. In a synopsis, `a\\|b` is two commands and FILTERS is that section's options."""
    parts, options = sections(REFERENCE), {}
    cells = " ".join(re.findall(r"^\| (`.*?`) \|", REFERENCE.read_text(), re.M))
    for name, rest in re.findall(r"`((?:stele|python -m)(?: [a-z][a-z\\|-]*)+)(.*?)`", cells):
        for word in re.findall(r"[A-Z]+", rest):
            rest += " ".join(re.findall(r"^\| (`--.*?) \|", parts.get(word.lower(), ""), re.M))
        group, _, words = name.rpartition(" ")
        for word in words.split("\\|"):
            options[f"{group} {word}"] = set(re.findall(r"--[a-z-]+", rest))
    return options


def test_the_reference_has_just_the_commands_and_options_that_there_are():
    options = {
        name: {max(param.opts, key=len) for param in command.params if is_shown(param)}
        - {"--redis"}
        for name, command in [*commands("stele", stele), ("python -m workers", workers)]
    }
    assert documented_options() == options


def is_shown(parameter):
    return isinstance(parameter, click.Option) and not parameter.hidden


def test_the_reference_has_every_setting_and_variable():
    parts = sections(REFERENCE)
    for name, default in Settings().show().items():
        assert re.search(f"`{name}`.*{default.removesuffix(' events')}", parts["settings"]), name
    packages = "broker", "journal", "sandbox", "stele", "stele_core", "workers"
    sources = [
        ROOT / "compose.yaml",
        *(each for at in packages for each in (ROOT / at).rglob("*.py")),
    ]
    for source in sources:
        for name in re.findall(r"\bSTELE_[A-Z_]+", source.read_text()):
            assert f"`{name}`" in parts["environment-variables"], source


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / path for path in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert set(index.parent.rglob("*.md")) - linked == {index}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=page_name)
def test_the_links_of_a_page_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in sections(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_examples_of_a_page_work(bare_shell, page):
    shell, text = bare_shell, page.read_text()
    assert text.startswith("# ")
    if any("examples/" in block for _, block in BLOCK.findall(text)):
        shutil.copytree(ROOT / "examples", shell.folder / "examples")
    background = []
    for language, block in BLOCK.findall(text):
        if language == "console":
            run_console(shell, block, background)
        elif language == "python":
            shell.run("python", "-c", block)
        elif language == "sh" and block.startswith("npm install"):
            npm.add_packages(shell.folder)
        elif language not in NOT_RUN:
            path = shell.folder / re.match(r"(?://|#) (\S+)\n", block)[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block)


def test_the_pages_that_the_source_names_exist():
    folders = (
        "broker",
        "examples",
        "journal",
        "sandbox",
        "scripts",
        "stele",
        "stele_core",
        "workers",
    )
    sources = [source for folder in folders for source in (ROOT / folder).rglob("*.py")]
    for source in [*sources, *ROOT.glob("*.yaml")]:
        for path in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text()):
            assert (ROOT / path).exists(), source


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_the_source_files_that_a_page_names_exist(page):
    text = (ROOT / "docs" / page).read_text()
    paths = re.findall(r"`((?:broker|journal|sandbox|stele|stele_core|workers)/[\w/.-]*)`", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_architecture_describes_every_key():
    page = (ROOT / "docs/architecture.md").read_text()
    names = [key.removeprefix(":") for key in vars(Keys("")).values() if key]
    # A name that ends in a colon is a prefix, which the page follows with what varies.
    quoted = [f"`{name}" if name.endswith(":") else f"`{name}`" for name in names]
    assert [name for name in quoted if name not in page] == []
