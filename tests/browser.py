"""Real Chromium, kept to loopback."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


def need(found, what):
    """Without it the test is skipped, but never in CI."""
    if not found:
        (pytest.fail if os.environ.get("GOVERNOR_TEST_ALL") else pytest.skip)(f"needs {what}")
    return found


@contextmanager
def chromium():
    path = need(shutil.which("chromium") or shutil.which("google-chrome"), "chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*quiet, offline])
