"""Any record that a run could make, through a journal that may be cut anywhere."""

from dataclasses import fields, is_dataclass
from types import UnionType
from typing import get_args, get_origin

from hypothesis import given
from hypothesis import strategies as st

import samples
from gemmwatch.journal.storage import Journal
from gemmwatch.privacy import scrub
from gemmwatch.records.infra import is_infra_failure
from gemmwatch.records.record import Fault, Record, TimeRatio, Timing

PLAIN = {
    int: st.integers(0, 1 << 63),
    float: st.floats(1e-12, 1e12),
    str: st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from('\n\r\x85\u2028"\\')),
}


def _ratio(ordered):
    low, value, high = ordered
    return TimeRatio(value, low, high)


def any_value(kind, **given):
    """From the annotations, so that a new field is covered from the day that it is added."""
    origin, parts = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        made = {field.name: any_value(field.type) for field in fields(kind)}
        if kind is Timing:
            made["samples"] = made["samples"].filter(bool)
        if kind is TimeRatio:
            return st.lists(PLAIN[float], min_size=3, max_size=3).map(sorted).map(_ratio)
        return st.builds(kind, **made | given)
    if origin is UnionType:
        return st.one_of(*map(any_value, parts))
    if origin is tuple:
        return st.lists(any_value(parts[0]), max_size=3).map(tuple)
    if origin is dict:
        return st.dictionaries(*map(any_value, parts), max_size=3)
    return PLAIN[kind] if kind in PLAIN else st.from_type(kind)


RECORDS = any_value(
    Record,
    reason=PLAIN[str].map(scrub),
    stderr=PLAIN[str].map(scrub),
    id=PLAIN[str].filter(lambda id: "\n" not in id),
    sweep=st.just("12-9f3a1c"),
    faults=st.tuples(any_value(Fault)) | st.just(()),
).filter(
    lambda record: (record.faults or record.status != "wrong") and not is_infra_failure(record)
)


def written(folder, records):
    warnings = []
    journal = Journal(folder, warnings.append)
    append = journal.writer(samples.run())
    for record in records:
        append(record)
    return journal, append, warnings


def records_in(journal):
    return [record for entry in journal.entries() for record in entry.records]


def scanned_in(journal):
    batches = (batch for entry in journal.entries() for batch in entry.batches)
    return [record for batch in batches for record in batch.records]


@given(st.lists(RECORDS, max_size=3))
def test_any_record_comes_back_equal(tmp_path_factory, records):
    journal, _, warnings = written(tmp_path_factory.mktemp("journal"), records)
    assert warnings == []
    assert records_in(journal) == [record for record in records if not record.uneventful]
    assert scanned_in(journal) == [record for record in records if record.uneventful]


def test_a_cut_at_any_byte_costs_only_the_line_that_it_tears(tmp_path):
    records = [samples.timed(1.0), samples.wrong("é"), samples.wrong("c")]
    journal, append, warnings = written(tmp_path, records[:2])
    [path] = journal.files()
    whole = path.read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        warnings.clear()
        journal.problems.clear()
        finished = records[: sum(end <= length for end in ends[1:])]
        assert records_in(journal) == finished
        assert len(warnings) == (length not in (0, *ends, *(end + 1 for end in ends)))
        if not 0 < length < ends[0]:
            append(records[2])
            assert records_in(journal) == [*finished, records[2]]
