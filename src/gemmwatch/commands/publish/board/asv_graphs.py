"""What the board takes from asv's own graphs: their steps, and their addresses."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlencode

from asv.graph import Graph

from gemmwatch.commands.publish.asv_export import benchmark_of, build_id, label_of, params_of
from gemmwatch.history.series import Series
from gemmwatch.history.steps import Timed
from gemmwatch.records.metrics import METRICS, TIME
from gemmwatch.records.record import Record


class AsvGraphs:
    def __init__(self, repo: Any, benchmarks: Any, graphs: Any) -> None:
        self._repo, self._graphs = repo, dict(iter(graphs))
        self._columns = {
            name: {label: column for column, label in enumerate(benchmark["params"][0])}
            for name, benchmark in benchmarks.items()
        }

    def fit(self, points: Sequence[Timed]) -> list[int]:
        """asv has just fitted the whole history, which would take as long to do again."""
        record = points[0].record
        name, run = benchmark_of(record.op, TIME), points[0].snapshot.origin((record.id, ""))
        params = params_of(run) | {"branch": self._repo.get_branch_name(None)}
        graph = self._graphs.get(Graph.get_file_path(params, name))
        column = self._columns.get(name, {}).get(repr(label_of(record)))
        if graph is None or column is None:
            return []

        def revision(point: Timed) -> int:
            id = build_id(run.platform.package, point.snapshot.build)
            return int(self._repo.get_revisions([id])[id])

        starts = {bisect_left(points, left, key=revision) for left, *_ in graph.get_steps()[column]}
        return sorted(starts - {0, len(points)})

    def links(self, series: Series, records: Iterable[Record]) -> dict[str, str]:
        """By metric, the graph of one case with its workarounds, if asv has it."""
        labels = {(record.op, repr(label_of(record))) for record in records}
        chosen = [("machine", series.machine), ("host", series.host), ("line", str(series.kind))]
        links = {}
        for metric in METRICS:
            named = sorted((benchmark_of(op, metric), label) for op, label in labels)
            if drawn := [label for name, label in named if label in self._columns.get(name, ())]:
                query = urlencode([*chosen, *(("p-case", label) for label in drawn)])
                links[metric.name] = f"asv.html#{named[0][0]}?{query}"
        return links
