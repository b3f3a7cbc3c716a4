import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import samples
from gemmwatch.errors import CannotRun
from gemmwatch.journal.storage import FORMAT, Configuration, Journal
from gemmwatch.privacy import scrub
from gemmwatch.records.record import CallPattern, Crash, Record, Role, Status, to_json


def journal_in(folder):
    warnings = []
    return Journal(folder, warnings.append), warnings


def records_in(journal):
    return [record for found in journal.read().values() for record in found.records.values()]


@given(st.text().map(scrub), st.text().map(scrub))
def test_any_scrubbed_text_comes_back_as_it_was_written(tmp_path_factory, reason, stderr):
    journal, warnings = journal_in(tmp_path_factory.mktemp("journal"))
    written = [
        Record("a", Status.CRASHED, reason=reason, stderr=stderr),
        samples.timed(1e-3),
        samples.wrong("b"),
    ]
    append = journal.writer(samples.run())
    for record in written:
        append(record)
    assert (records_in(journal), warnings) == (written, [])


def test_a_file_cut_at_any_byte_keeps_each_finished_record(tmp_path):
    journal, warnings = journal_in(tmp_path)
    append = journal.writer(samples.run())
    for id in "ab":
        append(samples.wrong(id))
    [path] = journal.files()
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        assert len(records_in(journal)) >= whole[:length].count(b"\n") - 1
    assert all(path.name in warning for warning in warnings)


def test_crlf_and_a_byte_order_mark_from_a_checkout_change_nothing(tmp_path):
    journal, warnings = journal_in(tmp_path)
    journal.writer(samples.run())(samples.timed(1.0))
    [path] = journal.files()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert (records_in(journal), warnings) == ([samples.timed(1.0)], [])


def test_sentences_are_interpreted_only_in_format_1(tmp_path):
    journal, _ = journal_in(tmp_path)
    [plain] = samples.wrong().faults
    fault = replace(plain, detail="y[0, 0] is nan, wanted 1", way="in the mean of 64 calls")
    append = journal.writer(samples.run())
    append(samples.wrong(faults=(replace(fault, way=plain.way),)))
    assert not records_in(journal)[0].faults[0].got_nan
    append(samples.wrong("b", faults=(fault,)))
    [path] = journal.files()
    path.write_text(path.read_text().replace(f'"format":{FORMAT}', '"format":1'))
    found = [(record.faults[0].got_nan, record.faults[0].way) for record in records_in(journal)]
    assert found == [(True, CallPattern.FRESH), (True, CallPattern.AVERAGED)]


def test_a_newer_format_is_named_and_the_rest_is_read(tmp_path):
    journal, warnings = journal_in(tmp_path)
    journal.writer(samples.run())(samples.timed(1.0))
    (tmp_path / "future.jsonl").write_text(json.dumps({"format": FORMAT + 1}) + "\n")
    assert len(records_in(journal)) == 1
    assert "future.jsonl is in format" in warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"status":"ok"', '"status":"ok","power":5', "has 'power' from a newer gemmwatch"),
        ('"status":"ok"', '"status":"flaky"', "has 'flaky' from a newer gemmwatch"),
        ('"status":"ok"', '"status":"wrong"', "is damaged (a wrong case should have faults)"),
        (
            '"median":2.0',
            '"median":Infinity',
            "is damaged (timing should hold finite times above 0)",
        ),
        ('"median":2.0', '"median":"2"', "is damaged (timing.median should be a number)"),
        ('"median":2.0', '"median":0', "is damaged (timing should hold finite times above 0)"),
        ('"median":2.0,', "", "is damaged (the key timing.median is missing)"),
        ('"median":2.0', '"median":2.0,"watts":5', "has 'watts' from a newer gemmwatch"),
        ('"median":2.0', '"median"', "is damaged (it is not whole JSON)"),
        ('"y":1.0', '"y":NaN', "is damaged (errors should be finite)"),
        ('"role":"timed"', '"role":"sweep"', "is damaged (sweep should start with its size)"),
        ('"id":"b"', '"id":["b"]', "is damaged (id should be a quoted string)"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_named_and_left_out(tmp_path, old, new, why):
    journal, warnings = journal_in(tmp_path)
    append = journal.writer(samples.run())
    append(samples.timed(1.0))
    append(samples.timed(2.0, "b"))
    [path] = journal.files()
    path.write_text(new.join(path.read_text().rsplit(old, 1)))
    assert records_in(journal) == [samples.timed(1.0)]
    assert warnings == [f"line 3 of {path} {why}, and is skipped"]
    assert journal.problems == [f"line 3 of test/{path.name} {why}, and is skipped"]


@pytest.mark.parametrize(
    "field", [{"machine": "../up"}, {"build": "latest"}, {"started": "today"}, {"commit": None}]
)
def test_a_run_without_a_place_in_history_is_named_and_left_out(tmp_path, field):
    journal, warnings = journal_in(tmp_path)
    header = {"format": FORMAT, "run": to_json(samples.run()) | field}
    (tmp_path / "odd.jsonl").write_text(json.dumps(header) + "\n")
    assert journal.read() == {}
    assert "odd.jsonl does not start with a run" in warnings[0]


def test_a_file_of_damaged_lines_is_reported_in_a_few(tmp_path):
    journal, warnings = journal_in(tmp_path)
    journal.writer(samples.run())(samples.timed(1.0))
    [path] = journal.files()
    path.write_text(path.read_text() + "<<<<<<<\n" * 500)
    assert len(records_in(journal)) == 1
    assert len(warnings) == 4 and warnings[-1].startswith("500 lines of")


def test_the_later_run_wins_but_only_within_one_setup(tmp_path):
    journal, _ = journal_in(tmp_path)
    journal.writer(samples.run(started="2026-01-02T00:00:00"))(samples.timed(2.0))
    journal.writer(samples.run(started="2026-01-01T00:00:00"))(samples.timed(1.0))
    journal.writer(samples.run(setup=Configuration(2, 1, {})))(samples.timed(3.0))
    assert sorted(record.timing.median for record in records_in(journal)) == [2.0, 3.0]


def test_a_folder_that_cannot_be_written_is_an_error_that_names_it(tmp_path):
    (tmp_path / "file").touch()
    journal, _ = journal_in(tmp_path / "file" / "results")
    with pytest.raises(CannotRun, match="cannot write results in"):
        journal.require_writable()


@pytest.mark.parametrize(("count", "lines"), [(100, 104), (12_000, 5)])
def test_a_large_file_packs_its_sweeps_and_loses_nothing(tmp_path, count, lines):
    def swept(m, sweep, status=Status.OK):
        return Record(f"linear:m={m},n=8,k=8,dtype=fp32", status, Role.SWEEP, sweep, reason="a\nb")

    crashed = replace(swept(0, "9-b"), status=Status.CRASHED, crash=Crash.DIED)
    records = [*(swept(m, f"{count}-a") for m in range(count)), swept(1, "9-b"), crashed]
    records.append(samples.timed(1.0))
    journal = Journal(tmp_path, pytest.fail)
    journal.writer(samples.run())(*records)
    journal.pack()
    [entry] = Journal(tmp_path, pytest.fail).entries()
    assert entry.records == records
    assert len(journal.files()[0].read_text().splitlines()) == lines
