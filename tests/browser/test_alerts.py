"""A manager sets up a project's alerts."""

import json

import pytest
from playwright.sync_api import expect

from support.inboxes import SECRET, HttpInbox, MailInbox
from support.service import Service

from .steps import sign_in

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_a_manager_adds_tests_changes_and_removes_destinations(page, tmp_path, expected_statuses, monkeypatch):
    expected_statuses.add(422)
    monkeypatch.setenv("no_proxy", "*")
    dialog = page.get_by_role("dialog")
    with (
        HttpInbox() as http,
        MailInbox() as mail,
        Service(
            tmp_path, "--no-worker", "--root-path", "/ml", alert_hosts=json.dumps([http.host, mail.host])
        ) as service,
    ):
        service.new_user("ada", vision="manager")
        sign_in(page, f"{service.url}/settings?view=alerts", "ada")
        page.get_by_role("button", name="Add destination").click()
        dialog.get_by_label("Name").fill("<b>channel</b>")
        dialog.get_by_label("Incoming webhook URL").fill(http.webhook["url"])
        dialog.get_by_role("button", name="Add").click()
        expect(dialog.get_by_role("alert")).to_contain_text("URL: must be the URL of an incoming webhook")
        dialog.get_by_label("Incoming webhook URL").fill(http.slack["url"])
        dialog.get_by_role("button", name="Add").click()
        row = page.get_by_role("row").filter(has_text="<b>channel</b>")
        http.status = 404
        row.get_by_role("button", name="Send a test").click()
        expect(row).to_contain_text("It answered with HTTP status 404.")

        row.get_by_role("button", name="Change").click()
        expect(dialog.get_by_label("Incoming webhook URL")).to_have_value("")
        dialog.get_by_label("Kind").select_option("Mail")
        dialog.get_by_label("Security").select_option("None")
        for label, key in {"Recipient": "recipient", "Sender": "sender", "SMTP host": "host", "Port": "port"}.items():
            dialog.get_by_label(label).fill(str(mail.address[key]))
        dialog.get_by_role("button", name="Save").click()
        row.get_by_role("button", name="Send a test").click()
        expect(row).to_contain_text("delivered")
        assert SECRET not in page.content()

        row.get_by_role("button", name="Remove").click()
        dialog.get_by_role("button", name="Remove destination").click()
        expect(page.get_by_text("No destinations yet")).to_be_visible()
        (received,) = mail.mails
        page.goto(received.message.get_content().split()[-1])
        expect(page.get_by_role("heading", level=1)).to_contain_text("vision")
        page.goto("about:blank")
