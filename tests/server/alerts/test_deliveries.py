"""Each alert reaches each destination once, whatever fails."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from backspan.server.alerts import deliveries
from backspan.server.alerts.outbox import raise_alert
from backspan.server.alerts.sender import Sender
from backspan.server.storage.database import now
from support.commands import until
from support.inboxes import HttpInbox

pytestmark = pytest.mark.slow


def claim(project):
    """Claim the first message as a process that then vanishes, and let its lease run out."""
    with project.services.database.write() as session:
        (delivery,) = deliveries.due_deliveries(session)
        assert deliveries.claim(session, delivery, 0)
    return delivery.token


def test_an_alert_is_queued_with_its_transaction_and_sent_once_by_competing_senders(project, inbox):
    project.add(inbox)
    with project.services.database.write() as session:
        raise_alert(session, project.id, "stall", "key", "Rolled back", "", "/")
        session.rollback()

    def raise_and_send(_):
        with project.services.database.write(in_turn=False) as session:
            raise_alert(session, project.id, "stall", "key", "Once", "", "/")
        project.send()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(raise_and_send, range(4)))
    project.alert("key")
    assert (inbox.titles, project.queued()) == (["[p] Once"], [])


def test_messages_wait_in_order_until_the_destination_is_back(project):
    with HttpInbox() as gone:
        project.add(gone)
    project.alert("1", "First")
    project.alert("2", "Second")
    (listed,) = project.send()
    assert (listed["waiting"], listed["last_delivery"]["reason"]) == (2, "It refused the connection.")
    assert project.queued()[0].due_at > project.queued()[0].created_at + timedelta(seconds=5)
    with HttpInbox(int(gone.host.partition(":")[2])) as back:
        for back.status in (503, 200, 200):
            project.change_queue(due_at=now())
            (listed,) = project.send()
    assert back.titles == ["[p] First", "[p] First", "[p] Second"]
    assert (listed["waiting"], listed["last_delivery"]["status"]) == (0, "delivered")


def test_a_message_is_given_up_after_a_day(project, inbox):
    inbox.status = 503
    project.add(inbox)
    project.alert()
    project.change_queue(created_at=now() - timedelta(days=2), attempts=150)
    (listed,) = project.send()
    assert (listed["waiting"], listed["last_delivery"]["status"]) == (0, "failed")


def test_a_silent_destination_holds_up_neither_another_nor_the_servers_end(project, inbox):
    with HttpInbox() as silent:
        silent.may_answer.clear()
        project.add(silent, name="silent")
        project.add(inbox)
        project.alert("1", "First")
        project.alert("2", "Second")
        sender = Sender(project.services, timeout_s=600, deadline_s=600)
        until(lambda: sender.start_due() or (silent.requests and not project.listed()[1]["waiting"]), "both messages")
        assert project.listed()[0]["last_delivery"] is None
        sender.close(grace_s=0)
    assert (silent.titles, inbox.titles) == (["[p] First"], ["[p] First", "[p] Second"])
    assert project.listed()[0]["last_delivery"]["status"] == "unconfirmed"


def test_a_lost_attempt_is_taken_over_unless_it_had_begun_to_write(project, inbox):
    project.add(inbox)
    project.alert("1", "Not yet written")
    claim(project)
    project.send()
    project.alert("2", "Written")
    token = claim(project)
    with project.services.database.write() as session:
        assert deliveries.hand_over(session, token, 0)
    (listed,) = project.send()
    assert inbox.titles == ["[p] Not yet written"]
    assert (listed["waiting"], listed["last_delivery"]["status"]) == (0, "unconfirmed")


def test_an_attempt_that_was_taken_over_writes_nothing(project, inbox, monkeypatch):
    project.add(inbox)
    project.alert()
    hand_over = deliveries.hand_over

    def after_another_claim(session, token, lease_s):
        deliveries.claim(session, session.get(type(queued), queued.id), lease_s)
        return hand_over(session, token, lease_s)

    (queued,) = project.queued()
    monkeypatch.setattr(deliveries, "hand_over", after_another_claim)
    (listed,) = project.send()
    assert (inbox.requests, listed["last_delivery"], project.queued()[0].attempts) == ([], None, 2)


def test_a_host_that_is_no_longer_allowed_gets_nothing(project, inbox):
    project.add(inbox)
    project.services.settings.alert_hosts.clear()
    project.alert()
    (listed,) = project.send()
    assert "BACKSPAN_ALERT_HOSTS" in listed["last_delivery"]["reason"]
    assert (inbox.requests, listed["waiting"]) == ([], 0)
