"""Write the journal as the result files that asv reads."""

import hashlib
import html
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.machine import Machine
from asv_runner.statistics import quantile_ci  # type: ignore[import-untyped]

from gemmwatch.history.series import is_finished
from gemmwatch.journal.storage import Measured, Run
from gemmwatch.ops.op_table import OPS
from gemmwatch.output.wording import tagged
from gemmwatch.records.metrics import COST, METRICS, TIME, VERDICT, Metric
from gemmwatch.records.record import Record, Role, Status, Timing
from gemmwatch.records.severity import weight
from gemmwatch.records.versions import kind_of

Values = dict[str, dict[str, float | Timing | None]]
"""The values to plot, by benchmark and parameter."""

# Version 2 of asv's result files. Its own writer would take longer than all the rest.
_FORMAT = 2
_STATISTICS = ["ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat"]
_COLUMNS = ["result", "params", "version", "started_at"]
_COLUMNS += [*(f"stats_{name}" for name in _STATISTICS), "samples"]

_FAILURES = VERDICT.attributes | {
    "unit": "failed cases",
    "param_names": ["sweep"],
    "pretty_source": "Wrong and crashed cases in the blind sweep, named by its size and digest.",
}
_ATTRIBUTES = {f"track_{metric.name}": metric.attributes for metric in (*METRICS, COST)}
_ATTRIBUTES["track_sweep_failures"] = _FAILURES


def build_id(package: str, version: str) -> str:
    """It depends on the name alone, so adding a build moves no other."""
    return hashlib.sha1(f"{package}-{version}".encode()).hexdigest()


def label_of(record: Record) -> str:
    """The parameter that names a record's graph line. asv would average two that shared one."""
    return _label(record.id, record.emulated, record.workaround)


def _label(name: str, emulated: bool, workaround: str) -> str:
    return tagged(name, emulated) + (f" [with {workaround}]" if workaround else "")


def benchmark_of(op: str, metric: Metric) -> str:
    return f"{op}.track_{metric.name}"


def params_of(run: Run, timed: bool = True) -> dict[str, str]:
    """Each parameter splits a graph line, so the OS and the driver are not among them.

    The configuration and the kind of build are, so that no build is blamed for a step across them.
    For `timed` graphs, only the part of the configuration that can move a time counts.
    """
    kind = str(kind_of(run.build, run.depth))
    setup = run.timing_label if timed else run.setup.label
    return {"machine": run.machine, "host": run.host, "setup": setup, "line": kind}


def export(history: Iterable[Measured], folder: Path) -> None:
    points = [(measured.run, _values(measured.records.values())) for measured in history]
    parameters = _parameters(values for _, values in points)
    benchmarks = {name: _benchmark(name, labels) for name, labels in parameters.items()}
    util.write_json(str(folder / "benchmarks.json"), benchmarks, Benchmarks.api_version)

    for name, run in {run.machine: run for run, _ in points}.items():
        # asv's pages show these as markup.
        about = {"cpu": html.escape(run.platform.device), "os": html.escape(run.platform.os)}
        path = folder / name / "machine.json"
        util.write_json(str(path), {"machine": name} | about, Machine.api_version)

    firsts = {(run.platform.package, run.build): run for run, _ in reversed(points)}
    dates = {build: _timestamp(run.dated) for build, run in firsts.items()}
    for run, timed, values in _files(points):
        rows = {
            name: _row(
                benchmarks[name], [found.get(each, math.nan) for each in parameters[name]], run
            )
            for name, found in values.items()
        }
        _save(run, timed, dates[run.platform.package, run.build], rows, folder)

    ordered = sorted(firsts, key=lambda build: (build[0], firsts[build].order))
    builds = [[*build, dates[build]] for build in ordered]
    util.write_json(str(folder / "builds.index"), {"builds": builds})  # asv parses every *.json


def _files(points: list[tuple[Run, Values]]) -> Iterator[tuple[Run, bool, Values]]:
    """A file has one set of parameters, so times get their own. The latest judge's time counts."""
    times: dict[tuple[str, ...], tuple[Run, Values]] = {}
    for run, values in sorted(points, key=lambda point: point[0].started):
        timed = {name for name in values if name.endswith((TIME.name, COST.name))}
        yield run, False, {name: each for name, each in values.items() if name not in timed}
        key = run.machine, run.host, run.platform.package, run.build, run.timing_label
        merged = times[key][1] if key in times else {}
        for name in sorted(timed):
            taken = {label: each for label, each in values[name].items() if each is not math.nan}
            merged[name] = merged.get(name, {}) | taken
        times[key] = run, merged
    yield from ((run, True, merged) for run, merged in times.values() if merged)


