"""What users do in many tests."""

from playwright.sync_api import expect

from support.commands import until
from support.service import PASSWORD


def open_link(page, service, path="/"):
    """Open the link that `backspan serve` printed, with another path if one is given."""
    page.goto(f"{service.url}{path}#token={service.token}")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def give_password(page, name):
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def sign_in(page, url, name):
    page.goto(url)
    give_password(page, name)


def drop(page, name, text):
    expect(page.get_by_role("button", name="Upload")).to_be_visible()
    make = "([name, text]) => { const it = new DataTransfer(); it.items.add(new File([text], name)); return it }"
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(make, [name, text])})


def upload_to(page, project):
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Project").select_option(project)
    dialog.get_by_role("button", name="Upload").click()


def stored_text(page):
    """All that the page has written to the browser's storage."""
    return page.evaluate("JSON.stringify([{ ...sessionStorage }, { ...localStorage }])")


def open_view(page, *titles):
    """Click a run's place, and then the views and groupings inside it."""
    for title in titles:
        link = page.get_by_role("main").get_by_role("navigation").get_by_role("link", name=title, exact=True)
        link.click()
        expect(link).to_have_attribute("aria-current", "page")


def held_request(page, pattern, send):
    """Call `send`, and return the route of the first matching request, which waits until the test answers it."""
    held = []
    page.route(pattern, lambda route: route.fallback() if held else held.append(route))
    send()
    until(lambda: page.evaluate("true") and held, f"a request to {pattern}")
    return held[0]
