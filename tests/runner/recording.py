"""`gemmwatch run` on a stand-in build of MLX."""

import pytest

import planted
from gemmwatch.journal.storage import Journal
from loopback import Index


def run_planted(gemmwatch, body, *cases):
    """The finished command, and the record of each case, with `body` planted in matmul."""
    gemmwatch.variables["GEMMWATCH_CACHE"] = str(gemmwatch.folder / "cache")
    with Index(gemmwatch.folder / "index") as index:
        index.write_host(gemmwatch)
        index.add_nightly(0, planted.matmul(body))
        finished = gemmwatch("run", "--host", "night", *cases)
    [found] = Journal(gemmwatch.folder / "results", pytest.fail).read().values()
    records = {record.id: record for record in found.records.values()}
    assert records.keys() == {*cases}
    return finished, [records[id] for id in cases]
