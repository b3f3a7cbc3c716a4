"""Record the GEMM calls of a user's PyTorch program.

`startup/`, `imports`, `log`, `quota`, `kernels` and `observer` run inside that program. They use
only the standard library and torch, and import one another relatively, under another package name.
"""
