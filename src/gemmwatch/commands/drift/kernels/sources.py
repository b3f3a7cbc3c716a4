"""The records of one build on one machine, from a file that people exchange or from the journal."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gemmwatch.errors import CannotRun, unknown
from gemmwatch.files import read_limited
from gemmwatch.journal.decoding import read_record
from gemmwatch.journal.storage import Entry, Journal, Run, by_point
from gemmwatch.records.record import Platform, Record
from gemmwatch.records.severity import severity
from gemmwatch.typed import convert
from gemmwatch.words import printable

_SUFFIXES = (".json", ".jsonl")
_LARGEST_MIB = 256  # the whole suite takes 2 MiB
_WHAT = "give the file of `gemmwatch check --json FILE`, or a .jsonl file of a journal"


@dataclass(frozen=True)
class _CheckFile:
    """The part of `check --json` that is read back."""

    platform: Platform
    cases: list[dict[str, Any]]


@dataclass(frozen=True)
class BuildRecords:
    source: str
    """A file, or MACHINE/HOST/BUILD."""
    platform: Platform
    records: dict[str, Record]
    """The record of each case, by its id."""
    workaround: str = ""

    def only(self, ops: Sequence[str]) -> "BuildRecords":
        kept = {id: record for id, record in self.records.items() if record.op in ops}
        if not kept:
            raise CannotRun(f"{self.source} holds no case of {' or '.join(ops)}")
        return replace(self, records=kept)


def read_sides(names: Sequence[str], folder: Path) -> list[BuildRecords]:
    """Each name is a file, or any of a machine, a host and a build, joined by slashes.

    Without a build it is the newest; of two machines or hosts, the newest that both have.
    """
    recorded = [name for name in names if not (name.endswith(_SUFFIXES) or Path(name).is_file())]
    entries = Journal(folder).entries() if recorded else []
    matches = {name: _matching(name, entries, folder) for name in recorded}
    builds = [{_build(entry.run) for entry in found} for found in matches.values()]
    shared = builds[0] & builds[1] if len(builds) == 2 and min(map(len, builds)) > 1 else set()
    return [
        _newest([e for e in matches[name] if not shared or _build(e.run) in shared])
        if name in matches
        else _read_file(Path(name))
        for name in names
    ]


def _build(run: Run) -> tuple[str, str]:
    return run.platform.package, run.build


def _words(run: Run) -> tuple[str, str, str]:
    return run.machine, run.host, run.build


def _matching(name: str, entries: list[Entry], folder: Path) -> list[Entry]:
    if not entries:
        raise CannotRun(f"{name!r} is no file, and {folder} holds no runs to look it up in")
    words = name.strip("/").split("/")
    known = sorted({word for entry in entries for word in _words(entry.run)})
    for word in words:
        if word not in known:
            raise unknown(f"machine, host or build in {folder}:", word, known)
    found = [entry for entry in entries if {*words} <= {*_words(entry.run)}]
    places = sorted({f"{entry.run.machine}/{entry.run.host}" for entry in found})
    if not places:
        raise CannotRun(f"{folder} has no run of {' with '.join(words)}")
    if len(places) > 1:
        raise CannotRun(f"{name!r} has runs on {', '.join(places)}; put one of those in front")
    return found


def _newest(entries: list[Entry]) -> BuildRecords:
    run = max((entry.run for entry in entries), key=lambda run: (run.order, run.started))
    measured = by_point(entry for entry in entries if entry.run.point == run.point)[run.point]
    return _side("/".join(_words(run)), run.platform, measured.records.values())


def _read_file(path: Path) -> BuildRecords:
    content = read_limited(path, "file", _LARGEST_MIB, _WHAT)
    if path.suffix == ".jsonl":
        if not (entries := Journal(path.parent).entries([path])):
            raise CannotRun(f"{path} holds no run; {_WHAT}")
        [measured, *others] = by_point(entries).values()
        if others:
            raise CannotRun(f"{path} holds several builds or machines; name one in its --results")
        return _side(str(path), measured.run.platform, measured.records.values())
    try:
        document = convert(json.loads(content), _CheckFile)
        # Such a file names no format, but it spells out every field that its writer had.
        records = [read_record(case, maybe_format_1=True) for case in document.cases]
    except json.JSONDecodeError as error:
        raise CannotRun(f"{path} is not whole JSON ({error}); {_WHAT}") from error
    except (ValueError, RecursionError) as error:
        cause = printable(str(error))
        raise CannotRun(
            f"{path} holds no cases that this gemmwatch can read ({cause}); {_WHAT}"
        ) from error
    return _side(str(path), document.platform, records)


def _side(source: str, platform: Platform, records: Iterable[Record]) -> BuildRecords:
    """The stock kernels, unless all ran under a workaround. A failure outranks a case's passes."""
    ordered = sorted(records, key=severity)
    workaround = min((record.workaround for record in ordered), default="")
    kept = {record.id: record for record in ordered if record.workaround == workaround}
    if not any(record.fingerprint or record.failed for record in kept.values()):
        raise CannotRun(f"{source} holds no fingerprints; measure it again with this gemmwatch")
    return BuildRecords(source, platform, kept, workaround)
