"""Each of MLX's entry points: its right result passes, and one wrong element is found."""

import mlx.core as mx
import mlx.nn as nn
import pytest

import gemmwatch

IDS = mx.array([[2, 0], [0, 2], [2, 2]], mx.uint32)


def normal(*shape, dtype=mx.float32):
    return mx.random.normal(shape).astype(dtype)


def quantized(x, w, transpose=True, **format):
    return mx.quantized_matmul(x, *mx.quantize(w, **format), transpose=transpose, **format)


MM = "matmul:m=5,n=130,k=9,dtype=fp32"
CALLS = [
    ("matmul", lambda: normal(5, 9) @ normal(130, 9).T, f"{MM},grad=none,w=transposed"),
    ("matmul", lambda: normal(5, 9, dtype=mx.float16) @ normal(9, 130), f"{MM},grad=none"),
    (
        "matmul",
        lambda: mx.matmul(normal(2, 3, 5, 9), normal(2, 1, 9, 130)),
        f"{MM},batch=2x3,grad=none,w_batch=bx1",
    ),
    (
        "addmm",
        lambda: mx.addmm(normal(130), normal(5, 9), normal(9, 130), alpha=2),
        f"{MM},alpha=2,beta=1,addend=n,grad=none",
    ),
    (
        "gather_mm",
        lambda: mx.gather_mm(normal(3, 1, 1, 8), normal(3, 130, 8).swapaxes(1, 2), None, IDS),
        "grouped_mm:m=2+0+4,n=130,k=8,dtype=fp32,grad=none,shuffled=1,top_k=2",
    ),
    (
        "segmented_mm",
        lambda: mx.segmented_mm(normal(9, 4).T, normal(9, 130), mx.array([[0, 2], [2, 9]])),
        "grouped_mm:m=2+7,n=4,k=130,dtype=fp32,form=wgrad",
    ),
    *(
        (
            "quantized_matmul",
            lambda bits=bits: quantized(
                normal(2, 3, 128, dtype=mx.bfloat16), normal(160, 128, dtype=mx.bfloat16), bits=bits
            ),
            f"affine:m=2x3,n=160,k=128,dtype=bf16,quantized=w,bits={bits},group=64",
        )
        for bits in (3, 4, 8)
    ),
    (
        "quantized_matmul",
        lambda: quantized(normal(3, 40), normal(40, 192), transpose=False),
        "affine:m=3,n=40,k=192,dtype=fp32,quantized=w,bits=4,group=64,entry=dgrad",
    ),
    *(
        (
            "quantized_matmul",
            lambda mode=mode: quantized(normal(3, 64), normal(160, 64), mode=mode),
            f"{mode}:m=3,n=160,k=64,dtype=fp32,quantized=w,grad=none",
        )
        for mode in ("nvfp4", "mxfp4", "mxfp8")
    ),
    (
        "gather_qmm",
        lambda: mx.gather_qmm(
            normal(3, 1, 1, 64), *mx.quantize(normal(3, 160, 64)), rhs_indices=IDS
        ),
        "affine:m=2+0+4,n=160,k=64,dtype=fp32,quantized=w,bits=4,group=64,shuffled=1,top_k=2",
    ),
]


def spoiled(y):
    last = mx.arange(y.size).reshape(y.shape) == y.size - 1
    return mx.where(last, y + mx.abs(y).max(), y)


@pytest.mark.parametrize(("op", "call", "case"), CALLS, ids=[row[2] for row in CALLS])
def test_a_right_call_passes_and_one_wrong_element_is_named(monkeypatch, tmp_path, op, call, case):
    mx.random.seed(0)
    with gemmwatch.audit() as right:
        call()
    assert (right.findings, right.non_finite, right.coverage) == ([], None, 1)
    monkeypatch.setattr(mx.array, "__matmul__", lambda a, b: mx.matmul(a, b))
    kernel = getattr(mx, op)
    monkeypatch.setattr(mx, op, lambda *args, **kwargs: spoiled(kernel(*args, **kwargs)))
    with gemmwatch.audit(out=tmp_path) as wrong:
        y = call()
    (finding,) = wrong.findings
    assert (finding.case, finding.differences, finding.elements.wrong) == (case, [], 1)
    assert finding.elements.example == tuple(size - 1 for size in y.shape)
    with pytest.raises(SystemExit, match="True"):
        exec(finding.replay.read_text(), {"__file__": str(finding.replay)})


def gradients():
    mx.random.seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.QuantizedLinear(64, 64), nn.Linear(64, 9, False))
    x = normal(2, 5, 64)
    loss = nn.value_and_grad(model, lambda: (model(x) * model(x + 1)).sum())
    return [each.tolist() for _, each in nn.utils.tree_flatten(loss()[1])]


def test_gradients_are_judged_and_do_not_move():
    with gemmwatch.audit(every_call=True) as report:
        audited = gradients()
    assert audited == gradients()
    assert (report.findings, report.coverage, report.judged_calls) == ([], 1, 2 * (3 + 4))


def test_a_wrong_gradient_is_named_with_its_layer(monkeypatch):
    kernel = mx.matmul
    wrong = mx.custom_function(kernel)
    wrong.vjp(lambda given, dy, y: (spoiled(kernel(dy, given[1].T)), kernel(given[0].T, dy)))
    monkeypatch.setattr(mx.array, "__matmul__", lambda a, b: wrong(a, b))
    model = nn.Sequential(nn.Linear(8, 9, bias=False))
    with gemmwatch.audit() as report:
        mx.grad(lambda x: model(x).sum())(normal(5, 8))
    (finding,) = report.findings
    assert (finding.output, finding.place.backward) == ("dx", True)
    assert finding.place.layer == "layers.0 (Linear)"
    assert finding.case == "matmul:m=5,n=9,k=8,dtype=fp32,dy=scalar,grad=x,w=transposed"


def test_a_gradient_of_a_gradient_is_no_false_alarm():
    first = mx.grad
    with gemmwatch.audit(every_call=True) as report:
        mx.grad(lambda x: mx.grad(lambda y: (y @ y).square().sum())(x).sum())(normal(4, 4))
    assert (report.findings, [*report.seen.unseen]) == ([], ["some gradients of matmul"])
    assert mx.grad is first


def test_compiled_products_count_against_coverage_at_every_call():
    x = normal(8, 8)
    with gemmwatch.audit() as report:
        square = mx.compile(lambda a: a @ a)
        results = [square(x), square(x), square(x), x @ x]
        results += [mx.vmap(lambda a: mx.abs(a))(x)]
    assert mx.array_equal(results[0], results[3])
    assert (report.coverage, [*report.seen.unseen]) == (
        0.25,
        ["products inside mx.compile or mx.vmap"],
    )


def test_a_product_that_quantises_x_itself_is_not_taken_for_verified():
    with gemmwatch.audit() as report:
        mx.qqmm(normal(1, 32), *mx.quantize(normal(16, 32), mode="nvfp4"))
    assert (report.coverage, report.judged_calls) == (0, 0)
    assert [*report.seen.unseen] == ["qqmm since it quantises x itself"]
