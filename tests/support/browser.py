"""A headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Run scripts/setup --tests to install Chromium."
    with sync_playwright() as playwright:
        args = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS)]
        yield playwright.chromium.launch(executable_path=chromium, args=args)
