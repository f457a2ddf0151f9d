"""Every test here runs twice: on SQLite with the local worker, and on PostgreSQL with Celery."""

from functools import partial

import pytest

from support.service import Service
from support.team import Team


@pytest.fixture(scope="module", params=["embedded", pytest.param("team", marks=pytest.mark.services)])
def is_team(request):
    return request.param == "team"


@pytest.fixture(scope="module")
def service(is_team, request):
    return request.getfixturevalue("team" if is_team else "embedded")


@pytest.fixture(scope="module")
def starter(is_team, request):
    """Makes a service of one's own, from a folder, options and settings."""
    if not is_team:
        return Service
    postgres = request.getfixturevalue("postgres")
    return lambda folder, *options, **settings: Team(folder, postgres, *options, **settings)


@pytest.fixture
def new_service(starter, tmp_path):
    return partial(starter, tmp_path)


@pytest.fixture
def database_url(is_team, request):
    return request.getfixturevalue("postgres").new_database() if is_team else None