def _values(records: Iterable[Record]) -> Values:
    cases: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    sweeps: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for record in records:
        if record.role is Role.SWEEP:
            sweeps[record.op, record.sweep, record.workaround].append(record)
        elif record.role is not Role.SCAN and record.status is not Status.UNSUPPORTED:
            cases[record.op][label_of(record)].append(record)

    values: Values = defaultdict(dict)
    for op, by_label in cases.items():
        names = {metric.name: benchmark_of(op, metric) for metric in METRICS}
        for label, each in by_label.items():
            record = max(each, key=weight)
            for metric in METRICS if any(r.role is Role.TIMED for r in each) else (VERDICT,):
                value = metric.value(record)
                timed = metric is TIME and value and not math.isnan(value) and record.timing
                values[names[metric.name]][label] = timed or value
            for costed in (r for r in each if r.cost):
                values[benchmark_of(op, COST)][label] = COST.value(costed)
    for (op, sweep, workaround), members in sweeps.items():
        ran = any(record.status is not Status.UNSUPPORTED for record in members)
        if ran and is_finished(sweep, len(members)):
            label = _label(sweep, any(record.emulated for record in members), workaround)
            values[f"{op}.track_sweep_failures"][label] = sum(record.failed for record in members)
    # A benchmark's name becomes a file's, and markup.
    return {name: each for name, each in values.items() if name.rpartition(".")[0] in OPS}


def _parameters(history: Iterable[Values]) -> dict[str, list[str]]:
    """Each benchmark's labels. asv opens on the first eight, so those that moved most lead."""
    plotted: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for values in history:
        for name, by_parameter in values.items():
            by_label = plotted[name]
            for label, value in by_parameter.items():
                by_label[label].append(value.median if isinstance(value, Timing) else value)

    def steadiness(values: list[Any]) -> float:
        points: list[float] = [value for value in values if value and not math.isnan(value)]
        return min(points, default=1) / max(points, default=1)

    return {
        name: sorted(by_label, key=lambda label: (steadiness(by_label[label]), label))
        for name, by_label in plotted.items()
    }


def _benchmark(name: str, labels: list[str]) -> dict[str, Any]:
    attributes = _ATTRIBUTES[name.partition(".")[2]]
    params = [[repr(label) for label in labels]]
    return attributes | {"name": name, "code": attributes["pretty_source"], "params": params}


def _row(benchmark: dict[str, Any], found: list[float | Timing | None], run: Run) -> list[Any]:
    """In the order of `_COLUMNS`."""
    results = [each.median if isinstance(each, Timing) else each for each in found]
    row = [results, benchmark["params"], benchmark["version"], _timestamp(run.started)]
    if not any(isinstance(each, Timing) for each in found):
        return row
    nothing = (None,) * (len(_STATISTICS) + 1)
    sampled = (_statistics(each) if isinstance(each, Timing) else nothing for each in found)
    return [*row, *zip(*sampled, strict=True)]


def _statistics(timing: Timing) -> tuple[Any, ...]:
    ordered = sorted(timing.samples)
    picked = (ordered[rank] for rank in _ranks(len(ordered)))
    return *picked, timing.number, len(ordered), timing.samples


@cache
def _ranks(samples: int) -> tuple[int, ...]:
    """The ranks of the ends of asv's 99% interval (all of under 8 samples) and the quartiles."""
    _, (low, high) = quantile_ci(list(range(samples)), 0.5, alpha_min=0.99)
    last = samples - 1
    return max(low, 0), min(high, last), round(last / 4), round(3 * last / 4)


def _save(run: Run, timed: bool, date: int, rows: dict[str, list[Any]], folder: Path) -> None:
    params = params_of(run, timed)
    commit, environment = build_id(run.platform.package, run.build), f"{run.host}-{params['setup']}"
    document = {
        "version": _FORMAT,
        "commit_hash": commit,
        "env_name": environment,
        "date": date,
        "params": params,
        "python": run.platform.python,
        "requirements": {},
        "result_columns": _COLUMNS,
        "results": rows,
    }
    text = json.dumps(document, separators=(",", ":"), check_circular=False)
    (folder / run.machine / f"{commit}-{environment}.json").write_text(text, "ascii")


def _timestamp(moment: str) -> int:
    return int(datetime.fromisoformat(moment).timestamp() * 1000)
