import pytest

from tests.support.town import Town


@pytest.fixture
def town(tmp_path):
    return Town.create(tmp_path / "db")
