"""Make a file of cases into asv benchmarks, for `asv check` and `asv run`."""

from collections.abc import Callable, Sequence
from typing import Any

from gemmwatch.builds.interpreters import Target
from gemmwatch.errors import CannotRun
from gemmwatch.ops.cases import Case
from gemmwatch.ops.ids import as_subjects, format_id, parse_id
from gemmwatch.records.metrics import METRICS, Metric
from gemmwatch.records.record import Role, Scale
from gemmwatch.runner.session import Session
from gemmwatch.suite.jobs import Job

_TIMEOUT_SECONDS = 900


def asv_tracks(
    cases: Callable[[Scale], Sequence[Case | str]], heading: str = "case"
) -> list[Callable[[str], Any]]:
    """track_time, track_verdict and track_error, on the current environment's best device.

    asv starts a process for each value, so the parameters are the CPU's cases: they are quick on
    any device, and listing them needs no framework.
    """
    ids = [format_id(case) for case in as_subjects(cases(Scale.CPU))]
    return [_track(metric, ids, heading) for metric in METRICS]


def _track(metric: Metric, ids: list[str], heading: str) -> Callable[[str], Any]:
    def track(id: str) -> Any:
        job = Job(parse_id(id), Role.TIMED if metric.type == "time" else Role.CHECKED)
        with Session(Target()) as session:
            record = session.measure(job)
        value = metric.value(record)
        if value is None:
            raise CannotRun(f"{id} is {record.status}, so it has no {metric.name}")
        if record.timing:
            return {"samples": list(record.timing.samples), "number": record.timing.number}
        return value

    track.__name__ = f"track_{metric.name}"
    vars(track).update(
        metric.attributes, params=ids, param_names=[heading], timeout=_TIMEOUT_SECONDS
    )
    return track
