import subprocess
import sys
from importlib import import_module

# cuda_timer needs a GPU, and auditing and drift_verdicts run several language models.
DEFAULT = (
    "peers",
    "cpu_timer",
    "main_job",
    "verifier",
    "scanning",
    "comparing",
    "slowdowns",
    "nights",
    "bisecting",
    "explaining",
    "publishing",
    "drifting",
    "fingerprints",
    "tracing",
    "audit_cost",
    "kernels",
    "scaling",
)

names = sys.argv[1:] or DEFAULT
if len(names) > 1:
    # Each in a process of its own: a child's peak memory counts from that of its parent.
    sys.exit(max(abs(subprocess.call([sys.executable, "-m", "perf", name])) for name in names))
missed = False
for figure in import_module(f"perf.{names[0]}").figures():
    print(figure, flush=True)
    missed |= not figure.met
sys.exit(missed)
