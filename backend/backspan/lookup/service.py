"""The user's service, and the choice of whom to ask for a stored run."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from backspan.errors import InputError
from backspan.lookup.references import StoredReference
from backspan.remote.hosts import DEFAULT_SERVER

if TYPE_CHECKING:
    from backspan.remote.client import Client


class Service:
    """The service that the user chose, by default in BACKSPAN_SERVER. It is the only one that gets their token."""

    def __init__(self, server: str | None = None, token: str | None = None) -> None:
        self._server = (server or os.environ.get("BACKSPAN_SERVER") or DEFAULT_SERVER).strip()
        self._token = (token or os.environ.get("BACKSPAN_TOKEN", "")).strip() or None

    @cached_property
    def client(self) -> "Client":
        # The import is late so that local files do not pay for it.
        from backspan.remote.client import Client

        return Client(self._server, self._token)

    def find(self, reference: StoredReference) -> tuple["Client", Any]:
        """Return the client that can read the run, and the service's record of it once it has been read.

        A service may have several addresses, so the user's own is asked first whatever a link says. Anyone can write a
        link, so the address in it is asked with no token.
        """
        from backspan.remote.client import Client, ServerError

        try:
            return self.client, self.client.wait_for_run(reference.id)
        except ServerError as error:
            if reference.address is None:
                raise
            linked = Client(reference.address, is_anonymous=True)
            if linked.url.lower() == self.client.url.lower():
                raise
            of_own = error
        try:
            return linked, linked.wait_for_run(reference.id)
        except ServerError as error:
            if error.status != 401:
                raise InputError(f"{linked.url}: {error} Your own service was asked too: {of_own}") from error
            raise InputError(
                f"{linked.url} needs a token, and yours is not sent to an address that only a link names. If you trust "
                f"it, give --server {linked.url} or set BACKSPAN_SERVER. Your own service, {self.client.url}, was "
                f"asked too: {of_own}"
            ) from error
