"""Skip tests that need what this machine lacks, or fail them where ``CCM_STRICT=1``."""

import os
import shutil

import pytest

from ccm_lib.datasets.locations import data_dir

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")


def _skip(reason):
    if os.environ.get("CCM_STRICT") == "1":
        pytest.fail(f"CCM_STRICT=1 allows no skip: {reason}", pytrace=False)
    pytest.skip(reason)


def _chromium():
    named = os.environ.get("CCM_CHROMIUM")
    return next(filter(None, map(shutil.which, [named] if named else BROWSERS)), None)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("data"):
        for name in marker.args:
            if not any((data_dir() / name).glob("*")):
                _skip(f"the data set {name} is not in {data_dir()} (see: ccm fetch {name})")
    if item.get_closest_marker("browser") and not _chromium():
        _skip("Chromium is not on PATH, and CCM_CHROMIUM does not name it")


@pytest.fixture(scope="session")
def skip_unless_strict():
    """For a test that finds out by itself that something is missing."""
    return _skip


@pytest.fixture(scope="module")
def browser():
    """Playwright's handle on the installed Chromium, for tests marked ``browser``."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=_chromium(), args=["--disable-gpu"])
