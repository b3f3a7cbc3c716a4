import pytest

from gemmwatch.errors import CannotRun
from gemmwatch.ops.ids import MAX_STEPS, format_id, parse_id
from gemmwatch.ops.validity import MAX_DIMENSIONS
from gemmwatch.suite.case_files import read_cases

IDS = ["linear:m=2x13,n=8,k=16,dtype=bf16,bias=1", "grouped_mm:m=3+0+5,n=8,k=16,dtype=fp32"]
MOST_GROUPS = "grouped_mm:m=1048576of0,n=1,k=1,dtype=bf16"
TYPED = """\ufeff# our model, größer\r
\r
\t Linear: m = 2 x 13, n=8, k=16, dtype=torch.bfloat16, bias=True,  # head\r
grouped_mm:m=3 + 0 + 5,\u00a0k=16,n=8,dtype=torch.float\r
   \r
linear:m=2x13,n=8,k=16,dtype=bfloat16,bias=1"""


def test_a_file_as_people_type_it_runs_each_case_once(gemmwatch):
    (path := gemmwatch.folder / "my cases.txt").write_bytes(TYPED.encode())
    assert [format_id(case) for case in read_cases(path)] == [*IDS, IDS[0]]
    finished, found = gemmwatch.json("check", IDS[0], "--cases", path, "--backend", "mlx")
    assert (finished.code, [case["id"] for case in found["cases"]]) == (0, IDS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# nothing\n\n", "holds no cases"),
        (b"# a\r\n\r\nlinear:m=1,n=1,k=1,dtype=torch.float64", "line 3: .*'torch.float64'"),
        (IDS[0].encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (path := tmp_path / "cases.txt").write_bytes(content)
    with pytest.raises(CannotRun, match=message):
        read_cases(path)


@pytest.mark.parametrize(
    ("text", "times", "message"),
    [
        ("# a comment\n", 1 << 21, "larger than 16 MiB"),
        (f"{IDS[0]}\n", 100_001, "more than 100,000 cases"),
        (f"{IDS[0]}/", 100_000, "line 1: a sequence can have at most 10,000 steps"),
        (f"{MOST_GROUPS}\n", 1000, "line 17: .* at most 16,777,216 groups in all"),
        (f"{MOST_GROUPS}/", 1000, "line 1: .* at most 16,777,216 groups in all"),
    ],
)
def test_a_file_beyond_a_limit_is_refused(tmp_path, text, times, message):
    (path := tmp_path / "cases.txt").write_text(text * times + IDS[0])
    with pytest.raises(CannotRun, match=message):
        read_cases(path)


def test_a_stream_without_end_is_refused(gemmwatch):
    gemmwatch.wrapper = ["sh", "-c", 'ulimit -v 4000000; exec "$@"', "sh"]
    finished = gemmwatch("check", "--cases", "/dev/zero")
    assert (finished.code, "larger than 16 MiB" in finished.err) == (2, True), finished


def test_the_replay_of_a_history_may_be_longer_than_a_typed_sequence():
    assert len(parse_id("/".join([IDS[0]] * (MAX_STEPS + 1))).steps) == MAX_STEPS + 1


def test_the_most_dimensions_run_and_more_are_refused(gemmwatch):
    deepest = "x".join(["1"] * (MAX_DIMENSIONS - 2) + ["2", "3"])
    ids = [
        f"linear:m={deepest},n=8,k=16,dtype=fp32,bias=1,x=permuted,dy=sliced",
        f"nvfp4:m={deepest},n=8,k=32,dtype=fp32,quantized=w",
        f"nvfp4_quantize:m={deepest},k=32,dtype=fp32",
    ]
    finished, found = gemmwatch.json("check", *ids, "--backend", "mlx")
    assert [case["status"] for case in found["cases"]] == ["ok"] * 3, finished
    for m, limit in (("x".join("1" * 70), "30 dimensions"), (f"0x{10**10}x{10**10}", "1e+18")):
        finished = gemmwatch("check", f"linear:m={m},n=8,k=8,dtype=fp32", "--backend", "mlx")
        assert (finished.code, f"at most {limit}" in finished.err) == (2, True), finished
