import pytest
from markdown_it import MarkdownIt

from gemmwatch import parse_id
from gemmwatch.records.record import Crash, Record, Status
from history.histories import A, B, add, night, right, timed, wrong

HOSTILE = "<img src=x> | *bold* [link](https://example.com) `code` \x1b[31m\n# heading"


def test_the_terminal_shows_each_machine_and_what_changed(gemmwatch, journal):
    for number in range(6):
        failing = wrong(A) if number == 5 else right(A)
        add(journal, night(number), failing, timed(1.0 + (number > 2), B, emulated=True))
    add(journal, night(0), machine="idle", started="2026-01-01T09:00:00+00:00")
    finished = gemmwatch("status")
    assert (finished.code, finished.err) == (0, "")
    busy, idle, broken, slower = finished.out.split("\n\n")
    assert "✓ Right" in idle and "Stopped reporting" in idle and "5 builds behind" in idle
    assert "✕ Wrong (emulated)" in busy and "Stopped" not in busy
    assert broken.startswith("Newly wrong") and f"git:v{night(4)} git:v{night(5)} {A}" in broken
    assert slower.startswith("Newly slower") and "2.0× slower" in slower


def test_text_from_results_stays_text_in_markdown_and_in_the_terminal(gemmwatch, journal):
    add(journal, "1.0", right(A), right("linear:`x`"))
    add(journal, "1.1", Record(A, Status.CRASHED, reason=HOSTILE), wrong("linear:`x`"))
    markdown = gemmwatch("status", "--markdown").out
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    assert (
        page.count("<td>") == 2
        and "<strong>✕ Wrong</strong>" in page
        and "1 crashed, 1 wrong" in page
    )
    assert "&lt;img src=x&gt; | *bold* [link](https://example.com) `code`" in page
    assert "<code>linear:`x`</code>" in page and "<h1>" not in page
    assert '<a href="https://github.com/example/library/compare/v1.0...v1.1">' in page
    assert "\x1b" not in gemmwatch("status").out + markdown


def test_what_cannot_be_read_is_named_in_the_summary(gemmwatch, journal):
    add(journal, "1.0")
    (journal.folder / "future.jsonl").write_text('{"format": 99}\n')
    finished = gemmwatch("status", "--markdown", "--host", "mlx")
    assert "future.jsonl is in format 99" in finished.out and "future.jsonl" in finished.err


def test_no_results_and_an_unknown_host_are_errors_that_say_what_to_do(gemmwatch, journal):
    finished = gemmwatch("status")
    assert finished.code == 2 and "nox -s bench-cpu" in finished.err
    add(journal, "1.0")
    finished = gemmwatch("status", "--host", "mxl")
    assert finished.code == 2 and "did you mean 'mlx'" in finished.err


def test_fail_on_new_passes_a_known_fault_and_an_unsure_slowdown(gemmwatch, journal):
    known = "linear:m=2x3,n=8,k=0,dtype=fp32,bias=1"
    reason = "ValueError: [reshape] Cannot infer the shape of an empty array"
    add(journal, "0.32.3", timed(1.0, B))
    add(
        journal,
        "0.32.4",
        timed(2.0, B),
        Record(known, Status.CRASHED, reason=reason, crash=Crash.RAISED),
    )
    finished, found = gemmwatch.json("status", "--fail-on", "new")
    [series] = found["series"]
    assert [each["known"] for each in series["ops"]["linear"]["findings"]] == [
        "mlx-addmm-rejects-empty-k"
    ]
    assert (finished.code, series["build"]) == (0, "0.32.4")
    assert [c["sure"] for c in found["changes"] if c["direction"] == "slower"] == [False]
    assert gemmwatch("status", "--fail-on", "any").code == 1
    add(journal, "0.32.5", wrong(A))
    assert (gemmwatch("status", "--fail-on", "new").code, gemmwatch("status").code) == (1, 0)


@pytest.mark.slow
def test_the_real_history_of_mlx_s_nvfp4_is_told_as_it_happened(gemmwatch):
    gemmwatch("run", "--host", "mlx", "--op", "nvfp4", "--builds", "0.30.1..0.30.4")
    finished, found = gemmwatch.json("status")
    first = {it["known"]: it for it in found["changes"] if it["after"] == "0.30.3"}
    assert {name: change["direction"] for name, change in first.items()} == {
        "mlx-nvfp4-decoded-as-mxfp4": "fixed",
        "mlx-nvfp4-overruns-odd-blocks": "fixed",
        "mlx-nvfp4-sums-in-half": "broken",
    }
    # The case to bisect must not have the overrun too.
    assert parse_id(first["mlx-nvfp4-decoded-as-mxfp4"]["next"].split()[4]).k % 32 == 0
    for doubt in ("partly", "not rechecked", "intermittent"):
        assert doubt not in finished.out.lower()
