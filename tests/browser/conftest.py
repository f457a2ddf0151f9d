import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from backspan.packaged.folders import bundled
from support.commands import backspan

from .steps import open_link

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def browser():
    """The system's Chromium, or else Playwright's own. With neither the tests fail."""
    installed = map(shutil.which, ("chromium-headless-shell", "chromium", "google-chrome"))
    executable = os.environ.get("CHROMIUM") or next(filter(None, installed), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def expected_statuses():
    """A test adds the statuses of the refusals that it provokes, which Chromium logs as errors."""
    return set()


@pytest.fixture
def page(browser, expected_statuses):
    """A page on which any console error, or any request that leaves this machine, fails the test, in any tab."""
    problems = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.on("console", lambda message: message.type == "error" and problems.append(message.text))
        context.on("weberror", lambda error: problems.append(str(error.error)))
        local = ("http://127.0.0.1:", "blob:", "data:")
        context.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
        yield context.new_page()
    expected = tuple(f"responded with a status of {status} " for status in expected_statuses)
    assert [one for one in problems if not any(text in one for text in expected)] == []


@pytest.fixture
def signed_in(page, service):
    """The owner has opened the link that the shared service printed."""
    open_link(page, service)


@pytest.fixture(scope="package")
def run_url(service, run_file):
    return f"{service.url}/runs/{service.upload(run_file.read_bytes(), project='browser')['id']}"


@pytest.fixture(scope="package")
def sourceless_file(isolated, tmp_path_factory):
    """A real capture with a finding and no source."""
    path = tmp_path_factory.mktemp("sourceless") / "interpolation.backspan"
    done = backspan("run", "--no-source", "--out", path, "interpolation.py", "--side", "12", cwd=bundled("examples"))
    assert done.returncode == 0, done.stderr
    return path
