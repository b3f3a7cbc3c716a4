import pytest

from gemmwatch.journal.storage import Journal


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "results", pytest.fail)
