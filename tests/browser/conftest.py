import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def browser():
    """The system's Chromium, or else Playwright's own. With neither the tests fail."""
    executable = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A page on which any console error, or any request that leaves this machine, fails the test."""
    problems = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        local = ("http://127.0.0.1:", "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
        yield page
    assert problems == []


@pytest.fixture(scope="package")
def run_url(service, run_file):
    return f"{service.url}/runs/{service.upload(run_file.read_bytes(), project='browser')['id']}"
