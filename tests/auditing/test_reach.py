"""Wherever a program makes its products, the audit sees them and changes nothing."""

import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gemmwatch


def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Sequential(nn.Linear(24, 8)))


def spoil(y, *operands):
    y.view(-1)[0] += 100


def in_a_thread(layers, x):
    results = []
    thread = threading.Thread(target=lambda: results.append(layers(x)))
    thread.start()
    thread.join()
    return results[0]


def under_a_mode(layers, x):
    with FlopCounterMode(display=False) as counter:
        return layers(x) * counter.get_total_flops()


def under_a_default_device(layers, x):
    with torch.device("cpu"):
        return layers(x)


WAYS = {
    "thread": in_a_thread,
    "autocast": torch.autocast("cpu", torch.bfloat16)(lambda layers, x: layers(x)),
    "inference mode": torch.inference_mode()(lambda layers, x: layers(x)),
    "function mode": under_a_default_device,
    "dispatch mode": under_a_mode,
    "checkpoint": lambda layers, x: checkpoint(layers, x, use_reentrant=False),
    "torch.func": lambda layers, x: torch.func.grad(lambda x: layers(x).sum())(x),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_wrong_kernel_is_seen_and_a_right_one_gives_the_same_bits(plant, way):
    layers, x = model(), randn(5, 16)
    random_state = torch.get_rng_state()
    with gemmwatch.audit() as right:
        y = way(layers, x)
    assert torch.equal(y, way(layers, x)) and torch.equal(random_state, torch.get_rng_state())
    assert (right.findings, right.coverage) == ([], 1)
    plant("addmm", spoil)
    with gemmwatch.audit() as wrong:
        way(layers, x)
    assert [finding.place.layer for finding in wrong.findings] == ["0 (Linear)", "2.0 (Linear)"]
    assert wrong.findings[0].place.file == __file__


@pytest.mark.parametrize("shape", [(5, 24), (8, 24)], ids=["dx", "dw"])
def test_a_wrong_gradient_is_named_with_its_layer_line_and_step(plant, shape):
    layers, steps = model(), []
    plant("mm", lambda y, *operands: y.shape == shape and len(steps) == 3 and spoil(y))
    with gemmwatch.audit(every_call=True) as report:
        for _ in range(4):
            steps.append(layers(randn(5, 16)))
            steps[-1].square().sum().backward()
    (finding,) = report.findings
    place = finding.place
    assert (place.backward, place.layer, place.step) == (True, "2.0 (Linear)", 3)
    assert place.source == "steps[-1].square().sum().backward()"
    assert (finding.wrong_calls, finding.judged_calls) == (1, 4)


def test_a_device_with_kernels_for_linear_and_its_gradients_is_judged_by_those(tmp_path):
    """As MPS has them."""

    def gradients(x, dy, w, wanted):
        return dy @ w * 1.01, dy.t() @ x, dy.sum(0)

    with torch.library._scoped_library("aten", "IMPL") as library:
        with gemmwatch.audit(tmp_path) as report:
            library.impl("linear", lambda x, w, b=None: x @ w.t() + b, "CPU")
            library.impl("linear_backward", gradients, "CPU")
            model()[0](randn(5, 16, requires_grad=True)).square().sum().backward()
        (finding,) = report.findings
        with pytest.raises(SystemExit, match="True"):
            exec(finding.replay.read_text(), {"__file__": str(finding.replay)})
    assert (finding.output, finding.case) == ("dx", "linear:m=5,n=24,k=16,dtype=fp32,grad=x")
    assert (report.judged_calls, report.seen.covered) == (3, 3 * 2 * 5 * 24 * 16)


def test_a_patch_of_linear_is_judged_as_the_programs_kernel(monkeypatch):
    monkeypatch.setattr(F, "linear", lambda x, w, b: torch.addmm(b, x[:, 1:], w[:, 1:].t()))
    with gemmwatch.audit() as report:
        model()(randn(5, 16))
    assert report.findings[0].case == "linear:m=5,n=24,k=16,dtype=fp32,bias=1,grad=none"


def test_what_is_out_of_reach_is_named_and_counted():
    x = randn(1, 1, 8, 8)
    with gemmwatch.audit() as report:
        x[0, 0] @ x[0, 0]
        x[0, 0].double() @ x[0, 0].double()
        F.scaled_dot_product_attention(x, x, x)
        F.conv2d(x, randn(1, 1, 3, 3))
        torch.empty(8, 8, device="meta") @ torch.empty(8, 8, device="meta")
    assert report.seen.sentence("verified") == (
        "25% of the counted matmul FLOPs were in calls of a kind that was verified; "
        "not seen: attention, mm in float64, convolutions"
    )


def test_the_hooks_leave_with_the_block_even_if_it_raises():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"), gemmwatch.audit():
        with pytest.raises(gemmwatch.CannotRun, match="already"), gemmwatch.audit():
            pass
        randn(2, 3) @ randn(4, 5)
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", "BackendSelect")
