"""Headless Chromium, for tests of the inspector against a real server."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.inspector.page import Inspector

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE = 15_000


@pytest.fixture(scope="module")
def browser():
    """Module scope, because Playwright keeps an event loop running, which async tests cannot share."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path, args=FLAGS, ignore_default_args=["--disable-back-forward-cache"]
        )
        yield browser
        browser.close()


@pytest.fixture
def device():
    return {"viewport": {"width": 1400, "height": 900}}


@pytest.fixture
def page(browser, device):
    """Fails the test on a script error or on anything that the content security policy had to block."""
    page = browser.new_page(locale="en-US", **device)
    page.set_default_timeout(PATIENCE)
    expect.set_options(timeout=PATIENCE)
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    yield page
    page.close()
    assert not problems


@pytest.fixture
def ui(page):
    return Inspector(page)
