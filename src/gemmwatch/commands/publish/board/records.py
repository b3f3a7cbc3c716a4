"""A series' records twice over, by case and by build, so that a view loads one small file."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from gemmwatch.commands.publish.board.asv_graphs import AsvGraphs
from gemmwatch.commands.publish.board.series_history import (
    CODES,
    SeriesHistory,
    change_as_json,
    changes_by_case,
    key_of,
)
from gemmwatch.history.changes import Change
from gemmwatch.history.finding_keys import FindingIndex, FindingKey
from gemmwatch.history.series import Snapshot, Variant, conditions
from gemmwatch.history.verdicts import of_case
from gemmwatch.journal.storage import Run
from gemmwatch.output import wording
from gemmwatch.privacy import scrub
from gemmwatch.records.record import Depth, Record, Status, to_json

_CASES_IN_A_FILE = 8
_BUILDS_IN_A_FILE = 10
_STDERR_LINES = 8

Packed = tuple[Any, ...]
"""Verdict, note, conditions and error; and if it is right and timed, the fields of `speed_of`."""


def speed_of(record: Record) -> Packed:
    """Median, low, high, TFLOP/s and roofline share. A wrong result has no speed."""
    if not (timing := record.timing) or record.status is not Status.OK:
        return ()
    speed = timing.median, timing.low, timing.high, timing.tflops
    return speed if timing.roofline is None else (*speed, timing.roofline)


class Tables:
    def __init__(self, history: SeriesHistory, index: FindingIndex, graphs: AsvGraphs) -> None:
        self._history, self._index, self._graphs = history, index, graphs
        self._notes: list[dict[str, Any]] = []
        self._heads: dict[object, tuple[int, int]] = {}
        self._conditions: dict[tuple[str, tuple[tuple[str, str], ...]], int] = {}
        self._cells = [self._cells_of(snapshot) for snapshot in history.series.snapshots]
        self._changes: dict[Snapshot, list[Change]] = {}
        for change in history.changes:
            self._changes.setdefault(change.after, []).append(change)

        latest: dict[Variant, Record] = {}
        for snapshot in history.series.snapshots:
            latest |= snapshot.records
        latest = {variant: each for variant, each in latest.items() if each.op in history.ops}
        self._variants = {variant: number for number, variant in enumerate(sorted(latest))}
        self.cases: dict[str, list[Record]] = {}
        """By id, the latest record of the stock kernel and of each workaround."""
        for variant in self._variants:
            self.cases.setdefault(variant[0], []).append(latest[variant])

    def contents(self) -> dict[str, Any]:
        """What a page needs to find and read the files."""
        return {
            "variants": [
                [id, record.workaround, number // _CASES_IN_A_FILE, record.op]
                for number, (id, records) in enumerate(self.cases.items())
                for record in records
            ],
            "conditions": [[timer, dict(rest)] for timer, rest in self._conditions],
            "buildsInAFile": _BUILDS_IN_A_FILE,
        }

    def files(self) -> Iterator[tuple[str, dict[str, Any]]]:
        ids, changes = list(self.cases), changes_by_case(self._history)
        for number, start in enumerate(range(0, len(ids), _CASES_IN_A_FILE)):
            cases = [self._case(id) for id in ids[start : start + _CASES_IN_A_FILE]]
            for case in cases:
                case["changes"] = list(map(change_as_json, changes.get(case["id"], ())))
            rows = (line["cells"] for case in cases for line in case["lines"])
            yield f"c{number}", {"cases": cases, "notes": self._notes_of(rows)}

        snapshots = self._history.series.snapshots
        for number, start in enumerate(range(0, len(snapshots), _BUILDS_IN_A_FILE)):
            builds = list(map(self._build, snapshots[start : start + _BUILDS_IN_A_FILE]))
            notes = self._notes_of(build["cells"] for build in builds)
            yield f"b{number}", {"builds": builds, "notes": notes}

    def _case(self, id: str) -> dict[str, Any]:
        lines = []
        for record in self.cases[id]:
            variant = id, record.workaround
            cells = [cells.get(variant) for cells in self._cells]
            if not record.workaround:
                pairs = zip(cells, self._history.series.snapshots, strict=True)
                cells = [cell or self._scanned(id, snapshot) for cell, snapshot in pairs]
            lines.append({"workaround": record.workaround, "cells": cells})
        links = self._graphs.links(self._history.series, self.cases[id])
        return {"id": id, "lines": lines, "asv": links}

    def _scanned(self, id: str, snapshot: Snapshot) -> Packed | None:
        record = snapshot.stock(id)
        return self._cell(record, (), self._number_of(snapshot.run)) if record else None

    def _build(self, snapshot: Snapshot) -> dict[str, Any]:
        cells, failures = self._cells[snapshot.place], self._index.failures(snapshot)
        marks = {finding: strip[snapshot] for finding, strip in self._history.strips.items()}
        numbers = {finding: number for number, finding in enumerate(marks)}
        shown = sorted(failures, key=lambda each: (-marks[each].urgency, bool(each.report)))
        listed = [variant for variant in cells if variant in self._variants]
        return {
            "variants": list(map(self._variants.__getitem__, listed)),
            "cells": list(map(cells.__getitem__, listed)),
            "findings": [
                [numbers[finding], [self._variants[r.id, ""] for r in failures[finding]]]
                for finding in shown
            ],
            "unchecked": [numbers[f] for f, m in marks.items() if m.unresolved and not m.failed],
            "moves": {
                key_of(change): [[move.id, move.was, move.now] for move in change.moves]
                for change in self._changes.get(snapshot, ())
            },
            "scans": {
                op: [len(snapshot.scanned(op)), snapshot.left_out(op)] for op in self._history.ops
            },
            "environments": _environments(snapshot),
        }

    def _cells_of(self, snapshot: Snapshot) -> dict[Variant, Packed]:
        numbers = {id(entry.run): self._number_of(entry.run) for entry in snapshot.entries}
        cells, findings, origin = {}, self._index.of(snapshot), snapshot.origin
        for variant, record in snapshot.records.items():
            named = () if record.workaround else findings.get(record.id, ())
            cells[variant] = self._cell(record, named, numbers[id(origin(variant))])
        return cells

    def _number_of(self, run: Run) -> int:
        key = run.timing_label, tuple(conditions(run).items())
        return self._conditions.setdefault(key, len(self._conditions))

    def _cell(self, record: Record, named: tuple[FindingKey, ...], where: int) -> Packed:
        """Most builds repeat a record's verdict and text, so those are worked out once."""
        timing = record.timing
        key = (
            (record.status, record.depth, record.emulated, named, "/" in record.id),
            (record.faults, record.reason, record.stderr, record.alone, len(record.after)),
            (record.cliff, record.cost, record.retests),
            timing and (timing.kernels, timing.bottleneck, timing.disturbed),
        )
        if not (head := self._heads.get(key)):
            head = self._heads[key] = CODES[of_case(record)], len(self._notes)
            self._notes.append(_note_of(record, named))
        error = max(record.errors.values()) if record.errors else None
        return *head, where, error, *speed_of(record)

    def _notes_of(self, rows: Iterable[list[Packed | None]]) -> dict[int, dict[str, Any]]:
        used = {cell[1] for row in rows for cell in row if cell}
        return {number: self._notes[number] for number in used}


