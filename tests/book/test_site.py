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
    assert tab.search("zzyzx") == tab.search("subplots") == []  # Code is not searched.
    assert not tab.faults


@pytest.mark.parametrize(
    ("words", "page"),
    [
        ("Figure 11", "icu"),
        ("figure 1", "shortcuts"),
        ("Figure 4", "violations"),
        ("Figure 9", "xrays"),
        ("Table 1", "birds"),
    ],
)
def test_search_puts_the_papers_figure_first(site, visit, words, page):
    assert visit(site).search(words)[0] == f"{page}.html"


def test_a_claim_has_one_verdict_in_its_chapter_and_in_the_scorecard(site, visit):
    tab = visit(site)
    words = {"Held": "reproduced", "Held in part": "partly", "Unclear": "inconclusive"}
    words["Did not hold"] = "not reproduced"
    tab.open("scorecard.html")
    rows = [row.split("\t") for row in tab.page.locator(".cell_output tr").all_inner_texts()]
    card = {
        re.sub(r"^.*?\. (.*) \(\w\)$", r"\1", row[0].strip()): row[3].strip().split("\n")[0]
        for row in rows
    }
    shared = []
    for chapter in ("birds", "violations", "sensitivity", "xrays", "icu"):
        tab.open(f"{chapter}.html")
        lines = tab.page.locator(".cell_output li").all_inner_texts()
        found = (re.match(rf"({'|'.join(words)})\. (.*?)\. ", line.strip()) for line in lines)
        # Birds judges some claims again with other heads, and those come second.
        own = {match[2]: words[match[1]] for match in reversed(list(filter(None, found)))}
        assert own and own == {claim: card.get(claim) for claim in own}
        shared += own
    assert len(shared) > 20


def test_citations_link_to_the_bibliography(site):
    for path in site.glob("*.html"):
        article = path.read_text(encoding="utf-8").partition("<article")[2]
        prose = re.sub(r"<(a|pre)\b.*?</\1>", "", article, flags=re.DOTALL)
        if path.stem != "bibliography":
            assert not re.findall(r"\w+ et\sal\.,? \(?\d{4}", prose), path.name
    assert 'href="bibliography.html#koh2020"' in (site / "birds.html").read_text(encoding="utf-8")


def test_the_front_pages_slider_answers_to_the_keyboard(site, visit):
    tab = visit(site)
    tab.open("index.html")
    plot = tab.page.get_by_role("slider")
    before = plot.evaluate("plot => plot.data[0].y[0]")
    for key in ("End", "ArrowLeft"):
        plot.press(key)
    assert plot.get_attribute("aria-valuetext") == "-0.9"
    assert plot.evaluate("plot => plot.data[0].y[0]") > 2 * before
    assert tab.page.url.endswith("index.html") and not tab.faults


def test_on_a_phone_panels_stack_figures_enlarge_and_the_contents_close(site, visit):
    tab = visit(site)
    tab.page.set_viewport_size({"width": 390, "height": 800})
    tab.open("sensitivity.html")
    image = tab.page.locator("figure.ccm-figure img").first
    assert image.bounding_box()["height"] > image.bounding_box()["width"]
    image.click()
    assert tab.page.locator(".ccm-zoom img").bounding_box()["width"] > 500
    tab.page.get_by_role("button", name="Close").click()
    tab.page.locator("button.secondary-toggle:visible").first.click()
    tab.page.locator("dialog[open] a[href='#recap']").click()
    tab.page.wait_for_url("**#recap")
    assert tab.page.locator("dialog[open]").count() == 0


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
