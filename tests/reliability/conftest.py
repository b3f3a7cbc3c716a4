import pytest

from builds.conftest import catalogue, gemmwatch, index, refused  # noqa: F401
from gemmwatch.journal.storage import Journal


@pytest.fixture
def stored(tmp_path):
    """Gives every record in a journal, with its build. No line may be damaged."""

    def records(folder=tmp_path / "results"):
        entries = Journal(folder, pytest.fail).entries()
        return [(entry.run.build, record) for entry in entries for record in entry.records]

    return records
