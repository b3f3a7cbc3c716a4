"""Scripts for TransformerEngine. Tensors are torch's."""

from gemmwatch.backends.scripts import torch
from gemmwatch.ops.cases import NVFP4, Gemm, Linear, Quantize, Recipe
from gemmwatch.oracle import nvfp4


class Script(torch.Script):
    def multiplies_decoded(self, emulated: bool) -> bool:
        return False

    def call(self, case: Gemm, decoded: bool) -> None:
        code = self.code
        if isinstance(case, NVFP4):
            self._product(case)
            return
        self._require_gradients(case.gradients[:1] if "x" in case.gradients else ())
        if isinstance(case, Linear):
            layer = code.quote("te_calls", "linear_layer", "w", "b" if case.bias else "None")
            call = f"y = {layer}(x)"
        else:
            layer = code.quote("te_calls", "grouped_layer", "w")
            call = f"y = {layer}(x, np.diff(ends, prepend=0).tolist())"
        if "w" not in case.gradients:
            code.add(f"{layer}.requires_grad_(False)")
        scopes = [] if case.gradients else ["torch.no_grad()"]
        if isinstance(case, Linear) and case.recipe is not Recipe.NONE:
            plain = str(case.recipe is Recipe.NVFP4)
            code.add(f"recipe = {code.quote('te_calls', 'nvfp4_recipe', plain)}")
            scopes.append(code.quote("te_calls", "quantizing", "recipe"))
        code.add(*([f"with {', '.join(scopes)}:", f"    {call}"] if scopes else [call]))
        weights = f"*{layer}.parameters()" if case.grouped else f"{layer}.weight"
        leaves = {"x": "x", "w": weights, "b": f"{layer}.bias"}
        self._backward(case, [leaves[name] for name in case.gradients])
        if case.grouped and "w" in case.gradients:
            code.add("dw = torch.stack(dw)")

    def _gradient_names(self, case: Gemm) -> list[str]:
        return ["*dw" if case.grouped and name == "dw" else name for name in case.outputs[1:]]

    def _product(self, case: NVFP4) -> None:
        code, dtype = self.code, self.dtype(case.dtype)
        code.quote("te_calls", "nvfp4_quantizer")  # for its import
        with code.block("def quantized(codes, scales, amax):"):
            made = code.quote("te_calls", "nvfp4_tensor", "codes", "scales", "amax", dtype)
            code.add(f"return {made}")
        for name in "xw":
            amax = f"{nvfp4.LARGEST}" + (f" * {name}_global" if case.global_scale else "")
            code.add(f"{name}q = quantized({name}_codes, {name}_scales, {amax})")
        code.add(f"workspace = {code.quote('te_calls', 'gemm_workspace')}")
        code.add(f"y = {code.quote('te_calls', 'gemm', 'xq', 'wq', dtype)}")

    def quantize(self, case: Quantize) -> str:
        quantizer = self.code.quote("te_calls", "nvfp4_quantizer")
        return self.code.quote("te_calls", "quantize", quantizer, "x")
