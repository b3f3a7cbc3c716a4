"""Files that the command itself wrote. Every later version must read them.

journals/format1 is of real MLX releases. In the `planted` journals and in check.json, torch had a
fault planted for each n. Version 0.1.0 wrote everything but journals/format2-*. In
format2-retests, stand-ins of MLX had a slowdown planted.
"""

import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from asv_site import Site
from gemmwatch.commands.drift import storage
from gemmwatch.commands.drift.kernels.sources import read_sides
from gemmwatch.journal.storage import Journal
from gemmwatch.ownership import Signature, may_replace
from gemmwatch.records.record import Claim, Crash

KEPT = Path(__file__).parent / "journals"
FIRST = KEPT / "format1"
OTHERS = Path(__file__).parent / "version-0.1"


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


def journal_records(name):
    return Journal(KEPT / name, pytest.fail).entries()[0].records


def check_records(name):
    return read_sides([str(OTHERS / name)], KEPT)[0].records.values()


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (journal_records, "format1-planted"),
        (check_records, "check.json"),
        (journal_records, "format2-planted"),
    ],
)
def test_what_format_1_said_in_sentences_is_read_as_what_format_2_stores(read, name):
    def meaning(record):
        first = [(each.claim, each.got_nan, each.in_empty_groups) for each in record.faults[:1]]
        return record.crash or (first[0] if first else None)

    found = {re.search(r"^grouped|n=\d+", each.id)[0]: meaning(each) for each in read(name)}
    assert found == {
        "n=8": None,
        "n=11": Crash.HUNG,
        "n=12": Crash.DIED,  # by SIGSEGV
        "n=13": Crash.RAISED,
        "n=14": Crash.DIED,  # by an exit
        "n=15": (Claim.FORM, False, False),
        "n=16": (Claim.UNCHANGED, False, False),
        "n=17": (Claim.VALUES, True, False),
        "n=18": (Claim.KEPT, False, False),
        "n=19": (Claim.VALUES, False, False),
        "grouped": (Claim.VALUES, False, True),
    }


def test_every_field_of_an_old_check_file_is_read():
    written = json.loads((OTHERS / "check.json").read_text())["cases"]
    read = {record.id: asdict(record) for record in check_records("check.json")}
    assert holds(read, {case["id"]: case for case in written})


@pytest.mark.parametrize("name", ["local.json", "served.json"])
def test_an_old_recording_is_read_and_saved_again_byte_for_byte(tmp_path, name):
    storage.save(storage.load(OTHERS / name), tmp_path / name)
    assert (tmp_path / name).read_bytes() == (OTHERS / name).read_bytes()


def test_old_recordings_get_the_verdict_that_they_got_then(gemmwatch):
    _, found = gemmwatch.json("drift", "compare", OTHERS / "local.json", OTHERS / "served.json")
    assert found == json.loads((OTHERS / "compared.json").read_text())


def test_files_that_an_old_version_signed_are_still_ours(tmp_path):
    (script := tmp_path / "repro.py").write_text("print(1)\n# gemmwatch cc421550\n")
    (report := tmp_path / "issue.md").write_text("# Title\n\n<!-- gemmwatch e01b17ff -->\n")
    assert may_replace(script, Signature.SCRIPT) and may_replace(report, Signature.MARKDOWN)
    assert may_replace(OTHERS / "traced.txt", Signature.TRACE)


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
