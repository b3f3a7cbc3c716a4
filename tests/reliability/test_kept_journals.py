"""Journals that `gemmwatch run` wrote on real MLX releases. Every later version must read them."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from asv_site import Site
from gemmwatch.journal.storage import Journal

KEPT = Path(__file__).parent / "journals"
FIRST = KEPT / "format1"


def holds(read, written):
    """A later version may add fields, but each that was written must keep its value."""
    if isinstance(written, dict):
        return all(name in read and holds(read[name], each) for name, each in written.items())
    if isinstance(written, list):
        return len(read) == len(written) and all(map(holds, read, written))
    return read == written


@pytest.mark.parametrize("folder", sorted(KEPT.iterdir()), ids=lambda folder: folder.name)
def test_every_field_of_every_line_is_read(folder):
    journal = Journal(folder, pytest.fail)
    assert journal.files()
    for path, entry in zip(journal.files(), journal.entries(), strict=True):
        head, *lines = map(json.loads, path.read_text().splitlines())
        assert holds(asdict(entry.run), head["run"])
        assert holds([asdict(record) for record in entry.records], lines)


def test_status_tells_what_the_second_build_fixed(gemmwatch):
    finished = gemmwatch("status", "--results", FIRST)
    assert (finished.code, finished.err) == (0, "")
    for part in ("amd-epyc", "0.32.5", "mlx-nvfp4-sums-in-half", "mlx-nvfp4-empty-sigfpe"):
        assert part in finished.out


def test_asv_publishes_its_verdicts_and_times(gemmwatch):
    site = Site(gemmwatch)
    shutil.copytree(FIRST, site.journal.folder)
    assert "skipped" not in site.publish().out
    [verdicts], [failures], [times] = map(
        site.series, ("nvfp4.track_verdict", "nvfp4.track_sweep_failures", "linear.track_time")
    )
    assert {build: sorted(values) for build, values in verdicts.items()} == {
        "0.32.4": [1, 1, 1, 2, 2, 2],  # the first three are under the workaround
        "0.32.5": [1] * 6,
    }
    assert failures == {"0.32.4": [1], "0.32.5": [0]}
    assert times.keys() == verdicts.keys() and all(value > 0 for [value] in times.values())
    assert "killed by SIGFPE" in "".join(map(Path.read_text, site.html.glob("board/data/*.js")))
