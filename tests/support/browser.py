"""A headless Chromium, and a shell for the server that a module's tests open in it."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.shell import Shell

FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Run scripts/setup --tests to install Chromium."
    with sync_playwright() as playwright:
        args = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS)]
        yield playwright.chromium.launch(executable_path=chromium, args=args)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("dev"))
    yield shell
    shell.close()


@contextlib.contextmanager
def checked_page(browser, address, **options):
    """A page on which no script may raise, or break the content security policy."""
    faults = []
    with browser.new_context(base_url=address, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
        assert faults == []
