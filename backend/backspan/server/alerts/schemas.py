"""The requests and replies about destinations. No reply holds any part of an address."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from backspan.remote.fields import Input, Name
from backspan.server.alerts.addresses import Address
from backspan.server.alerts.tables import DeliveryStatus, DestinationKind


def _no_url(text: str) -> str:
    if "://" in text:
        raise ValueError("must not hold a URL, since the name is shown and logged")
    return text


class NewDestination(Input):
    name: Annotated[Name, AfterValidator(_no_url)]
    address: Address


class LastDelivery(BaseModel):
    status: DeliveryStatus = Field(description="`unconfirmed`: it was sent and no answer came, so it is not repeated.")
    title: str
    reason: str | None
    at: datetime


class Destination(BaseModel):
    id: str
    name: str
    kind: DestinationKind
    needs_address: bool = Field(description="It was restored from a backup, which holds no addresses.")
    waiting: int = Field(description="How many messages are queued for it, a test included.")
    is_testing: bool = Field(description="A test is queued or under way.")
    last_delivery: LastDelivery | None


class Destinations(BaseModel):
    items: list[Destination]
    allowed_hosts: list[str] = Field(description="The hosts that the administrator lets a destination name.")
