"""Draws docs/timeline.png: the saga example, undoing an order. Run it with .venv/bin/python."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from scripts.bench_run.harness import FREE_PORTS, STELE, started
from stele import Client

ROOT = Path(__file__).resolve().parent.parent

for variable in "STELE_REDIS_URL", "STELE_API_TOKEN":
    os.environ.pop(variable, None)
with (
    tempfile.TemporaryDirectory() as folder,
    contextlib.chdir(folder),
    started(STELE, "dev", ROOT / "examples/saga", *FREE_PORTS),
):
    with Client() as client:
        client.submit(".../flow.checkout", ["A-17", 3], id="order-17").outcome()
    with sync_playwright() as playwright:
        args = [
            f"--disable-{flag}" for flag in ("background-networking", "component-update", "sync")
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=args)
        page = browser.new_page(viewport={"width": 1140, "height": 600}, device_scale_factor=1.5)
        page.goto(f"{Path('urls').read_text().split()[0]}/execution?id=order-17")
        page.screenshot(path=ROOT / "docs/timeline.png", full_page=True)
