import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select, update

from backspan.server.alerts.outbox import raise_alert
from backspan.server.alerts.sender import Sender
from backspan.server.alerts.tables import DeliveryRecord
from backspan.server.app import create_app
from backspan.server.projects.lookup import ensure_project
from support.inboxes import HttpInbox


class Project:
    """The project `p` of a service in this process, whose background tasks the test runs itself."""

    def __init__(self, services):
        self.services = services
        services.settings.alert_hosts = []
        with services.database.write() as session:
            record = ensure_project(session, "p")
        self.id = record.id
        self.owner = TestClient(
            create_app(services), "http://localhost/api/v1", headers={"Authorization": "Bearer owner"}
        )

    def add(self, inbox, address=None, name="hook"):
        self.services.settings.alert_hosts.append(inbox.host)
        reply = self.owner.post("/destinations?project=p", json={"name": name, "address": address or inbox.webhook})
        assert reply.status_code == 201, reply.text
        return reply.json()["id"]

    def alert(self, key="key", title="Title", text="Text"):
        with self.services.database.write() as session:
            raise_alert(session, self.id, "stall", key, title, text, "/jobs/1")

    def send(self, **limits):
        """Make one attempt at each message that is due, and return the destinations as they are listed then."""
        sender = Sender(self.services, **limits)
        sender.start_due()
        sender.close(grace_s=90)
        return self.listed()

    def listed(self):
        return self.owner.get("/destinations?project=p").json()["items"]

    def change_queue(self, **values):
        with self.services.database.write() as session:
            session.execute(update(DeliveryRecord).values(**values))

    def queued(self):
        with self.services.database.read() as session:
            return session.scalars(select(DeliveryRecord).order_by(DeliveryRecord.id)).all()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def project(services):
    return Project(services)


@pytest.fixture
def inbox():
    with HttpInbox() as running:
        yield running
