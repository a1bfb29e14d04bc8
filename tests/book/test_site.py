"""The built site, in Chromium and without a network."""

import os
import re
from pathlib import Path

import pytest

from ccm_lib.datasets.locations import project_dir
from ccm_lib.publish.project import Project

pytestmark = pytest.mark.browser


@pytest.fixture
def site(skip_unless_strict):
    folder = Path(os.environ.get("CCM_SITE") or project_dir() / "_build" / "html").resolve()
    if not (folder / "index.html").is_file():
        skip_unless_strict(f"there is no built site in {folder} (run: make book)")
    return folder


def test_every_page_loads_without_a_fault(site, visit):
    listed = {f"{Path(page).name}.html" for page in Project(project_dir()).pages}
    assert listed <= {path.name for path in site.glob("*.html")}
    faults = visit(site).check_pages()
    assert not faults, "\n".join(faults)


def test_search_finds_a_chapter(site, visit):
    tab = visit(site)
    assert "shortcuts.html" in tab.search("counterfactual")
    assert tab.search("zzyzx") == set()
    assert not tab.faults


def test_the_slider_and_maths_work_without_a_server(site, browser):
    with browser.new_page(offline=True) as page:
        page.goto((site / "linear.html").as_uri())
        page.locator(".ccm-interactive .slider-rail-touch-rect").first.wait_for()
        page.locator(".math mjx-container").first.wait_for()
        assert page.locator(".math:not(:has(mjx-container))").count() == 0


def test_the_sidebar_opens_on_a_phone(site, visit):
    tab = visit(site)
    tab.page.set_viewport_size({"width": 390, "height": 800})
    tab.open("index.html")
    tab.page.locator("button.primary-toggle:visible").first.click()
    tab.page.locator(".bd-sidenav a[href='shortcuts.html']").click()
    tab.page.wait_for_url("**/shortcuts.html")
    assert tab.page.locator("article h1").is_visible()


def test_pages_show_no_warning_progress_bar_or_local_path(site):
    noise = re.compile(
        r"output stderr|\wWarning: |it/s\]|/site-packages/|[\s'\">]/(?:home|root|tmp|Users)/"
    )
    pages = {path.name: path.read_text(encoding="utf-8") for path in site.glob("*.html")}
    assert {name: found for name, text in pages.items() if (found := noise.findall(text))} == {}
