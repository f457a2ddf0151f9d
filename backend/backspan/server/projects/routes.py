"""Routes to list, create, rename and delete projects."""

from backspan.server.auth.access import CallerDep, ManagedProject, needs, router_for
from backspan.server.projects import deletion, naming, queries, schemas
from backspan.server.web.dependencies import ServicesDep

router = router_for("projects")


@router.get("/projects", openapi_extra=needs("read"))
def list_projects(services: ServicesDep, caller: CallerDep) -> list[schemas.Project]:
    with services.database.read() as session:
        return queries.list_projects(session, caller)


@router.post("/projects", status_code=204, openapi_extra=needs("administer"))
def add_project(services: ServicesDep, new: schemas.NewProject) -> None:
    with services.database.write() as session:
        naming.add_project(session, new.name)


@router.patch("/projects", status_code=204, openapi_extra=needs("manage"))
def rename_project(services: ServicesDep, caller: CallerDep, project: ManagedProject, new: schemas.NewProject) -> None:
    """Rename a project. Its former name leads to it until another project takes that name."""
    with services.database.write() as session:
        naming.rename_project(session, caller, project, new.name)


@router.delete("/projects", status_code=204, openapi_extra=needs("manage"))
def delete_project(services: ServicesDep, caller: CallerDep, project: str) -> None:
    """Delete a project, named exactly, with its runs, jobs, watched jobs, roles, tokens and alerts.

    The answer is 409 while one of its jobs or watched jobs runs.
    """
    caller.require("manage", project)
    deletion.delete_project(services, project)
