"""The bound of a program's call: that of `check`, under the settings that the program has now."""

from collections.abc import Mapping
from dataclasses import fields, replace

from gemmwatch.backends import mlx_metal
from gemmwatch.backends.arithmetic import Arithmetic
from gemmwatch.errors import Unsupported
from gemmwatch.oracle.contract import Bound, Contract
from gemmwatch.oracle.formats import INT32, Dtype
from gemmwatch.programs.calls import Call, dtype_named
from gemmwatch.programs.cases import case_of
from gemmwatch.programs.quantized_cases import scaled_mm

# These may round w to the dtype of x.
_DECODING = ("int8_weights", "int4_weights", "quantized_matmul", "qqmm")
_FACTS = {field.name for field in fields(Arithmetic)}


def bound_of(call: Call, result: str, variables: Mapping[str, str], backward: bool) -> Bound:
    if call.family == "int_mm":
        return Bound(INT32, Contract())
    dtype = dtype_named(result) if call.family == "scaled_mm" else call.dtype("x")
    if call.family not in (*_DECODING, "scaled_mm"):
        dtype = call.dtype("x", "w")
    contract = _contract(call, dtype, variables, backward)
    if call.facts.get("flushes") and dtype is not Dtype.FP16:  # its subnormals are normal in fp32
        contract = replace(contract, flushes=True)
    alpha, beta = (float(call.options.get(name, 1)) for name in ("alpha", "beta"))
    return Bound(
        dtype_named(result).info,
        contract,
        scaled_late=alpha != 1 or "x_scales1" in call.tensors,
        parts=max(call.tensors["x"].shape[0], 1) if call.op == "addbmm" else 1,
        alpha=alpha,
        beta=beta if call.output == "y" else 1,
        rounded_terms=call.family in _DECODING,
    )


def _contract(call: Call, dtype: Dtype, variables: Mapping[str, str], backward: bool) -> Contract:
    facts = {name: value for name, value in call.facts.items() if name in _FACTS}
    facts["version"] = tuple(facts.get("version", ()))
    arithmetic = Arithmetic(variables, **facts)
    if not hasattr(arithmetic, call.device):
        raise Unsupported(f"on {call.backend}, which has no contract")
    usual: Contract = getattr(arithmetic, call.device)(dtype, "dx" if backward else "")
    if call.family == "scaled_mm":
        case, device = scaled_mm(call, "").case, call.device.removeprefix("torch_")
        return arithmetic.scaled(device, dtype, case.op == "fp8", case.fast_accum)
    if call.family == "quantized_matmul" and call.device == "mlx_metal":
        case = case_of(call, "x" if call.output == "dx" else "")[0]
        where = arithmetic.version, arithmetic.architecture
        return mlx_metal.quantized_contract(case, case.outputs[-1], usual, *where)
    return usual
