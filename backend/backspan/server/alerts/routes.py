"""Routes for a project's destinations."""

from fastapi import Request

from backspan.server.alerts import destinations, schemas
from backspan.server.auth.access import ManagedProject, needs, router_for
from backspan.server.services import Services
from backspan.server.web.dependencies import ServicesDep
from backspan.server.web.fields import Created

router = router_for("alerts")


@router.get("/destinations", openapi_extra=needs("manage"))
def list_destinations(services: ServicesDep, project: ManagedProject) -> schemas.Destinations:
    """Return where the project's alerts go, with the outcome of each destination's last delivery."""
    with services.database.read() as session:
        items = destinations.list_destinations(session, project)
    return schemas.Destinations(items=items, allowed_hosts=services.settings.alert_hosts)


@router.post("/destinations", status_code=201, openapi_extra=needs("manage"))
def add_destination(
    services: ServicesDep, request: Request, project: ManagedProject, new: schemas.NewDestination
) -> Created:
    """Add a destination. Its address can never be read back."""
    destinations.check_host(services.settings, new.address)
    with services.database.write() as session:
        return Created(id=destinations.add(session, project, new, _dashboard_url(services, request)))


@router.put("/destinations/{destination_id}", status_code=204, openapi_extra=needs("manage"))
def replace_destination(
    services: ServicesDep,
    request: Request,
    project: ManagedProject,
    destination_id: str,
    new: schemas.NewDestination,
) -> None:
    """Replace the destination's name and address. The messages that wait for it go to the new address."""
    destinations.check_host(services.settings, new.address)
    with services.database.write() as session:
        destinations.replace(session, project, destination_id, new, _dashboard_url(services, request))


@router.delete("/destinations/{destination_id}", status_code=204, openapi_extra=needs("manage"))
def remove_destination(services: ServicesDep, project: ManagedProject, destination_id: str) -> None:
    with services.database.write() as session:
        destinations.remove(session, project, destination_id)


@router.post("/destinations/{destination_id}/test", status_code=202, openapi_extra=needs("manage"))
def send_test_alert(services: ServicesDep, project: ManagedProject, destination_id: str) -> None:
    """Queue a test message, which is tried once. Its outcome is in `last_delivery` once `is_testing` is false."""
    with services.database.write() as session:
        destinations.queue_test(session, project, destination_id)


def _dashboard_url(services: Services, request: Request) -> str:
    # Behind a proxy that ends TLS, only the browser's Origin has the true scheme. `BrowserGuard` has checked it.
    origin = request.headers.get("origin") or f"{request.url.scheme}://{request.url.netloc}"
    return origin + services.settings.root_path
