import pytest
from study.support import SHORT, create, write_pictures


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Ready-made pictures, which no test may change."""
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture
def short_study(source, tmp_path):
    return lambda **options: create(source, tmp_path / "study", **SHORT | options)
