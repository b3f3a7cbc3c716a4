"""Scripts for torch, on any device."""

from gemmwatch.backends.scripts.dialect import Dialect
from gemmwatch.ops.cases import NVFP4, Form, Gemm, GroupedMM, Quantize
from gemmwatch.ops.layouts import View
from gemmwatch.oracle.contract import Contract
from gemmwatch.oracle.formats import Dtype

_DTYPES = {Dtype.FP32: "torch.float32", Dtype.BF16: "torch.bfloat16", Dtype.FP16: "torch.float16"}


class Script(Dialect):
    word = "np.int32"
    matmul, concatenate, stack = "torch.mm", "torch.cat", "torch.stack"

    def dtype(self, dtype: Dtype) -> str:
        return _DTYPES[dtype]

    def tensor(self, array: str, dtype: Dtype | None) -> str:
        self.code.use("import torch")
        typed = f", dtype={_DTYPES[dtype]}" if dtype else ""
        return f'torch.tensor({array}{typed}, device="{self.device}")'

    def host(self, tensor: str) -> str:
        self.code.define("def host(tensor):", "    return tensor.detach().cpu().double().numpy()")
        return f"host({tensor})"

    def as_bytes(self, tensor: str) -> str:
        return f"{tensor}.view(torch.uint8)"

    def view(self, memory: str, view: View) -> str:
        return f"{memory}.as_strided({view.shape}, {view.strides}, {view.offset})"

    def overwrite(self, memory: str, tensor: str) -> None:
        self.code.add(f"{memory}.detach().copy_({tensor})")

    def reset(self) -> None:
        self.code.use("import torch", "from contextlib import ExitStack")
        self.code.quote("torch_state", "reset", repr(self.device))

    def tighten(self, contract: Contract) -> None:
        if contract.narrow_accumulator:
            self.code.define("torch.backends.cuda.matmul.allow_fp16_accumulation = False")
        for name in ("fp16", "bf16"):
            switch = f"torch.backends.cuda.matmul.allow_{name}_reduced_precision_reduction"
            self.code.define(f"{switch} = False")

    def multiplies_decoded(self, emulated: bool) -> bool:
        return emulated

    def call(self, case: Gemm, decoded: bool) -> None:
        self.code.use("import torch.nn.functional as F")
        self._require_gradients(case.gradients)
        self.code.add(f"{case.outputs[0]} = {self._kernel(case, decoded)}")
        self._backward(case, list(case.gradients))

    def _require_gradients(self, names: tuple[str, ...]) -> None:
        if names:
            self.code.add(f"{' = '.join(f'{name}.requires_grad' for name in names)} = True")

    def _backward(self, case: Gemm, leaves: list[str]) -> None:
        if leaves:
            found = f"torch.autograd.grad(y, [{', '.join(leaves)}], dy, allow_unused=True)"
            self.code.add(f"[{', '.join(self._gradient_names(case))}] = {found}")

    def _gradient_names(self, case: Gemm) -> list[str]:
        return list(case.outputs[1:])

    def _kernel(self, case: Gemm, decoded: bool) -> str:
        quote = self.code.quote
        if isinstance(case, NVFP4) and not decoded:
            return self._scaled_mm(case)
        if not case.grouped:
            return quote("torch_calls", "linear", "x", "w", "b" if "b" in case.layouts else "None")
        self.code.add(f"offs = {self.tensor('ends.astype(np.int32)', None)}")
        if isinstance(case, GroupedMM) and case.form is Form.WGRAD:
            return quote("torch_calls", "grouped_wgrad", "x", "dy", "offs")
        return quote("torch_calls", "grouped_mm", "x", "w", "offs")

    def _scaled_mm(self, case: NVFP4) -> str:
        with self.code.block("def swizzled(scales):"):
            flat = self.code.quote("torch_scaled_mm", "swizzle", "scales")
            self.code.add(f"return {flat}.view(torch.float8_e4m3fn)")
        operands = []
        for name in "xw":
            pairs = f"{name}_codes.view(torch.uint8).view(-1, {case.k // 2})"
            late = f", {self.tensor(f'{name}_global', Dtype.FP32)}" if case.global_scale else ""
            operands += [
                f"{pairs}.view(torch.float4_e2m1fn_x2)",
                f"[swizzled({name}_scales){late}]",
            ]
        return self.code.quote("torch_scaled_mm", "scaled_mm", *operands, _DTYPES[case.dtype])

    def quantize(self, case: Quantize) -> str:
        scale = self.tensor("x_global", Dtype.FP32) if case.global_scale else "None"
        return self.code.quote("torch_calls", "torchao_quantize", "x", scale)
