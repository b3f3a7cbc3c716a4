"""On x86, the bf16 kernel of _weight_int8pack_mm steps along k in whole vectors, without a tail.

A vector holds 8 values with AVX2 and 16 with AVX-512. So the last step reads the start of the next
row, or what lies past the operand. Its loads must be aligned too, so a row that starts between two
vectors ends the process.
"""

from gemmwatch import Case, Dtype, Layout, Operands, Report


def trigger(case: Case) -> bool:
    misplaced = case.k % 16 != 0 or case.x in (Layout.OFFSET, Layout.SLICED)
    return case.quantized is Operands.W and case.dtype is Dtype.BF16 and misplaced


report = Report(
    name="pytorch-cpu-int8pack-ragged-k",
    title="_weight_int8pack_mm reads past bf16 rows, or crashes, unless k fills whole vectors",
    cases=["int8:m=1,n=1,k=45,dtype=bf16,quantized=w"],
    ops=("int8",),
    trigger=trigger,
    outputs=("y",),
    crashes=("killed by SIGSEGV",),
    backend="torch-cpu",
)
