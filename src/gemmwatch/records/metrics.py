"""A record as the numbers that asv plots.

asv reads None as failed and NaN as skipped, and plots neither. It must never be given infinity or
anything near it, which makes `asv publish` eat all memory.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gemmwatch.records.record import Record, Status
from gemmwatch.records.severity import severity

LARGEST_ERROR = 1e9


@dataclass(frozen=True)
class Metric:
    name: str
    type: str
    unit: str
    description: str
    of_supported: Callable[[Record], float | None]

    def value(self, record: Record) -> float | None:
        return math.nan if record.status is Status.UNSUPPORTED else self.of_supported(record)

    @property
    def attributes(self) -> dict[str, Any]:
        """As asv's benchmarks have them. Without a version, asv would hash the source."""
        return {
            "type": self.type,
            "unit": self.unit,
            "version": "1",
            "param_names": ["case"],
            "pretty_source": self.description,
            "less_is_better": True,
        }


def _time(record: Record) -> float | None:
    if record.failed:
        return None
    return record.timing.median if record.timing and not record.timing.disturbed else math.nan


def _error(record: Record) -> float | None:
    """At least 1, so that luck on a small case is not a step."""
    if not record.errors:
        return None if record.failed else math.nan
    return min(max(1.0, *record.errors.values()), LARGEST_ERROR)


TIME = Metric(
    "time",
    "time",
    "seconds",
    "Median time per call. A wrong result and a disturbed run have none.",
    _time,
)
VERDICT = Metric(
    "verdict",
    "track",
    "1 right, 2 imprecise, 3 wrong, 4 crashed",
    "1: right. 2: lost precision. 3: wrong structure. 4: crashed.",
    lambda record: int(severity(record)),
)
ERROR = Metric(
    "error",
    "track",
    "times the rounding error",
    "RMS error of the worst output on Gaussian inputs, over that of a correctly rounded result.",
    _error,
)
METRICS = (TIME, VERDICT, ERROR)
COST = Metric(
    "cost",
    "track",
    "times the stock kernel's time",
    "A workaround's time over that of the stock kernel, right or wrong, timed side by side.",
    lambda record: record.cost.value if record.cost else math.nan,
)
"""Only a record under a workaround has one."""
