"""The three pieces of DeepSeek Harness's own web UI, in a real browser."""

import re
import shutil
from contextlib import contextmanager

import httpx2
from playwright.sync_api import expect
from support import ROOT
from support.browser import chromium
from support.dsh_home import A, B, Home

from llm_governor import dsh

REPAIR = ROOT / "docs/examples/dsh_web_repair.mjs"


@contextmanager
def web(home, **sections):
    dsh.install(home.configure(**sections), home.path)
    (home.path / "profiles").mkdir(exist_ok=True)
    repair = {"id": "repair", "name": shutil.copy(REPAIR, home.path / "profiles")}
    patch = home.patch({"id": "workspace-controller", "disabled": True}, {"insert": [repair]})
    with home.start(
        "web", "--no-open", "--host", "127.0.0.1", "--port", "0", patch=patch
    ) as process:
        try:
            yield next(
                found[0] for line in process.stdout if (found := re.search(r"http://127\S+", line))
            )
        finally:
            process.terminate()


def test_the_selector_the_command_the_decisions_tab_and_the_settings_section(world, simulator):
    def say(text):
        page.get_by_role("textbox").last.fill(text)
        page.get_by_role("button", name="Send message").click()

    hints = {"preset_hints": {"standard": "writing"}}
    with chromium() as browser, web(Home(world, simulator), classifier=hints) as url:
        page = browser.new_context(locale="en-US").new_page()
        page.set_default_timeout(20_000)
        page.goto(url)
        for name in ("Continue", "Choose workspace", "Open"):
            page.get_by_role("button", name=name, exact=True).first.click()
        selector = page.get_by_role("combobox", name="Model")
        expect(selector).to_have_value("auto", timeout=20_000)
        with page.expect_response(lambda r: B in (r.request.post_data or "")):
            selector.select_option(B)
        say("hello")
        expect(page.get_by_text("tok tok").first).to_be_visible(timeout=20_000)
        say("/governor auto")
        expect(page.get_by_text("Model: Auto")).to_be_visible(timeout=20_000)
        say("hello again")
        expect(page.get_by_text("tok tok")).to_have_count(2, timeout=20_000)
        assert simulator.models_called == ["b", "a"]
        assert {(d["task_type"], d["classifier_source"]) for d in world.decisions()} == {
            ("writing", "hint")
        }

        page.get_by_role("tab", name="Governor").click()
        rows = page.frame_locator("iframe[title=Decisions]").locator("tbody tr")
        expect(rows).to_contain_text([A, B])
        page.get_by_role("button", name="Account menu").click()
        page.get_by_role("menuitem", name="Settings").click()
        page.get_by_role("button", name="Governor").click()
        expect(
            page.frame_locator("iframe[title=Governor]").get_by_text("Model mix")
        ).to_be_visible()


def test_the_pages_need_dshs_login_and_a_local_identity(world, simulator):
    identity = {"provider": "header", "header_name": "x-user"}
    with (
        web(Home(world, simulator), identity=identity) as url,
        httpx2.Client(trust_env=False) as http,
    ):
        api = httpx2.URL(url).join("/api/governor/api/stats")
        assert http.post(api, json={}).status_code == 401
        http.get(url)
        assert http.post(api, json={}).json()["error"]["code"] == "FORBIDDEN"
