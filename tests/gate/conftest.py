import pytest

from support.repositories import Repo


@pytest.fixture
def new_repo(tmp_path):
    return lambda name: Repo(tmp_path.resolve() / name)


@pytest.fixture
def repo(new_repo):
    return new_repo("project")
