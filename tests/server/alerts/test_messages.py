"""What each kind of destination receives, and what is said when it does not."""

import base64

import pytest

from backspan.masking import MASK
from support.inboxes import SECRET, HttpInbox, MailInbox, loopback_certificate

pytestmark = pytest.mark.slow
NAME = "<!channel> @here <https://a.test|x> =?utf-8?q?x?= é\r\nBcc: c@example.test"


@pytest.fixture
def is_team():
    """No database changes a message."""
    return False


def outcomes(listed):
    assert SECRET not in str(listed)
    return [(one["last_delivery"]["status"], one["last_delivery"]["reason"]) for one in listed]


def test_users_text_stays_text_and_secrets_are_masked_in_every_kind(project, inbox):
    with HttpInbox() as slack, MailInbox() as mail:
        project.add(
            inbox, {"kind": "webhook", "url": f"http://ada:p%40ss@{inbox.host}/a%2Fb?key=1&:title=&redirect=yes"}
        )
        project.add(slack, slack.slack, "slack")
        project.add(mail, mail.address, "mail")
        project.alert(title=NAME, text=f"{NAME}\n.\ny = x @ w\n\x1b[31mpassword=hunter2hunter2\x1b[0m")
        assert outcomes(project.send()) == [("delivered", None)] * 3
    link, title = "http://localhost/jobs/1", "[p] " + " ".join(NAME.split())
    body = NAME.replace("\r", " ") + f"\n.\ny = x @ w\npassword={MASK}\n{link}"

    (request,) = inbox.requests
    assert request.path == "/a%2Fb?key=1&:title=&redirect=yes"
    assert request.headers["Authorization"] == f"Basic {base64.b64encode(b'ada:p@ss').decode()}"
    expected = {"title": title, "message": body, "link": link, "kind": "stall", "project": "p", "type": "warning"}
    assert expected.items() <= request.json.items()

    (request,) = slack.requests
    assert (request.path, request.json["mrkdwn"]) == (f"/services/T1/B2/{SECRET}", False)
    (attachment,) = request.json["attachments"]
    for part in (attachment["title"], attachment["text"]):
        assert "&lt;!channel&gt; @\u200bhere &lt;https://a.test|x&gt;" in part
    assert attachment["text"].endswith(f"y = x @ w\npassword={MASK}\n{link}")

    (received,) = mail.mails
    assert (received.to, received.message["Bcc"]) == ([mail.address["recipient"]], None)
    assert received.message["Subject"] == title.replace("=?", "= ?")
    assert received.message.get_content_type() == "text/plain"
    assert received.message.get_content().splitlines() == body.splitlines()


def test_mail_signs_in_over_tls_and_only_to_a_trusted_server(project, tmp_path, monkeypatch):
    certificate = loopback_certificate(tmp_path)
    with MailInbox(certificate, "starttls") as upgraded, MailInbox(certificate, "tls") as direct:
        project.add(upgraded, upgraded.address, "starttls")
        project.alert("untrusted")
        assert outcomes(project.send()) == [("retrying", "Its TLS certificate is not trusted.")]
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        project.add(direct, direct.address, "tls")
        project.add(direct, direct.address | {"password": f"wrong {SECRET}"}, "wrong")
        for one in project.listed():
            project.owner.post(f"/destinations/{one['id']}/test?project=p")
        project.change_queue(due_at=project.queued()[0].created_at)
        refused = ("failed", "The mail server refused the user or the password, with code 535.")
        assert outcomes(project.send()) == [("delivered", None), ("delivered", None), refused]
    assert [one.is_signed_in for one in (*upgraded.mails, *direct.mails)] == [True] * 3


def test_https_needs_a_trusted_certificate(project, tmp_path, monkeypatch):
    certificate = loopback_certificate(tmp_path)
    with HttpInbox(certificate=certificate) as secure:
        project.add(secure)
        project.add(secure, secure.slack, "slack")
        project.alert()
        assert outcomes(project.send()) == [("retrying", "Its TLS certificate is not trusted.")] * 2
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        project.change_queue(due_at=project.queued()[0].created_at)
        assert outcomes(project.send()) == [("delivered", None)] * 2
    assert len(secure.requests) == 2


def test_no_redirect_is_followed_even_to_an_allowed_host(project, inbox):
    with HttpInbox() as target:
        project.services.settings.alert_hosts.append(target.host)
        inbox.status, inbox.headers = 307, {"Location": target.webhook["url"]}
        project.add(inbox)
        project.add(inbox, inbox.slack, "slack")
        project.alert()
        reason = "It answered with a redirect (HTTP status 307), which is never followed."
        assert outcomes(project.send()) == [("failed", reason)] * 2
    assert target.requests == []


def test_a_refusal_is_retried_only_if_it_may_pass_and_never_quoted(project, inbox, caplog):
    with MailInbox() as busy, MailInbox() as strict:
        inbox.status, busy.answer, strict.answer = 404, f"451 {SECRET}", f"554 {SECRET}"
        project.add(inbox)
        project.add(busy, busy.address, "busy")
        project.add(strict, strict.address, "strict")
        project.alert()
        caplog.set_level("DEBUG")
        assert outcomes(project.send()) == [
            ("failed", "It answered with HTTP status 404."),
            ("retrying", "The mail server refused the message, with code 451."),
            ("failed", "The mail server refused the message, with code 554."),
        ]
    logged = [
        record.getMessage() for record in caplog.records if record.name.startswith(("backspan.server", "apprise"))
    ]
    assert (len(logged), SECRET in str(logged)) == (3, False)


def test_a_message_with_no_answer_is_not_sent_again(project, inbox):
    with MailInbox() as mail:
        inbox.may_answer.clear()
        mail.is_silent = True
        project.add(inbox)
        project.add(mail, mail.address, "mail")
        project.alert()
        assert outcomes(project.send(timeout_s=5)) == [("unconfirmed", "It did not answer in time.")] * 2
    assert (len(inbox.requests), len(mail.mails), project.queued()) == (1, 1, [])


def test_an_attempt_has_a_deadline_and_one_that_wrote_nothing_is_retried(project, inbox):
    # A mail client waits for a greeting, which an HTTP server never gives.
    port = int(inbox.host.partition(":")[2])
    project.add(inbox, MailInbox().address | {"port": port})
    project.alert()
    assert outcomes(project.send(timeout_s=600, deadline_s=1)) == [("retrying", "It did not answer in time.")]


def test_the_public_url_starts_each_link(project, inbox):
    project.add(inbox)
    project.services.settings.public_url = "https://example.test/backspan"
    project.alert()
    project.send()
    assert inbox.requests[0].json["link"] == "https://example.test/backspan/jobs/1"
