"""Sides are measured on real torch and MLX, some under a changed kernel."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

import samples
from gemmwatch.backends.opening import open_backend
from gemmwatch.commands.drift.kernels.comparison import compare_sides
from gemmwatch.commands.drift.kernels.output import as_json, as_text
from gemmwatch.commands.drift.kernels.sources import BuildRecords, read_sides
from gemmwatch.errors import CannotRun
from gemmwatch.journal.storage import Journal
from gemmwatch.worker.measuring import measure

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CASE = "linear:m=64,n=64,k=2048,dtype=fp32,grad=none"
LINEAR = torch.nn.functional.linear


def side(*ids, linear=LINEAR, backend="torch-cpu"):
    opened = open_backend(backend)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "linear", linear)
        records = {id: measure(opened, id, 0, lambda: None)[0] for id in ids or [CASE]}
    return BuildRecords(backend, opened.device.describe(), records)


def exactly(x, w, b):
    return (x.double() @ w.double().t()).to(x.dtype)


def in_order(order):
    return lambda x, w, b: LINEAR(x[..., (picked := order(x.shape[-1]))], w[:, picked], b)


def wrong(x, w, b):
    return LINEAR(x[..., 1:], w[:, 1:], b)


def verdict(first, second):
    [drift] = compare_sides(first, second)
    return drift.verdict, drift.sides


def test_each_verdict_and_the_side_it_falls_on():
    stock, broken = side(), side(linear=wrong)
    assert verdict(stock, side()) == ("identical", ())
    assert verdict(stock, side(linear=exactly)) == ("rounding", ())
    assert verdict(stock, side(backend="mlx"))[0] in ("identical", "rounding")
    assert verdict(stock, broken) == ("beyond", ("B",))
    assert verdict(broken, broken) == ("beyond", ("A", "B"))
    assert verdict(side(linear=lambda *operands: 1 / 0), stock) == ("crashed", ("A",))
    random = side(linear=in_order(torch.randperm))
    assert verdict(random, stock) == ("varies", ("A",))
    text = as_text([random, stock], compare_sides(random, stock), [])
    assert "y: varies from call to call on A" in text and "Bits vary from call to call on A" in text


def test_ulps_are_counted_at_the_typical_size_of_a_sum():
    def nudged(x, w, b):
        """Sums of 2,048 terms are typically 45, where the spacing is 2^-18."""
        y = exactly(x, w, b)
        gaussian = not torch.equal(y, y.round()) and bool(w.all()) and x.min() < 0
        return y + 3 * 2**-18 * (y.abs() < 60) if gaussian and y.abs().max() < 400 else y

    [drift] = compare_sides(side(linear=exactly), side(linear=nudged))
    assert drift.outputs["y"].ulps == pytest.approx(3, abs=0.3)


def test_a_difference_outside_the_sample_is_still_a_difference():
    def one_flipped(x, w, b):
        y = exactly(x, w, b)
        if y.numel() > 1 and y[0, 1] != y[0, 1].round() and y[0, 1].abs() > 1:
            y[0, 1] = torch.nextafter(y[0, 1], torch.tensor(0.0))
        return y

    sides = side(linear=exactly), side(linear=one_flipped)
    [drift] = drifts = compare_sides(*sides)
    assert (drift.verdict, drift.outputs["y"].differing) == ("rounding", 0)
    assert "other bits, in none of 8 sampled values" in as_text(sides, drifts, [])


def test_different_inputs_are_refused():
    small = "linear:m=2,n=3,k=8,dtype=bf16"
    first = side(CASE, small)
    record = first.records[CASE]
    moved = replace(record, fingerprint=replace(record.fingerprint, inputs="0" * 8))
    second = replace(first, records=first.records | {CASE: moved})
    assert [drift.verdict for drift in compare_sides(first, second)] == ["refused", "identical"]
    with pytest.raises(CannotRun, match="fed different inputs"):
        compare_sides(first, replace(first, records={CASE: moved}))


def test_many_cases_fold_into_one_row_for_each_kernel():
    ids = [f"linear:m={m},n=16,k=512,dtype=fp32,grad=none" for m in range(1, 15)]
    ids += ["grouped_mm:m=3+0+40,n=8,k=8,dtype=fp32", "nvfp4_quantize:m=4,k=32,dtype=fp32"]

    def wrong_at_five(x, w, b):
        return (wrong if len(x) == 5 else exactly)(x, w, b)

    sides = side(*ids[:-1], linear=wrong_at_five), side(*ids, backend="mlx")
    drifts = compare_sides(*sides)
    text = as_text(sides, drifts, [])
    [row] = [line.split() for line in text.splitlines() if line.startswith("linear fp32")]
    assert row[2:7] == ["0", "13", "0", "1", "0"]
    assert f"Beyond the bound on A, in 1 case\n  {ids[4]}" in text
    assert "not compared (1 case): measured only on B" in text
    document = json.loads(json.dumps(as_json(sides, drifts), allow_nan=False))
    assert [case["id"] for case in document["cases"]] == ids
    assert np.isfinite(document["cases"][-2]["outputs"]["dw"]["ulps"])


@pytest.fixture
def journal(tmp_path):
    record = side("linear:m=2,n=3,k=8,dtype=bf16").records.popitem()[1]
    for machine, build in (
        ("m3", "1.9"),
        ("m3", "1.10"),
        ("m3", "2.0"),
        ("m5", "1.10"),
        ("m5", "1.9"),
    ):
        write = Journal(tmp_path, pytest.fail).writer(samples.run(build, machine=machine))
        write(record)
        write(samples.wrong(record.id, workaround="patched"))
    return tmp_path


@pytest.mark.parametrize(
    ("names", "sources"),
    [
        (["m3"], ["m3/mlx/2.0"]),
        (["m3", "m5"], ["m3/mlx/1.10", "m5/mlx/1.10"]),
        (["m3/1.9", "mlx/m3"], ["m3/mlx/1.9", "m3/mlx/2.0"]),
        (["2.0"], ["m3/mlx/2.0"]),
    ],
)
def test_a_side_in_the_journal_is_its_newest_build_without_workarounds(journal, names, sources):
    sides = read_sides(names, journal)
    assert [each.source for each in sides] == sources
    assert not any(record.failed for each in sides for record in each.records.values())


def test_one_file_of_a_journal_is_a_side_as_windows_saves_it(capsys, journal):
    [path] = journal.glob("m3/*-2.0-*")
    sent = journal / "sent.jsonl"
    sent.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    first, second = read_sides([str(path), str(sent)], journal / "none")
    assert capsys.readouterr().err == ""
    assert first.records == second.records and len(first.records) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1.9", None, "has runs on m3/mlx, m5/mlx"),
        ("m5/2.0", None, "no run of m5 with 2.0"),
        ("m33", None, "did you mean 'm3'"),
        ("absent.json", None, "No such file"),
        ("cut.json", '{"platform": {', "not whole JSON"),
        ("tokens.json", '{"tokens": []}', "holds no cases"),
        ("empty.jsonl", "", "holds no run"),
    ],
)
def test_a_bad_side_is_refused_with_its_cause(journal, monkeypatch, name, content, message):
    monkeypatch.chdir(journal)
    if content is not None:
        (journal / name).write_text(content)
    with pytest.raises(CannotRun, match=message):
        read_sides([name], journal)


def test_two_files_of_check_tell_which_side_is_wrong_and_where_bits_change(gemmwatch):
    gemmwatch.plant("""
        import mlx.core as mx
        real = mx.matmul
        def matmul(x, w):
            if x.dtype == mx.bfloat16:
                return real(x, w) + 1
            return real(x[:, ::-1], w[::-1]) if len(x) >= 24 else real(x, w)
        mx.matmul = matmul
    """)
    check = "check", CASE, CASE.replace("fp32", "bf16"), "--backend", "mlx", "--json"
    gemmwatch(*check, "planted.json")
    (gemmwatch.folder / "planted" / "sitecustomize.py").unlink()
    gemmwatch(*check, "stock.json")

    both, found = gemmwatch.json("drift", "kernels", "stock.json", "planted.json")
    assert both.code == 1 and found["counts"] == {"rounding": 1, "beyond": 1}
    assert both.out.endswith("2 cases: 1 within rounding, 1 beyond the bound on B.\n")
    assert "bits change at M = 24 " in both.out
    alone = gemmwatch("drift", "kernels", "stock.json")
    assert alone.code == 0 and "the same bits throughout" in alone.out
    refused = gemmwatch("drift", "kernels", "stock.json", "--json", "stock.json")
    assert refused.code == 2 and "is an input too, and would be lost" in refused.err


def sent(folder, platform=(), **case):
    """A file as another person might send it."""
    own = side("linear:m=2,n=3,k=8,dtype=bf16")
    cases = [asdict(record) | case for record in own.records.values()]
    document = {"platform": asdict(own.platform) | dict(platform), "cases": cases}
    (folder / "sent.json").write_text(json.dumps(document))
    return read_sides([str(folder / "sent.json")], folder)


def test_text_in_another_persons_file_cannot_steer_the_terminal(tmp_path):
    hostile = "\x1b[2J\n1 case: 1 bit-identical."
    sides = sent(tmp_path, {"device": hostile}, status="crashed", reason=hostile)
    text = as_text(sides, [], [])
    assert "\x1b" not in text and "\n1 case" not in text


@pytest.mark.parametrize(
    "damage",
    [
        {"id": 5},
        {"status": "wrong"},
        {"fingerprint": {"inputs": "0", "outputs": []}},
        {"batches": {"every": "many", "largest": 2}},
        {"platform": {"switches": None}},
    ],
)
def test_a_file_with_damaged_values_is_refused(tmp_path, damage):
    with pytest.raises(CannotRun, match="holds no cases that this gemmwatch can read"):
        sent(tmp_path, **damage)
