"""What the server and the process that sends one message tell each other, a line at a time.

The server writes a `Message`. Just before the process writes that to the destination, it prints `READY` and waits for
`GO`. It ends by printing an `Outcome`.
"""

from pydantic import BaseModel, ConfigDict

from backspan.server.alerts.addresses import Address

READY = b"ready\n"
GO = b"go\n"


class Message(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)

    address: Address
    project: str
    kind: str
    title: str
    text: str
    link: str
    # The longest wait for a connection or an answer, and the longest that the whole attempt may take.
    timeout_s: float
    deadline_s: int


class Outcome(BaseModel):
    # Why it was not delivered, or None if it was. This never quotes the address or the destination's answer.
    reason: str | None = None
    # Another attempt may succeed.
    is_temporary: bool = False
    # The destination gave no answer, so it may have the message if that was written.
    is_unanswered: bool = False
