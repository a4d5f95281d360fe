"""`governor demo --console`, in a real browser."""

import re
import signal
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from playwright.sync_api import expect
from support import ROOT
from support.browser import chromium

from llm_governor import Usage, blocking

ODD = "=<img src=x onerror=alert(1)>'\"/?#&%"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    command = [Path(sys.executable).with_name("governor"), "demo", "--console", "--no-browser"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while "token is in" not in said:
                said += (line := process.stdout.readline())
                assert line
            token = Path(re.search(r"token is in (.*)", said)[1])
            (ledger,) = folder.glob("*/*.db")
            with blocking.open_governor({}, database=ledger) as governor:
                yield SimpleNamespace(
                    url=re.search(r"http://\S+", said)[0],
                    sign_in=re.search(r"file://\S+", said)[0],
                    token=token,
                    said=said,
                    governor=governor,
                )
        finally:
            process.send_signal(signal.SIGINT)
    assert not token.exists()


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(served, browser):
    faults = []
    with browser.new_context(locale="en-US") as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "request", lambda r: r.url.startswith(("file:", served.url)) or faults.append(r.url)
        )
        page.goto(served.sign_in)
        expect(page.get_by_text("Healthy")).to_be_visible()
        yield page
    assert faults == []


def go(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)


def test_the_token_is_private_and_needed(served):
    token = served.token.read_text()
    assert (stat.S_IMODE(served.token.stat().st_mode), token in served.said) == (0o600, False)
    right = {"authorization": f"Bearer {token}"}
    for headers, status in (
        ({}, 401),
        ({"authorization": "Bearer é".encode()}, 401),
        (right, 200),
        (right | {"host": "evil.test"}, 403),
    ):
        response = httpx2.post(
            f"{served.url}api/revision", json={}, headers=headers, trust_env=False
        )
        assert response.status_code == status


def test_the_overview_in_both_languages_and_themes(page):
    assert "token" not in page.url
    expect(page.locator("svg rect")).to_have_count(31)
    expect(page.get_by_text("of configured quality")).to_be_visible()
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.locator("body").evaluate(background)
    page.get_by_role("button", name="Theme").click()
    assert page.locator("body").evaluate(background) != light
    page.get_by_role("button", name="中文").click()
    expect(page.get_by_text("自动模式预计节省")).to_be_visible()


def test_no_page_overflows_a_narrow_screen(page):
    page.set_viewport_size({"width": 360, "height": 700})
    for name in ("Models", "Users", "Budgets", "Routing", "Usage", "Overview"):
        go(page, name)
        assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, name


def test_a_preset_by_keyboard_and_a_conflict_that_keeps_what_was_typed(page, served):
    go(page, "Models")
    page.get_by_role("button", name="Edit acme:mini").press("Enter")
    page.get_by_role("button", name="All 85").press("Enter")
    page.get_by_label("Multiplier").fill("0.07")
    served.governor.admin.update_model("acme:mini", context_window=9000)
    page.get_by_label("Multiplier").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Your edits are kept")
    expect(page.get_by_label("Coding")).to_have_value("85")
    page.get_by_role("button", name="Save").press("Enter")
    expect(page.get_by_role("row", name="acme:mini")).to_contain_text("0.07×85")
    assert served.governor.admin.export_policy()["models"]["acme:mini"]["context_window"] == 9000


def test_an_odd_id_stays_text_and_an_emptied_list_widens_nothing(page, served):
    go(page, "Users")
    page.get_by_role("button", name="Add a user").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("User", exact=True).fill(ODD)
    dialog.get_by_label("Listed models").fill("zenith:pro")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name=f"Edit {ODD}").click()
    dialog.get_by_label("Listed models").fill("")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("is empty")
    page.keyboard.press("Escape")

    for attempt in served.governor.session(ODD, user=ODD).request("hello"):
        with attempt:
            attempt.report(Usage(10))
    page.get_by_role("link", name=ODD).click()
    expect(page.locator("[data-page=usage] tbody tr")).to_have_count(1)
    page.locator("tbody a").click()
    expect(page.get_by_role("row", name="zenith:pro")).to_contain_text("Chosen")
    expect(page.get_by_role("row", name="zenith:max")).to_contain_text("Not allowed for this user")


def test_whatif_before_saving(page, served):
    go(page, "Routing")
    revision = served.governor.admin.revision()
    page.get_by_label("Default monthly credits").fill("1")
    page.get_by_role("button", name="What if?").click()
    expect(page.get_by_role("row", name="backend")).to_contain_text("QUOTA_EXCEEDED")
    assert served.governor.admin.revision() == revision
    page.get_by_label("Default monthly credits").fill("777")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text(f"Revision {revision + 1}")).to_be_visible()


def test_usage_pages_filters_and_exports(page):
    go(page, "Usage")
    first = page.locator("tbody a").first.get_attribute("href")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("tbody a").first).not_to_have_attribute("href", first)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    assert '"user-' in Path(download.value.path()).read_text("utf-8-sig")
    page.get_by_label("User", exact=True).fill("nobody")
    page.get_by_role("button", name="Show").first.click()
    expect(page.get_by_text("No usage matches")).to_be_visible()


def test_every_phrase_has_its_chinese():
    folder = ROOT / "governor/web/console"
    source = "".join(file.read_text("utf-8") for file in folder.glob("*.js"))
    phrases = {
        *re.findall(r'\bt\(\s*"([^"]+)"', source),
        *re.findall(r'\[\s*"[\w.]+",\s*"([A-Z][^"]+)"', source),
    }
    words = (folder / "words.js").read_text("utf-8")
    assert [p for p in phrases if f'"{p}":' not in words and f" {p}: [" not in words] == []


def test_a_shared_budget_and_its_top_up(page):
    go(page, "Budgets")
    page.get_by_role("button", name="Add a shared budget").click()
    page.get_by_label("Group").fill("R&D")
    page.get_by_label("Weekly credits").fill("40")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Top up").click()
    page.get_by_role("dialog").get_by_label("Credits").fill("2.5")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("row", name="R&D")).to_contain_text("40 + 2.5")
