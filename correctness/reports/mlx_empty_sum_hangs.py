"""On the CPU, MLX's sum over an empty axis of a strided array loops to an uninitialised bound.

The bias gradient of no rows is such a sum. Whether it hangs depends on what the stack held, so
no case fails reliably, and the report lists none: one that passed would announce the fault as
gone. The sweep's empty cases meet it now and then.
"""

from gemmwatch import Report, Scale

report = Report(
    name="mlx-empty-sum-hangs",
    title="the bias gradient of an empty batch can hang on the CPU",
    cases=[],
    ops=("linear", "matmul"),
    trigger=lambda case: any(
        case.terms(name) == 0 for name in case.outputs if name == "db" or case.parts(name) == 0
    ),
    crashes=("hung: ", "killed by SIGSEGV"),
    backend="mlx",
    scale=Scale.CPU,
    first_bad="0.26.5",  # the oldest release tested
    first_good="0.32.5",
)
