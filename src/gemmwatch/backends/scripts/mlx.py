"""Scripts for MLX, on its default device."""

from gemmwatch.backends.scripts.dialect import Dialect
from gemmwatch.ops.cases import NVFP4, Form, Gemm, GroupedMM, Linear, Operands, Quantize
from gemmwatch.ops.layouts import View
from gemmwatch.oracle import nvfp4
from gemmwatch.oracle.formats import Dtype

_DTYPES = {Dtype.FP32: "mx.float32", Dtype.BF16: "mx.bfloat16", Dtype.FP16: "mx.float16"}
_IDS = "np.arange(len(ends), dtype=np.uint32).repeat(np.diff(ends, prepend=0))"


class Script(Dialect):
    word = "np.uint32"
    matmul, concatenate, stack = "mx.matmul", "mx.concatenate", "mx.stack"
    takes_decoded_x = True

    def dtype(self, dtype: Dtype) -> str:
        return _DTYPES[dtype]

    def tensor(self, array: str, dtype: Dtype | None) -> str:
        self.code.use("import mlx.core as mx")
        return f"mx.array({array}, {_DTYPES[dtype]})" if dtype else f"mx.array({array})"

    def host(self, tensor: str) -> str:
        self.code.define(
            "def host(array):", "    return np.array(array.astype(mx.float32)).astype(np.float64)"
        )
        return f"host({tensor})"

    def as_bytes(self, tensor: str) -> str:
        return f"{tensor}.view(mx.uint8)"

    def view(self, memory: str, view: View) -> str:
        return f"mx.as_strided({memory}, {view.shape}, {view.strides}, {view.offset})"

    def overwrite(self, memory: str, tensor: str) -> None:
        """Through the buffer, since MLX has no in-place update that its views would see."""
        self.code.define(
            "def buffer(array):", "    return np.array(array.view(mx.uint8), copy=False)"
        )
        self.code.add(f"buffer({memory})[...] = buffer({tensor})")

    def is_matmul(self, case: Gemm) -> bool:
        return isinstance(case, Linear) and not case.bias and len(case.m) == 1

    def call(self, case: Gemm, decoded: bool) -> None:
        code = self.code
        if not case.gradients:
            code.add(f"{case.outputs[0]} = {self._kernel(case)}")
        else:
            primals = ", ".join(case.gradients)
            with code.block(f"def layer({primals}):"):
                code.add(f"return {self._kernel(case)}")
            code.add(f"[y], [{', '.join(case.outputs[1:])}] = mx.vjp(layer, [{primals}], [dy])")
        code.add(f"mx.eval({', '.join(case.outputs)})")

    def _kernel(self, case: Gemm) -> str:
        def quote(name: str, *given: str, **named: str) -> str:
            return self.code.quote("mlx_calls", name, *given, named=named)

        if isinstance(case, Linear):
            return quote("linear", "x", "w", "b" if case.bias else "None")
        if isinstance(case, NVFP4):
            both, operands = case.quantized is Operands.XW, ["x", "w_codes", "w_scales"]
            amaxes = {f"global_scale_{name}": _amax(name) for name in case.quantized}
            if case.grouped:
                self.code.add(f"ids = mx.array({_IDS})")
                operands.append("ids")
                if not both:
                    amaxes = {"global_scale": f"mx.repeat({_amax('w')}, len(ends))"}
            dense, grouped = ("qqmm", "gather_qqmm") if both else ("quantized_matmul", "gather_qmm")
            name = grouped if case.grouped else dense
            return quote(name, *operands, **(amaxes if case.global_scale else {}))
        assert isinstance(case, GroupedMM)
        if case.form is Form.WGRAD:
            self.code.add(
                "segments = mx.array(np.array([[0, *ends[:-1]], ends], np.uint32).T.copy())"
            )
            return quote("segmented_mm", "x", "dy", "segments")
        if not case.shuffled:
            self.code.add(f"ids = mx.array({_IDS})")
            return quote("gather_mm", "x", "w", "ids", "True")
        self.code.add(
            f"order = mx.array(np.random.default_rng(0).permutation({case.rows}))",
            f"ids = mx.array({_IDS})[order]",
        )
        return quote("gather_mm", "x[order]", "w", "ids", "False") + "[mx.argsort(order)]"

    def quantize(self, case: Quantize) -> str:
        amaxes = {"global_scale": _amax("x")} if case.global_scale else {}
        return self.code.quote("mlx_calls", "quantize", "x", named=amaxes)


def _amax(name: str) -> str:
    return f"mx.array({nvfp4.LARGEST} * {name}_global)"
