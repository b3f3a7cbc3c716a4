import os
import signal

import pytest
from hypothesis import settings

from command import Command

# Two test processes share two cores, so no library may spin or fan out; and hundreds of workers
# should not each compile gemmwatch anew.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
# The other test process would mark times at random, and a marked time is in no graph.
os.environ["GEMMWATCH_KEEP_DISTURBED"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell's background job ignores SIGINT, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One cache of environments for all test processes."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"


@pytest.fixture
def gemmwatch(tmp_path, shared_cache):
    """Runs the real command in an empty folder."""
    return Command(tmp_path, shared_cache)
