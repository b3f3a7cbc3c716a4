import pytest
import torch

from gemmwatch.backends.opening import open_backend
from gemmwatch.worker.measuring import measure

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def faults_with(monkeypatch, damage, id):
    real = torch.nn.functional.linear
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *operands: damage(real(*operands)))
    return measure(open_backend("torch-cpu"), id, 0, lambda: None)[0].faults


@pytest.mark.parametrize("row", [100, 200, 300])
def test_a_steady_loss_in_rows_that_samples_may_miss_is_precision(monkeypatch, row):
    def damage(y):
        y[row : row + 12] = y[row : row + 12].bfloat16()
        return y

    [fault] = faults_with(monkeypatch, damage, "linear:m=600,n=600,k=32,dtype=fp32,grad=none")
    assert fault.kind == "precision"


def test_a_single_strike_on_a_real_valued_probe_is_structure(monkeypatch):
    strikes = [1]

    def damage(y):
        return y + strikes.pop() if strikes and not torch.equal(y, y.round()) else y

    [fault] = faults_with(monkeypatch, damage, "linear:m=4,n=4,k=8,dtype=fp32,grad=none")
    assert (fault.kind, fault.probe, fault.failed_calls) == ("structure", "Gaussian", 1)


def test_a_long_sum_of_equal_terms_may_round_one_way_throughout(monkeypatch):
    id = "linear:m=1x31,n=8081,k=4,dtype=fp32,bias=1,b=broadcast,dy=scalar,w=broadcast"
    assert faults_with(monkeypatch, lambda y: y, id) == ()


def test_the_map_shows_one_wrong_tile(monkeypatch):
    def damage(y):
        y[16:24, 96:112] += 1
        return y

    [fault] = faults_with(monkeypatch, damage, "linear:m=64,n=128,k=8,dtype=fp32,grad=none")
    assert fault.map.split("/") == ["0" * 16] * 4 + ["0000000000009900"] * 2 + ["0" * 16] * 10


def test_the_map_of_a_sampled_output_gives_the_share_of_the_values_that_were_judged(monkeypatch):
    id = "linear:m=256,n=1536,k=64,dtype=fp32,grad=none"
    [fault] = faults_with(monkeypatch, lambda y: y.bfloat16().float(), id)
    digits = [int(digit) for digit in fault.map if digit != "/"]
    assert fault.wrong_elements < 256 * 1536 / 50 and sum(digits) > 5 * len(digits)


def test_the_map_shows_one_wrong_column_as_its_share_rounded_up(monkeypatch):
    def damage(y):
        y[..., 21] += 1
        return y

    [fault] = faults_with(monkeypatch, damage, "linear:m=2x3,n=64,k=8,dtype=fp32,grad=none")
    assert fault.map.split("/") == ["0000030000000000"] * 6


@pytest.mark.parametrize("sizes", ["8+0+8+16", "8+8+8+8"])
def test_the_map_of_a_grouped_dw_stacks_its_groups(monkeypatch, sizes):
    real = torch.nn.functional.grouped_mm

    def damage(gradient):
        damaged = gradient.clone()
        damaged[1, :4] += 1  # the kernel's w is transposed, so these are columns of dw
        return damaged

    def grouped_mm(x, w, offs):
        if w.requires_grad:
            w.register_hook(damage)
        return real(x, w, offs=offs)

    monkeypatch.setattr(torch.nn.functional, "grouped_mm", grouped_mm)
    id = f"grouped_mm:m={sizes},n=32,k=8,dtype=fp32"
    [fault] = measure(open_backend("torch-cpu"), id, 0, lambda: None)[0].faults
    assert fault.output == "dw"
    assert fault.map.split("/") == ["0" * 8] * 4 + ["99990000"] * 4 + ["0" * 8] * 8
