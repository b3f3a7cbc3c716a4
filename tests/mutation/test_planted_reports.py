import pytest

from command import ROOT
from mutation.wrong import reports

PLANT = """
sys.path.append({tests!r})
from mutation.torch_patches import installed
from mutation.wrong.reports import {name}
planted = installed({name})
if "rank" not in sys.argv:  # a mutant takes no DTensor
    planted.__enter__()
"""

THIN = """
del scanned
whole = cases
def cases(scale):
    found = whole(scale)
    return found[::13] + [case for case in found if case.k == 128 and case.rows % 32 == 0]
"""


@pytest.mark.parametrize("extent", ["slice", pytest.param("whole", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "report"),
    [
        ("M5", "pytorch#181936"),
        pytest.param("RDNA2", "pytorch-mps-rdna2", marks=pytest.mark.slow),
        pytest.param("ROCM", "ROCm/TransformerEngine#580", marks=pytest.mark.slow),
        ("B200", "pytorch#172439"),
    ],
)
def test_check_names_a_planted_report_and_folds_its_cases(gemmwatch, name, report, extent):
    gemmwatch.plant(PLANT.format(tests=str(ROOT / "tests"), name=name))
    op = getattr(reports, name).op
    gemmwatch.clone_suite()
    for rare in ("linear_forms", "grouped_forms", "reports/*vector_bias", "reports/mlx_gather_mm*"):
        for path in gemmwatch.folder.glob(f"correctness/{rare}.py"):
            path.unlink()  # a mutant takes only the usual forms of a call
    if extent == "slice":
        (gemmwatch.folder / "correctness" / "linear_ranks.py").unlink()
        with (gemmwatch.folder / "correctness" / f"{op}.py").open("a") as sweep:
            sweep.write(THIN)
    finished, written = gemmwatch.json("check", "--op", op, "--backend", "torch-cpu")
    statuses = [case["status"] for case in written["cases"]]
    assert finished.code == 1, finished
    assert report in finished.out
    assert "crashed" not in statuses
    assert statuses.count("wrong") >= 4
    assert 1 <= finished.out.count("WRONG") <= 2, finished.out
