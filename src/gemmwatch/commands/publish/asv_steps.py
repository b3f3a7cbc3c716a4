"""Give asv's graphs of times the steps that are sure, in place of those that it has fitted.

Its list of benchmarks, its regressions and its feed all read these steps.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

from asv.graph import Graph

from gemmwatch.commands.publish.asv_export import benchmark_of, build_id, label_of, params_of
from gemmwatch.commands.publish.board.series_history import SeriesHistory
from gemmwatch.records.metrics import COST, TIME

Jump = tuple[int, int, float]
"""The revisions before and after it, and the ratio of the times."""


def replace_steps(
    histories: Sequence[SeriesHistory], repo: Any, benchmarks: Any, graphs: Any
) -> None:
    jumps = _jumps(histories, repo)
    for path, graph in graphs:
        name = path.rpartition("/")[2]
        if "summary" not in graph.params and name.endswith((TIME.name, COST.name)):
            data = graph.get_data()
            # asv has no way to set them, and its plugins' regressions read them from here.
            graph._steps = [
                _levels([(at, row[column]) for at, row, _ in data], jumps[path, label])
                for column, label in enumerate(benchmarks[name]["params"][0])
            ]


def _jumps(histories: Sequence[SeriesHistory], repo: Any) -> dict[tuple[str, str], list[Jump]]:
    """By a graph's path and a line's label."""
    found = defaultdict(list)
    for history in histories:
        for change in history.changes:
            if not (change.of_speed and change.sure) or change.confounders:
                continue
            ends = change.before, change.after
            ids = [build_id(history.series.package, snapshot.build) for snapshot in ends]
            before, after = map(repo.get_revisions(ids).get, ids)
            for move in change.moves:
                record, run = change.after.records[move.id, ""], change.after.origin((move.id, ""))
                params = params_of(run) | {"branch": repo.get_branch_name(None)}
                path = Graph.get_file_path(params, benchmark_of(record.op, TIME))
                found[path, repr(label_of(record))].append((before, after, move.ratio))
    return found


def _levels(points: list[tuple[int, float | None]], jumps: list[Jump]) -> list[tuple[Any, ...]]:
    """As asv has them: first revision, last revision + 1, value, least value and scatter.

    The levels differ by exactly the jumps' ratios, and one of them is the median of its times.
    """
    drawn = [(at, seconds) for at, seconds in points if seconds]
    if not drawn:
        return []
    jumps = sorted(jumps, key=lambda jump: jump[1])
    starts = [min([drawn[0][0], *(before for before, _, _ in jumps)])]
    ends, factors = [], [1.0]
    for before, after, ratio in jumps:
        ends.append(max(before, starts[-1]) + 1)
        starts.append(after)
        factors.append(factors[-1] * ratio)
    ends.append(max(drawn[-1][0], starts[-1]) + 1)
    level = bisect(starts, drawn[-1][0]) - 1
    base = median(seconds for at, seconds in drawn if at >= starts[level]) / factors[level]
    levels = zip(starts, ends, factors, strict=True)
    return [(start, end, base * factor, base * factor, 0.0) for start, end, factor in levels]
