"""A series' records twice over, by case and by build, so that a view loads one small file."""

from collections.abc import Iterable, Iterator
from typing import Any

from gemmwatch.commands.publish.board.asv_graphs import AsvGraphs
from gemmwatch.commands.publish.board.series_history import (
    CODES,
    SeriesHistory,
    change_as_json,
    changes_by_case,
)
from gemmwatch.history.finding_keys import FindingIndex, FindingKey
from gemmwatch.history.series import Snapshot, Variant, conditions
from gemmwatch.history.verdicts import of_case
from gemmwatch.journal.storage import Run
from gemmwatch.output import wording
from gemmwatch.privacy import scrub
from gemmwatch.records.record import Record, Status

_CASES_IN_A_FILE = 8
_BUILDS_IN_A_FILE = 10
_STDERR_LINES = 8

Packed = tuple[Any, ...]
"""Verdict, note, conditions and error; and if it is right and timed, median, low, high, TFLOP/s."""


class Tables:
    def __init__(self, history: SeriesHistory, index: FindingIndex, graphs: AsvGraphs) -> None:
        self._history, self._index, self._graphs = history, index, graphs
        self._notes: list[dict[str, Any]] = []
        self._note_numbers: dict[object, int] = {}
        self._conditions: dict[tuple[tuple[str, str], ...], int] = {}
        self._cells = [self._cells_of(snapshot) for snapshot in history.series.snapshots]

        latest: dict[Variant, Record] = {}
        for snapshot in history.series.snapshots:
            latest |= snapshot.records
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
            "conditions": [dict(each) for each in self._conditions],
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
            lines.append({"workaround": record.workaround, "cells": cells})
        links = self._graphs.links(self._history.series, self.cases[id])
        return {"id": id, "lines": lines, "asv": links}

    def _build(self, snapshot: Snapshot) -> dict[str, Any]:
        cells, failures = self._cells[snapshot.place], self._index.failures(snapshot)
        return {
            "variants": list(map(self._variants.__getitem__, cells)),
            "cells": list(cells.values()),
            "findings": [
                [number, [self._variants[record.id, ""] for record in failures[finding]]]
                for number, finding in enumerate(self._history.strips)
                if finding in failures
            ],
            "environments": _environments(snapshot),
        }

    def _cells_of(self, snapshot: Snapshot) -> dict[Variant, Packed]:
        numbers = {
            id(entry.run): self._conditions.setdefault(
                tuple(conditions(entry.run).items()), len(self._conditions)
            )
            for entry in snapshot.entries
        }
        cells, findings = {}, self._index.of(snapshot)
        for variant, record in snapshot.records.items():
            error = max(record.errors.values(), default=None)
            named = () if record.workaround else findings.get(record.id, ())
            where = numbers[id(snapshot.origin(variant))]
            cell: Packed = (CODES[of_case(record)], self._note(record, named), where, error)
            if (timing := record.timing) and record.status is Status.OK:
                cell += (timing.median, timing.low, timing.high, timing.tflops)
            cells[variant] = cell
        return cells

    def _note(self, record: Record, named: tuple[FindingKey, ...]) -> int:
        """The number of the record's text, which most builds repeat."""
        kernels = record.timing.kernels if record.timing else ()
        failure = record.faults, record.reason, record.stderr, record.alone, len(record.after)
        key = (
            record.status,
            failure,
            kernels,
            record.cliff,
            record.emulated,
            named,
            "/" in record.id,
        )
        if key not in self._note_numbers:
            self._note_numbers[key] = len(self._notes)
            lines = wording.failure_lines(record, _STDERR_LINES) or [record.reason]
            note = {
                "reports": [[finding.report, finding.title] for finding in named if finding.report],
                "lines": list(filter(None, lines)),
                "maps": [[fault.output, fault.map] for fault in record.faults if fault.map],
                "kernels": kernels,
                "cliff": record.cliff and vars(record.cliff),
                "emulated": record.emulated,
            }
            self._notes.append({name: value for name, value in note.items() if value})
        return self._note_numbers[key]

    def _notes_of(self, rows: Iterable[list[Packed | None]]) -> dict[int, dict[str, Any]]:
        used = {cell[1] for row in rows for cell in row if cell}
        return {number: self._notes[number] for number in used}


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
