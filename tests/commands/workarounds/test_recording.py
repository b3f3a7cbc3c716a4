"""Workarounds in `run`, `compare` and `bisect`."""

import pytest

import planted
from gemmwatch.journal.storage import Journal
from loopback import Index
from planted import CASE

SUMS = "nvfp4:m=4,n=32,k=256,dtype=bf16,quantized=w"
RUN = ("run", "--host", "mlx", "--build", "0.32.4")
THROUGH_OPERATOR = "import mlx.core as mx\nmx.matmul = lambda x, w: x @ w\n"


def records(gemmwatch):
    [found] = Journal(gemmwatch.folder / "results", pytest.fail).read().values()
    return {(r.id, r.role, r.workaround): r for r in found.records.values()}


@pytest.fixture
def small_suite(gemmwatch):
    """One report, its workaround and one benchmark."""
    gemmwatch.clone_suite()
    for pattern in ("benchmarks/*.py", "correctness/*.py", "correctness/reports/*.py"):
        for path in gemmwatch.folder.glob(pattern):
            if path.stem != "mlx_nvfp4_sums_in_half":
                path.unlink()
    (gemmwatch.folder / "benchmarks/one.py").write_text(
        f"from gemmwatch.ops.ids import parse_id\ncases = lambda scale: [parse_id({SUMS!r})]\n"
    )


def test_run_records_a_workaround_beside_the_stock_kernel(gemmwatch, small_suite):
    finished = gemmwatch(*RUN, "--fail-on", "new")
    assert (finished.code, "nvfp4_in_fp32: needed" in finished.out) == (0, True), finished
    stock, patched = (records(gemmwatch)[SUMS, "timed", name] for name in ("", "nvfp4_in_fp32"))
    assert (stock.status, stock.timing, patched.status) == ("wrong", None, "ok")
    assert patched.timing and patched.errors["y"] < stock.errors["y"]
    assert patched.cost.low <= patched.cost.value <= patched.cost.high and not stock.cost
    assert "all already recorded" in gemmwatch(*RUN).out


def test_a_workaround_that_does_not_load_is_no_verdict_on_the_build(gemmwatch, small_suite):
    patch = gemmwatch.folder / "correctness/workarounds/nvfp4_in_fp32.py"
    patch.write_text("import mlx.absent\n")
    finished = gemmwatch("run", "--host", "mlx", "--build", "0.32.5")
    assert (finished.code, "nvfp4_in_fp32: breaks something else" in finished.out) == (0, True)
    assert "mlx.absent" in records(gemmwatch)[SUMS, "timed", "nvfp4_in_fp32"].reason


def test_records_outlive_a_comment_in_a_patch_but_not_an_edit(gemmwatch):
    def run(source):
        (gemmwatch.folder / "patch.py").write_text(source)
        finished = gemmwatch(*RUN, CASE, "--workaround", "patch.py")
        return finished.code, "already recorded" in finished.out

    assert run(THROUGH_OPERATOR) == (0, False)
    assert run(f"# why\n{THROUGH_OPERATOR}") == (0, True)
    assert run(THROUGH_OPERATOR.replace("x @ w", "x @ w + 1")) == (1, False)
    stock = gemmwatch(*RUN, CASE)
    assert (stock.code, "already recorded" in stock.out) == (0, False)


def test_compare_and_bisect_patch_every_build_and_keep_their_records_apart(gemmwatch, tmp_path):
    (gemmwatch.folder / "patch.py").write_text(THROUGH_OPERATOR)
    gemmwatch.variables["GEMMWATCH_CACHE"] = str(tmp_path / "cache")
    with Index(tmp_path / "index") as index:
        index.write_host(gemmwatch)
        ends = index.add_nightly(0, ""), index.add_nightly(1, planted.WRONG)
        for command in ("bisect", "compare"):
            asked = command, *ends, CASE, "--host", "night"
            assert len(gemmwatch.json(*asked)[1]["changes"]) == 1
            assert gemmwatch.json(*asked, "--workaround", "patch.py")[1]["changes"] == []
