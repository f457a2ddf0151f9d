"""Routes to register and list workers."""

from typing import Annotated

from fastapi import Path

from backspan.remote.worker_protocol import Registration, WorkerFacts
from backspan.server.auth.access import CallerDep, needs, router_for
from backspan.server.ingest import registry as ingest_registry
from backspan.server.web.dependencies import ServicesDep
from backspan.server.workers import registry, schemas

router = router_for("workers")
WorkerId = Annotated[str, Path(pattern="^[0-9a-f]{12,32}$")]


@router.get("/workers", openapi_extra=needs("read", "submit", "account"))
def list_workers(services: ServicesDep, caller: CallerDep) -> list[schemas.Worker]:
    return registry.list_workers(services, caller)


@router.get("/ingest-services", openapi_extra=needs("read", "submit", "account"))
def list_ingest_services(services: ServicesDep, caller: CallerDep) -> list[ingest_registry.IngestService]:
    """List what reads the uploads: the ingest services, or else the server itself."""
    return ingest_registry.list_services(services, caller)


@router.put("/workers/{worker_id}", openapi_extra=needs("work"))
def put_worker(services: ServicesDep, caller: CallerDep, worker_id: WorkerId, facts: WorkerFacts) -> Registration:
    """Register a worker, which repeats this for as long as it runs. A worker of another version gets 409."""
    return registry.register(services, worker_id, facts, caller.token_id)


@router.delete("/workers/{worker_id}", status_code=204, openapi_extra=needs("work"))
def sign_off_worker(services: ServicesDep, worker_id: WorkerId) -> None:
    registry.sign_off(services, worker_id)
