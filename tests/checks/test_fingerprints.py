import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gemmwatch.backends.opening import open_backend
from gemmwatch.checks.batches import scan
from gemmwatch.journal.decoding import read_record
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.fingerprints import fingerprint, sample_of, sampled_places, ulps_apart
from gemmwatch.oracle.formats import Dtype
from gemmwatch.records.record import Batches, to_json
from gemmwatch.worker.measuring import measure

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LINEAR = torch.nn.functional.linear


def measured(id, backend="torch-cpu", calls=0):
    opened = open_backend(backend) if isinstance(backend, str) else backend
    return measure(opened, id, calls, lambda: None)[0]


# Recorded history can be compared with new runs only while these stay as they are.
INPUTS = {
    "linear:m=2x13,n=24,k=2050,dtype=fp32,bias=1,x=sliced": "a362b1cc",
    "linear:m=5,n=24,k=40,dtype=bf16,dy=scalar": "102fdf96",
    "grouped_mm:m=3+0+9,n=16,k=32,dtype=fp32": "4598256e",
    "nvfp4:m=4,n=32,k=64,dtype=bf16,quantized=w": "88718a84",
}


@pytest.mark.parametrize("backend", ["torch-cpu", "mlx"])
@pytest.mark.parametrize("id", INPUTS)
def test_the_inputs_are_the_same_on_every_backend_and_in_every_release(id, backend):
    assert measured(id, backend).fingerprint.inputs == INPUTS[id]


def test_the_inputs_depend_on_no_contract_extra_call_or_failure(monkeypatch):
    id = next(iter(INPUTS))
    backend = open_backend("torch-cpu")
    monkeypatch.setattr(backend.device, "contract", lambda *of: Contract(11, True, True, 16))
    assert measured(id, backend, calls=7).fingerprint.inputs == INPUTS[id]
    monkeypatch.setattr(torch.nn.functional, "linear", lambda *operands: LINEAR(*operands) + 1)
    wrong = measured(id)
    assert wrong.failed and wrong.fingerprint.inputs == INPUTS[id]


@pytest.mark.parametrize("dtype", Dtype)
def test_a_fingerprint_ignores_strides_and_sees_any_one_bit(dtype):
    output = np.arange(35 * 12).reshape(35, 12).astype(dtype.info.storage)
    text = fingerprint(output)
    assert fingerprint(np.asfortranarray(output)) == text
    assert fingerprint(output.repeat(2, axis=1)[:, ::2]) == text
    places = sampled_places(output.size, output.itemsize)
    assert (sample_of(text, dtype.info) == output.reshape(-1)[places]).all()
    assert len(set(places % 12)) > 4 and len(set(places // 12)) == len(places)
    for place in range(output.size):
        flipped = output.copy()
        flipped.view(np.uint8).reshape(-1)[place * output.itemsize] ^= 1
        assert fingerprint(flipped)[:8] != text[:8]


def test_a_fingerprint_ignores_spare_rows(monkeypatch):
    id = "grouped_mm:m=3+0+9,n=16,k=32,dtype=fp32,spare=2,grad=none"
    plain, real = measured(id), torch.nn.functional.grouped_mm

    def scribbling(x, w, offs):
        y = real(x, w, offs=offs)
        y[offs[-1] :].normal_()
        return y

    monkeypatch.setattr(torch.nn.functional, "grouped_mm", scribbling)
    assert measured(id).fingerprint == plain.fingerprint
    assert not plain.fingerprint.varying


def test_a_sum_that_cancels_is_measured_at_the_size_of_its_neighbours():
    first, second = np.array([40, 1e-6]), np.array([40 + 2**-18, 1e-6 - 2**-18])
    assert ulps_apart(first, second, np.array(32.0), Dtype.FP32.info) == pytest.approx([1, 1])


def test_an_output_that_varies_is_named_and_is_not_blamed_on_the_batch(monkeypatch):
    def shuffled(x, w, b):
        order = torch.randperm(x.shape[-1])
        return LINEAR(x[..., order], w[:, order], b)

    monkeypatch.setattr(torch.nn.functional, "linear", shuffled)
    record = measured("linear:m=8,n=64,k=512,dtype=fp32,grad=none")
    assert (record.status, record.fingerprint.varying) == ("ok", ("y",))
    assert (record.repeatable, record.batch_invariant) == (False, None)


def row_by_row(changes):
    """A kernel that starts its sums one term later from each M in `changes`."""

    def linear(x, w, b):
        shift = 5 * sum(len(x) >= change for change in changes)
        x32, w32 = (operand.float().roll(shift, -1) for operand in (x, w))
        return torch.stack([(row * w32).sum(-1) for row in x32]).to(x.dtype)

    return linear


@pytest.mark.parametrize("dtype", Dtype)
@pytest.mark.parametrize("changes", [(), (2,), (5, 6, 41)])
def test_every_change_of_order_is_found_even_under_half_precision(monkeypatch, dtype, changes):
    monkeypatch.setattr(torch.nn.functional, "linear", row_by_row(changes))
    record = measured(f"linear:m=48,n=64,k=1024,dtype={dtype},grad=none")
    assert record.status == "ok"
    assert (record.batch_invariant, record.batches.changes) == (not changes, changes)
    assert read_record(json.loads(json.dumps(to_json(record)))) == record


def test_the_largest_group_is_followed(monkeypatch):
    def grouped_mm(x, w, offs):
        parts = x.tensor_split(offs.tolist()[:-1])
        multiply = row_by_row([7])
        return torch.cat(
            [multiply(part, each.t(), None) for part, each in zip(parts, w, strict=True)]
        )

    monkeypatch.setattr(torch.nn.functional, "grouped_mm", grouped_mm)
    record = measured("grouped_mm:m=3+20+9,n=32,k=256,dtype=fp32,grad=none")
    assert record.batches == Batches(20, 20, (7,))


@given(st.sets(st.integers(2, 5000), max_size=20), st.integers(0, 64))
def test_a_scan_finds_each_change_up_to_where_it_says_it_ended(changes, every):
    found = scan(lambda size: bytes([sum(size >= change for change in changes)]), every, 5000)
    assert found.changes == tuple(sorted(c for c in changes if c <= found.largest))
    assert found.largest == 5000 or len(found.changes) == 16
