"""Real Chromium, kept to loopback."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support import need


@contextmanager
def chromium():
    path = need(shutil.which("chromium") or shutil.which("google-chrome"), "chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*quiet, offline])
