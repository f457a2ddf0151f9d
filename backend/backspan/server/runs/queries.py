"""Lists runs, and the values that they can be filtered by."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from backspan.server.auth.rights import Caller
from backspan.server.ingest.waiting import explain
from backspan.server.projects.lookup import is_in_project
from backspan.server.projects.tables import ProjectRecord
from backspan.server.runs import schemas
from backspan.server.runs.tables import RunRecord, TagRecord
from backspan.server.services import Services
from backspan.server.web.fields import Page
from backspan.server.web.listing import has_words, page_of


def list_runs(services: Services, session: Session, caller: Caller, wanted: schemas.RunFilter) -> Page[schemas.Run]:
    run, tag = RunRecord, TagRecord
    tags = select(func.aggregate_strings(tag.name, " ")).where(tag.run_id == run.id).scalar_subquery()
    query = select(run).where(
        has_words(wanted.q, run.name, run.filename, run.notes, run.git_commit, run.git_branch, run.hardware, tags),
        caller.reads(run.project_id),
    )
    if wanted.project:
        query = query.where(is_in_project(session, run.project_id, wanted.project))
    for value, condition in (
        (wanted.name, run.name == wanted.name),
        (wanted.tag, run.id.in_(select(tag.run_id).where(tag.name == wanted.tag))),
        (wanted.status, run.status == wanted.status),
        (wanted.hardware, run.hardware == wanted.hardware),
        (wanted.branch, run.git_branch == wanted.branch),
        (wanted.baseline, run.is_baseline == wanted.baseline),
    ):
        query = query.where(condition) if value else query
    found, total = page_of(session, query.order_by(run.created_at.desc(), run.id), wanted.limit, wanted.offset)
    items = [schemas.Run.of(one, explain(services, session, one)) for one in found]
    return Page(items=items, total=total, limit=wanted.limit, offset=wanted.offset)


def list_facets(session: Session, caller: Caller) -> schemas.Facets:
    queries = (
        select(ProjectRecord.name).where(caller.reads(ProjectRecord.id)),
        select(TagRecord.name).join(RunRecord).where(caller.reads(RunRecord.project_id)),
        select(RunRecord.hardware).where(caller.reads(RunRecord.project_id)),
    )
    projects, tags, hardware = (sorted(filter(None, session.scalars(query.distinct()))) for query in queries)
    return schemas.Facets(projects=projects, tags=tags, hardware=hardware)
