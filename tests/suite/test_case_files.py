import pytest

from gemmwatch.errors import CannotRun
from gemmwatch.ops.ids import format_id
from gemmwatch.suite.case_files import read_cases

IDS = ["linear:m=2x13,n=8,k=16,dtype=bf16,bias=1", "grouped_mm:m=3+0+5,n=8,k=16,dtype=fp32"]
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
