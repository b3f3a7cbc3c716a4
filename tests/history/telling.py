"""What the overview says of a made-up history."""

from gemmwatch.history.finding_keys import FindingIndex
from gemmwatch.history.overview import summarise
from gemmwatch.history.series import series_of
from gemmwatch.journal.storage import Configuration
from gemmwatch.ops.ids import parse_id
from gemmwatch.output.history import cell_text, change_text
from gemmwatch.suite.reports import Report
from history.histories import A, add, right, wrong

REPORT = Report(
    name="known#1",
    title="one row is wrong",
    cases=[parse_id(A)],
    workarounds=("patch",),
    ops=("linear",),
    trigger=lambda case: case.rows == 1,
    outputs=("y",),
    backend="mlx",
    first_good="1.5",
)
OTHER_SETUP = Configuration(2, 1, {})


def only_series(journal):
    [series] = series_of(journal.entries())
    return series


def summary_of(journal, reports=()):
    return summarise(only_series(journal), FindingIndex(reports))


def cell_of(journal, reports=()):
    return cell_text(summary_of(journal, reports).cells["linear"])


def news_of(journal, reports=()):
    return [change_text(change) for change in summary_of(journal, reports).news]


def told(journal):
    return [(text.label, text.span) for text in news_of(journal)]


def add_pattern(journal, pattern, failure=None):
    for minor, letter in enumerate(pattern):
        add(journal, f"1.{minor}", right() if letter == "." else failure or wrong())