def _note_of(record: Record, named: tuple[FindingKey, ...]) -> dict[str, Any]:
    lines, timing = wording.failure_lines(record, _STDERR_LINES) or [record.reason], record.timing
    note = {
        "reports": [[finding.report, finding.title] for finding in named if finding.report],
        "lines": list(filter(None, lines)),
        "maps": [[fault.output, fault.map] for fault in record.faults if fault.map],
        "scanned": record.depth is Depth.SCAN,
        "emulated": record.emulated,
        "kernels": timing and timing.kernels,
        "bottleneck": timing and timing.bottleneck,
        "disturbed": timing and timing.disturbed,
        "cliff": to_json(record.cliff),
        "cost": to_json(record.cost),
        "retests": list(map(asdict, record.retests)),
    }
    return {name: value for name, value in note.items() if value}


def _environments(snapshot: Snapshot) -> list[list[tuple[str, str]]]:
    """One for each different environment in which the build was measured."""
    found: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for entry in snapshot.entries:
        found.setdefault(_environment(entry.run), []).append(entry.run.started[:10])
    return [[("Measured", ", ".join(dict.fromkeys(days))), *facts] for facts, days in found.items()]


def _environment(run: Run) -> tuple[tuple[str, str], ...]:
    platform = run.platform
    facts = {
        "Version": f"{platform.package} {platform.version}",
        "Kernels": platform.kernels,
        "Released": run.released[:10],
        "Commit": run.commit,
        "Backend": platform.backend,
        "Device": platform.device,
        "Driver": platform.driver,
        "OS": platform.os,
        "Python": platform.python,
        "NumPy": platform.numpy,
        "Threads": platform.threads,
        "Switches": " ".join(f"{name}={value}" for name, value in platform.switches.items()),
        "Configuration": run.setup.label,
        "Pins": scrub(run.setup.pins.get("requires", "")),
    }
    return tuple((name, str(value)) for name, value in facts.items() if value)
