"""The server's beacon in Redis. A worker or an ingest service that does not find it is on another Redis database."""

from typing import TYPE_CHECKING

from sqlalchemy import select

from backspan.server.services import Services
from backspan.server.storage.orphans import IdentityRecord

if TYPE_CHECKING:
    from backspan.remote.broker import Broker


def beacon_name(services: Services) -> str:
    """It is named like a worker's queue, which is all that a worker's Redis user may look at."""
    with services.database.read() as session:
        return f"backspan.worker.beacon.{session.scalar(select(IdentityRecord.id))}"


def show_beacon(services: Services, broker: "Broker") -> None:
    """Renew the beacon, and note whether the server itself can use Redis."""
    services.broker_state.problem = broker.show_beacon(beacon_name(services))
