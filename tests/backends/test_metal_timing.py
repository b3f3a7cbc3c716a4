"""The real timers and adapters, on a model of a Metal GPU with a clock of its own."""

import time

import mlx.core as mx
import pytest
import torch

from backends.apple import mlx_on, mps_on_cpu
from backends.measuring import timing_of
from gemmwatch.backends.opening import open_backend
from gemmwatch.ops.ids import parse_id
from gemmwatch.worker.pairing import Sampler

CASE = "linear:m=1,n=8,k=8,dtype=fp32"
KERNEL = 300e-6
ROUND_TRIP = 200e-6  # as in pytorch#152199
COLD_SECONDS, COLD_FACTOR = 0.05, 3  # as in pytorch#124056


class Gpu:
    def __init__(self, monkeypatch):
        self.now = self.free = self.worked = 0.0
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)

    def run(self):
        """Queue a kernel. Gives the moment at which it will be done."""
        seconds = KERNEL * (COLD_FACTOR if self.worked < COLD_SECONDS else 1)
        self.worked += seconds
        self.free = max(self.free, self.now) + seconds
        return self.free

    def wait(self, done):
        self.now = max(self.now, done + ROUND_TRIP)


def mps(monkeypatch):
    backend, gpu = mps_on_cpu(monkeypatch, "Apple M3", 9), Gpu(monkeypatch)
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *operands: gpu.run())
    monkeypatch.setattr(torch.mps, "synchronize", lambda: gpu.wait(gpu.free))
    return backend


def mlx(monkeypatch):
    backend, gpu = mlx_on({"architecture": "applegpu_g15s"}), Gpu(monkeypatch)
    done = {}  # by the id of a product: its array, and when it is done if it was submitted

    def matmul(x, w):
        y = mx.array(0.0)
        done[id(y)] = [y, None]
        return y

    def submit(arrays):
        arrays = arrays if isinstance(arrays, list) else [arrays]
        products = [done[id(array)] for array in arrays if id(array) in done]
        for product in products:
            product[1] = product[1] or gpu.run()
        return max((moment for _, moment in products), default=-1)

    monkeypatch.setattr(mx, "matmul", matmul)
    monkeypatch.setattr(mx, "vjp", lambda layer, primals, dy: (None, [matmul(*dy, *dy)]))
    monkeypatch.setattr(mx, "async_eval", submit)
    monkeypatch.setattr(mx, "eval", lambda arrays: gpu.wait(submit(arrays)))
    return backend


@pytest.mark.parametrize(
    ("opened", "id"), [(mps, CASE), (mlx, CASE), (mlx, f"{CASE},time=backward")]
)
def test_every_sample_is_of_the_warm_kernel(opened, id, monkeypatch):
    samples = timing_of(opened(monkeypatch), id).samples
    assert samples == pytest.approx([KERNEL] * len(samples), rel=0.006)


@pytest.mark.parametrize("opened", [mps, mlx])
def test_so_is_a_sample_for_a_pair(opened, monkeypatch):
    sampler = Sampler(opened(monkeypatch), [parse_id(CASE)], lambda: None)
    assert sampler.sample(sampler.number, False, None) == pytest.approx(KERNEL, rel=0.021)


def test_real_queued_calls_hold_few_results():
    device, size = mlx_on({"architecture": "applegpu_g15s"}).device, 1 << 24
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    device.time(device.forward(lambda x: mx.full(size // 4, 1.0) + x, {"x": mx.array(1.0)}), 40)
    assert 4 * size <= mx.get_peak_memory() - before < 20 * size
    assert mx.get_active_memory() - before < size


def test_the_cpu_still_evaluates_each_call(monkeypatch):
    device, evaluations = open_backend("mlx").device, []
    if not device.on_cpu:
        pytest.skip("MLX runs on a GPU here")
    monkeypatch.setattr(mx, "eval", evaluations.append)
    device.time(device.forward(lambda x: x + 1, {"x": mx.zeros(1)}), 5)
    assert [type(each) for each in evaluations] == [mx.array] * 5
