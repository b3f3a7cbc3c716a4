import os

import pytest

from command import Command
from gemmwatch.builds.choosing import Catalogue
from gemmwatch.builds.hosts import load_host
from gemmwatch.builds.sources import user_sources
from gemmwatch.journal.storage import Journal
from loopback import Index


@pytest.fixture
def gemmwatch(tmp_path):
    """The real command, with a cache of its own: these tests look inside it."""
    command = Command(tmp_path, tmp_path / "cache")
    command.variables.pop("PYTHONDONTWRITEBYTECODE", None)  # it would slow every start
    return command


@pytest.fixture
def index(tmp_path, gemmwatch):
    """A loopback index with no builds yet, and the host `night` that tracks it."""
    with Index(tmp_path / "index") as index:
        index.write_host(gemmwatch)
        yield index


@pytest.fixture
def catalogue(gemmwatch, monkeypatch):
    """Makes a host's catalogue in this process, as a new command would find it."""

    def fresh(name="night"):
        settings = ("PIP_", "UV_", "GEMMWATCH_")
        for variable in [name for name in os.environ if name.startswith(settings)]:
            monkeypatch.delenv(variable)
        for variable, value in gemmwatch.variables.items():
            if variable.startswith(settings):
                monkeypatch.setenv(variable, value)
        return Catalogue(load_host(gemmwatch.folder, name))

    user_sources.cache_clear()
    yield fresh
    user_sources.cache_clear()


@pytest.fixture
def refused():
    """Checks that a command ended with exit 2 and one line, and returns that line."""

    def line(finished):
        errors = [text for text in finished.err.splitlines() if text.startswith("gemmwatch: ")]
        assert (finished.code, len(errors)) == (2, 1), finished
        assert finished.err.endswith(f"{errors[0]}\n"), finished
        return errors[0]

    return line


@pytest.fixture
def recorded(gemmwatch):
    """Gives the runs in the command's journal, by build."""

    def runs():
        journal = Journal(gemmwatch.folder / "results", pytest.fail)
        return {point.build: measured.run for point, measured in journal.read().items()}

    return runs
