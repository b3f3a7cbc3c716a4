"""Set a user's kernel beside the framework's own, on the same cases."""

from collections.abc import Sequence
from dataclasses import replace

from gemmwatch.commands.compare.comparison import Comparison, Pair, paired
from gemmwatch.ops.cases import Subject
from gemmwatch.output import markdown, wording
from gemmwatch.output.tables import aligned
from gemmwatch.records.record import Record, Role, Status
from gemmwatch.records.severity import describe
from gemmwatch.runner.exclusion import exclusive
from gemmwatch.runner.outcome import require_judged
from gemmwatch.runner.session import Session
from gemmwatch.suite.loading import Suite
from gemmwatch.words import duration


def beside_framework(own: Session, suite: Suite, given: Sequence[Subject]) -> Comparison:
    """Without `given`, the cases are the benchmarks, moved inside the kernel's limits."""
    target = replace(own.target, backend=own.platform.backend, kernels=(), package=None)
    suite = own.suite_for_kernels(suite)
    timed = suite.jobs(given) if given else suite.benchmarks(own.platform.scale, Role.CHECKED)
    with Session(target, own.timeout) as stock, exclusive():
        names = stock.platform.package, own.platform.kernels
        return Comparison(names, stock.platform, paired(stock, own, timed, timed))


def exit_code(comparison: Comparison) -> int:
    """A kernel may be slower than the framework's, but not wrong."""
    records = [pair.after for pair in comparison.pairs]
    require_judged(records)
    return int(any(record.failed for record in records))


def as_table(comparison: Comparison, in_markdown: bool) -> str:
    stock, own = comparison.names
    heading = ["case", stock, own, "speed-up (95% CI)", f"error of {stock}", f"error of {own}"]
    rows = [_row(pair) for pair in comparison.pairs]
    if in_markdown:
        cells = ([markdown.code(row[0]), *map(markdown.plain, row[1:])] for row in rows)
        table = markdown.table([*map(markdown.plain, heading)], cells)
    else:
        table = "\n".join(aligned([heading, *rows], left=[0]))
    right = sum(pair.after.status is Status.OK for pair in comparison.pairs)
    title = f"{own} beside {wording.heading(comparison.platform)}"
    notes = (
        f"{own} is right on {right} of {wording.count(len(rows), 'case')}. An error is the RMS "
        "error on Gaussian inputs over that of a correctly rounded result, so 1 is the least."
    )
    reasons = {pair.after.reason: None for pair in comparison.pairs if pair.after.reason}
    escaped = markdown.plain if in_markdown else str
    return "\n\n".join([escaped(title), table, *map(escaped, [notes, *reasons])])


def _row(pair: Pair) -> list[str]:
    sides = pair.before, pair.after
    if ratio := pair.ratio:
        faster = f"{1 / ratio.value:.3g}× ({1 / ratio.high:.3g} to {1 / ratio.low:.3g})"
        times = [*map(duration, ratio.seconds), faster]
    else:
        times = [*("not timed" if r.status is Status.OK else describe(r) for r in sides), ""]
    return [pair.after.id, *times, *map(_error, sides)]


def _error(record: Record) -> str:
    return f"{max(record.errors.values()):.3g}" if record.errors else ""
