"""What `gemmwatch audit` costs the program that it audits: SmolLM2-135M in fp32, on one thread."""

import re
from collections.abc import Iterator

from perf.auditing import PROGRAM
from perf.commands import GEMMWATCH, timed
from perf.figure import Figure

_AUDIT = (*GEMMWATCH, "audit", "--")
# Each has its arguments, its rounds, of which the quickest counts, and its target.
_TASKS = {"a 96-token decode": ("decode", 96, 5, 15), "12 training steps": ("train", 12, 3, 10)}


def figures() -> Iterator[Figure]:
    for name, (task, length, repeats, target) in _TASKS.items():
        rounds = [
            [_printed(*prefix, *PROGRAM, "timed", task, length) for prefix in ((), _AUDIT)]
            for _ in range(repeats)
        ]
        for index, clock in enumerate(("wall", "CPU")):
            plain, audited = (min(it[index] for it in runs) for runs in zip(*rounds, strict=True))
            label = f"audit, added to the {plain:.1f} s of {clock} time of {name}"
            yield Figure(label, 100 * (audited / plain - 1), "%", at_most=target)
    short, long = (_printed(*_AUDIT, *PROGRAM, "endless", steps)[0] for steps in (6_000, 30_000))
    yield Figure(
        "audit, memory added by five times the steps", (long - short) / 1e6, "MB", at_most=10
    )


def _printed(*command: object) -> list[float]:
    output = timed(*command, OMP_NUM_THREADS="1").output
    return [float(word) for word in re.findall(r"(?:seconds|bytes): (.*)", output)[-1].split()]
