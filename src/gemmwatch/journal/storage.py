"""The journal: the only stored truth. docs/journal.md gives its format.

Each run appends to a file of its own, so runs never contend and git merges never conflict.
"""

import hashlib
import json
import mmap
import os
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from gemmwatch import progress
from gemmwatch.backends.names import public_switches
from gemmwatch.errors import CannotRun
from gemmwatch.files import replace_text
from gemmwatch.journal.batches import Batch, batch_lines, read_batch, unpacked, with_sweeps_packed
from gemmwatch.journal.decoding import read_record
from gemmwatch.journal.timing_labels import timer_of, timing_pins
from gemmwatch.privacy import scrub, without_login
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Key, Platform, Record, to_json
from gemmwatch.records.versions import Order, nightly_day, order_of
from gemmwatch.typed import UnknownWord, convert, convert_whole

FORMAT = 2  # raise it when a field is added, or older versions skip just the lines that have it
JUDGE = 3  # raise it when probes or bounds change
TIMER = 4  # raise it when the way of timing changes

_NAME = r"[^\0./<>][^\0/<>]*"  # asv takes it for a file's name, and for markup
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\{\s*$")  # with the byte order mark of an editor
_TIMED = b'"timed"'  # its role; inside a string, the quotes would be escaped
_PACKED_ABOVE = 900_000  # bytes; a smaller file keeps a line for each case, for grep and jq
_NAMED_LINES = 3  # of one file


@dataclass(frozen=True)
class Configuration:
    """All that could move a result, apart from the build and the machine."""

    judge: int
    timer: int
    pins: dict[str, str]

    @cached_property
    def label(self) -> str:
        return f"judge{self.judge}-timer{self.timer}-{_digest(self.pins)}"


def _digest(pins: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(pins, sort_keys=True).encode()).hexdigest()[:6]


@dataclass(frozen=True)
class SeriesPoint:
    """One build on one machine. Runs that share a point share their records."""

    machine: str
    host: str
    package: str
    build: str
    setup: str


@dataclass(frozen=True)
class Run:
    started: str
    machine: str
    host: str
    build: str
    released: str
    """When the build was released, or empty if the index does not say."""
    commit: str
    """Upstream's commit, or its tag if the package does not know the commit."""
    repository: str
    setup: Configuration
    platform: Platform
    depth: int = 0
    """The place of a source build's commit on the tracked branch, from 1."""

    packages: dict[str, str] = field(default_factory=dict)
    """Digests of the files of the Python packages in the worker, by name."""
    system: dict[str, str] = field(default_factory=dict)
    """Digests of the system's libraries in the worker, and of the CPU's instruction set."""
    supersedes: str = ""
    """Why the earlier records of this point no longer hold for the machine, if they do not."""
    planned: dict[str, list[str]] = field(default_factory=dict)
    """By op, the sweeps and lattices that the run set out to finish on the stock kernels."""

    @property
    def point(self) -> SeriesPoint:
        return SeriesPoint(
            self.machine, self.host, self.platform.package, self.build, self.setup.label
        )

    @cached_property
    def timing_label(self) -> str:
        """The part of the configuration that can move a time. Times that share it are one line."""
        pins = timing_pins(self.setup.pins, self.platform.backend)
        return f"timer{timer_of(self.setup.timer, self.platform.scale)}-{_digest(pins)}"

    @property
    def dated(self) -> str:
        """The build's place in time. A nightly names its day, even if its index does not."""
        day = nightly_day(self.build)
        # At noon in UTC it is that same day in nearly every reader's time zone.
        return self.released or (f"{day}T12:00:00+00:00" if day else self.started)

    @cached_property
    def order(self) -> Order:
        return order_of(self.build, self.depth, self.dated)

    def scrubbed(self) -> "Run":
        """The run without secrets. Reading scrubs too, because old journals may hold some."""
        old = self.platform
        switches = public_switches(old.switches, old.backend)
        platform = replace(old, driver=scrub(old.driver), os=scrub(old.os), switches=switches)
        clean = without_login if ":" in self.repository else scrub  # an address, or a path
        return replace(self, platform=platform, repository=clean(self.repository))


@dataclass(frozen=True)
class _Header:
    format: int
    run: Any = None
    """The run is converted only once its format is known to be readable."""


@dataclass(frozen=True)
class Measured:
    """The latest run at a point, and the latest record of each case there."""

    run: Run
    records: dict[Key, Record]


@dataclass(frozen=True)
class Entry:
    """One run in a file. Its records are read when they are first asked for."""

    run: Run
    size: int
    """The bytes that the run takes in its file."""
    load: Callable[[bytes], list[Record | Batch]]
    """Reads the lines that hold the given text."""

    @cached_property
    def timed(self) -> list[Record]:
        """Those of the timed cases, without the cost of reading the sweeps."""
        return [each for each in self.load(_TIMED) if isinstance(each, Record)]

    def only_timed(self) -> "Entry":
        return replace(self, load=lambda part: [*self.timed])

    @cached_property
    def records(self) -> list[Record]:
        """All but the scan's uneventful ones, which are in `batches`."""
        return [each for each in self._lines if isinstance(each, Record)]

    @cached_property
    def batches(self) -> list[Batch]:
        return [each for each in self._lines if isinstance(each, Batch)]

    @cached_property
    def _lines(self) -> list[Record | Batch]:
        return self.load(b"")


def by_point(entries: Iterable[Entry]) -> dict[SeriesPoint, Measured]:
    """Merge the runs of each point. They must come in the order in which they started."""
    found: dict[SeriesPoint, Measured] = {}
    for entry in entries:
        point = entry.run.point
        records = found[point].records if point in found else {}
        records.update((record.key, record) for record in entry.records)
        found[point] = Measured(entry.run, records)
    return found


class Journal:
    """What cannot be read is reported by name, and the rest is kept."""

    def __init__(self, folder: Path, warn: Callable[[str], None] = progress.say) -> None:
        self.folder, self._warn = folder, warn
        self.problems: list[str] = []
        """What was reported, without the journal's own path, which is not for publication."""
        self._written: Path | None = None
        self._untimed: dict[tuple[bool, bytes], list[Record | Batch]] = {}
        """Records by their format and line. Most lines are the same from one build to the next."""

    def files(self) -> list[Path]:
        return sorted(self.folder.rglob("[!.]*.jsonl"))

    def entries(self, files: Iterable[Path] = ()) -> list[Entry]:
        """The runs in these files, or else in all of the journal's, oldest first."""
        found = (entry for path in files or self.files() for entry in self._entries_in(path))
        return sorted(found, key=lambda entry: entry.run.started)

    def read(
        self, wanted: Callable[[SeriesPoint], bool] = lambda point: True
    ) -> dict[SeriesPoint, Measured]:
        return by_point(entry for entry in self.entries() if wanted(entry.run.point))

    def require_writable(self) -> None:
        existing = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise CannotRun(f"cannot write results in {existing}; choose a folder with --results")

    def writer(self, run: Run) -> Callable[..., None]:
        """A function that stores records before it returns, unless the machine was at fault."""
        stamp = run.started[:19].replace("-", "").replace(":", "")
        name = f"{stamp}-{run.host}-{run.build}-{secrets.token_hex(4)}.jsonl"
        path = self.folder / run.machine / name
        self._written = path
        header = _line({"format": FORMAT, "run": to_json(run.scrubbed())})

        def append(*records: Record) -> None:
            kept = [_scrubbed(record) for record in records if not is_infra_failure(record)]
            single = (to_json(record) for record in kept if not record.uneventful)
            lines = [*single, *batch_lines(record for record in kept if record.uneventful)]
            if not lines:
                return
            try:
                _append(path, header, b"".join(map(_line, lines)))
            except OSError as error:
                raise CannotRun(
                    f"cannot write {path}: {error.strerror}; earlier records are kept"
                ) from error

        return append

    def pack(self) -> None:
        """Shrink the file of the latest `writer` if it is large. The run must have ended."""
        path = self._written
        if path and path.exists() and path.stat().st_size > _PACKED_ABOVE:
            with suppress(OSError):  # a full disk leaves it as it was
                replace_text(path, with_sweeps_packed(path.read_text()))

    def _entries_in(self, path: Path) -> list[Entry]:
        """Files may have been joined, so a header starts a new run wherever it stands."""
        try:
            if not path.stat().st_size:
                return []  # its run ended before the first write
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                spans = pairwise([*_header_offsets(data), len(data)])
                found = [self._entry(path, data, start, end) for start, end in spans]
        except OSError as error:
            self._report(path, f"cannot be read ({error.strerror}), and is skipped")
            return []
        return [entry for entry in found if entry]

    def _entry(self, path: Path, data: mmap.mmap, start: int, end: int) -> Entry | None:
        data.seek(start)
        try:
            header = convert(json.loads(data.readline()[: end - start]), _Header)
            if header.format <= FORMAT:
                load = partial(self._records, path, start, end, header.format == 1)
                return Entry(_read_run(header.run), end - start, load)
            problem = f"is in format {header.format}; upgrade gemmwatch to read it"
        except (ValueError, RecursionError) as error:
            problem = _why_skipped(error, "does not start with a run")
        line = data[:start].count(b"\n") + 1
        self._report(path, problem, f"the part from line {line} of " if start else "")
        return None

    def _records(
        self, path: Path, start: int, end: int, old: bool, part: bytes
    ) -> list[Record | Batch]:
        records: list[Record | Batch] = []
        skipped, data = {}, path.read_bytes()
        lines = data[start:end].splitlines()[1:]
        for number, line in enumerate(lines, start=data.count(b"\n", 0, start) + 2):
            if part not in line:
                continue
            try:
                records += self._read_line(line, old) if line.strip() else ()
            except (ValueError, RecursionError) as error:
                skipped[number] = _why_skipped(error, "is damaged")
        for number, why in list(skipped.items())[:_NAMED_LINES]:
            self._report(path, why, f"line {number} of ")
        if len(skipped) > _NAMED_LINES:
            self._report(path, "are skipped in all", f"{len(skipped):,} lines of ")
        return records

    def _read_line(self, line: bytes, old: bool) -> list[Record | Batch]:
        if found := self._untimed.get((old, line)):
            return found
        data = json.loads(line.decode())
        if isinstance(data, dict) and "ids" in data:
            found = [read_batch(data)]
        else:
            more = unpacked(data.pop("more")) if isinstance(data, dict) and "more" in data else ()
            found = [record := _scrubbed(read_record(data, old))]
            found += (each for it in more if it for each in self._read_line(it.encode(), old))
            if record.timing:
                return found
        self._untimed[old, line] = found
        return found

    def _report(self, path: Path, what: str, part: str = "") -> None:
        if (problem := f"{part}{path.relative_to(self.folder)} {what}") not in self.problems:
            self._warn(f"{part}{path} {what}")
            self.problems.append(problem)


def _header_offsets(data: mmap.mmap) -> list[int]:
    """No record has a key "format", and inside a string its quotes would be escaped."""
    offsets = [0]
    found = data.find(b'"format"')
    while found >= 0:
        line = data.rfind(b"\n", 0, found) + 1
        # After a line that a kill has torn, the next file's header starts in the middle of a line.
        opening = _OPENING.search(data[line:found])
        if start := line + opening.start() if opening else line:
            offsets.append(start)
        found = data.find(b'"format"', found + 1)
    return offsets


def _scrubbed(record: Record) -> Record:
    if not (record.reason or record.stderr):
        return record
    return replace(record, reason=scrub(record.reason), stderr=scrub(record.stderr))


def _line(item: object) -> bytes:
    return json.dumps(item, separators=(",", ":")).encode() + b"\n"


def _append(path: Path, header: bytes, line: bytes) -> None:
    """Write all of the line or none of it, and never onto the end of a torn one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab+") as file:
            torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write((b"\n" if torn else b"" if size else header) + line)
    except OSError:
        with suppress(OSError):
            os.truncate(path, size)
        raise


def _why_skipped(error: Exception, what: str) -> str:
    if isinstance(error, UnknownWord):
        return f"has {error.word!r:.40} from a newer gemmwatch, and is skipped"
    cause = "it is not whole JSON" if isinstance(error, json.JSONDecodeError) else error
    return f"{what} ({scrub(str(cause))}), and is skipped"


def _read_run(data: object) -> Run:
    """Raises ValueError unless the run has a place in history."""
    run = convert_whole(data, Run)
    for key in ("machine", "host", "build"):
        if not re.fullmatch(_NAME, getattr(run, key)):
            raise ValueError(f"{key} should be fit for a file's name")
    for moment in (run.started, run.released or run.started):
        datetime.fromisoformat(moment)
    _ = run.order
    return run.scrubbed()
