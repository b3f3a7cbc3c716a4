"""Write the journal as the result files that asv reads."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.machine import Machine
from asv.results import Results
from asv.runner import BenchmarkResult

from gemmwatch.builds.build import line_of, order_of
from gemmwatch.results.journal import Measured, Run
from gemmwatch.results.metrics import METRICS, TIME, VERDICT, Metric
from gemmwatch.results.records import Record, Role, Status

Values = dict[str, dict[str, tuple[float | None, Record | None]]]
"""By benchmark and parameter, a value and the record whose samples go with it."""

_FAILURES = VERDICT.attributes | {
    "unit": "failed cases",
    "param_names": ["sweep"],
    "pretty_source": "Wrong and crashed cases in the blind sweep, named by its size and digest.",
}
_ATTRIBUTES = {f"track_{metric.name}": metric.attributes for metric in METRICS}
_ATTRIBUTES["track_sweep_failures"] = _FAILURES


def build_id(package: str, version: str) -> str:
    """It depends on the name alone, so adding a build moves no other."""
    return hashlib.sha1(f"{package}-{version}".encode()).hexdigest()


def label_of(record: Record) -> str:
    """The parameter that names a record's series. asv would average two that shared one."""
    return _label(record.id, record.emulated, record.workaround)


def _label(name: str, emulated: bool, workaround: str) -> str:
    return name + " [emulated]" * emulated + f" [with {workaround}]" * bool(workaround)


def benchmark_of(op: str, metric: Metric) -> str:
    return f"{op}.track_{metric.name}"


def params_of(run: Run) -> dict[str, str]:
    """Each parameter splits a series, so the OS and the driver are not among them.

    The set-up and the line of history are, so that a step across either is never put down to a
    build.
    """
    line = str(line_of(run.build, run.depth))
    return {"machine": run.machine, "host": run.host, "setup": run.setup.label, "line": line}


def export(history: Iterable[Measured], folder: Path) -> None:
    points = [(measured.run, _values(measured.records.values())) for measured in history]
    parameters = _parameters(values for _, values in points)
    benchmarks = {name: _benchmark(name, labels) for name, labels in parameters.items()}
    util.write_json(str(folder / "benchmarks.json"), benchmarks, Benchmarks.api_version)

    dates: dict[tuple[str, str], int] = {}
    for run, _ in points:
        dates.setdefault((run.platform.package, run.build), _timestamp(run.released or run.started))
    for run, values in points:
        about = {"machine": run.machine, "cpu": run.platform.device, "os": run.platform.os}
        util.write_json(str(folder / run.machine / "machine.json"), about, Machine.api_version)
        results = _results(run, dates[run.platform.package, run.build])
        for name, by_parameter in values.items():
            found = [by_parameter.get(label, (math.nan, None)) for label in parameters[name]]
            timings = [record.timing if record else None for _, record in found]
            result = BenchmarkResult(
                result=[value for value, _ in found],
                samples=[list(timing.samples) if timing else None for timing in timings],
                number=[timing.number if timing else None for timing in timings],
                errcode=0,
                stderr="",
                profile=None,
            )
            started = datetime.fromisoformat(run.started)
            results.add_result(benchmarks[name], result, started, record_samples=True)
        results.save(str(folder))

    orders = {
        (run.platform.package, run.build): order_of(
            run.build, run.depth, run.released or run.started
        )
        for run, _ in points
    }
    ordered = sorted(dates, key=lambda build: (build[0], orders[build]))
    builds = [[package, version, dates[package, version]] for package, version in ordered]
    util.write_json(str(folder / "builds.index"), {"builds": builds})  # asv parses every *.json


def _values(records: Iterable[Record]) -> Values:
    values: Values = defaultdict(dict)
    sweeps: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    # A case that is both a report's and timed has one series, from the timed record.
    for record in sorted(records, key=lambda record: record.role is Role.TIMED):
        if record.role is Role.SWEEP:
            sweeps[record.op, record.sweep, record.workaround].append(record)
        elif record.status is not Status.UNSUPPORTED:
            for metric in METRICS if record.role is Role.TIMED else (VERDICT,):
                sampled = record if metric is TIME else None
                name = benchmark_of(record.op, metric)
                values[name][label_of(record)] = (metric.value(record), sampled)
    for (op, sweep, workaround), members in sweeps.items():
        finished = len(members) == int(sweep.partition("-")[0])
        if finished and any(record.status is not Status.UNSUPPORTED for record in members):
            label = _label(sweep, any(record.emulated for record in members), workaround)
            failures = sum(record.failed for record in members)
            values[f"{op}.track_sweep_failures"][label] = (failures, None)
    return values


def _parameters(history: Iterable[Values]) -> dict[str, list[str]]:
    """By benchmark. asv opens a graph on the first eight, so those that moved most come first."""
    series: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for values in history:
        for name, by_parameter in values.items():
            for label, (value, _) in by_parameter.items():
                series[name][label] += [value] if value and not math.isnan(value) else []

    def steadiness(points: list[float]) -> float:
        return min(points, default=1) / max(points, default=1)

    return {
        name: sorted(by_label, key=lambda label: (steadiness(by_label[label]), label))
        for name, by_label in series.items()
    }


def _benchmark(name: str, labels: list[str]) -> dict[str, Any]:
    attributes = _ATTRIBUTES[name.partition(".")[2]]
    params = [[repr(label) for label in labels]]
    return attributes | {"name": name, "code": attributes["pretty_source"], "params": params}


def _results(run: Run, date: int) -> Any:
    commit = build_id(run.platform.package, run.build)
    return Results(
        params_of(run), {}, commit, date, run.platform.python, f"{run.host}-{run.setup.label}", {}
    )


def _timestamp(moment: str) -> int:
    return int(datetime.fromisoformat(moment).timestamp() * 1000)
