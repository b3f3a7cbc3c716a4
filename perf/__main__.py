import sys
from importlib import import_module

# cuda_timer needs a GPU, and drift_verdicts runs several language models.
DEFAULT = (
    "peers",
    "cpu_timer",
    "main_job",
    "verifier",
    "comparing",
    "slowdowns",
    "bisecting",
    "explaining",
    "publishing",
    "drifting",
    "fingerprints",
    "tracing",
    "scaling",
)

missed = False
for name in sys.argv[1:] or DEFAULT:
    for figure in import_module(f"perf.{name}").figures():
        print(figure, flush=True)
        missed |= not figure.met
sys.exit(missed)
