"""False alarms and detection of `gemmwatch drift`, on real models. About 15 minutes on one core.

The limits were set on other prompts, and without the models after the first; but the measure of
the best logit became a median because of GPT-2.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from unittest.mock import patch

from gemmwatch.commands.drift.local import LocalModel, ModelOptions
from gemmwatch.commands.drift.recording import Prompt, Recording, Steps
from gemmwatch.commands.drift.verdict import DriftVerdict, judge
from gemmwatch.oracle.formats import Dtype
from perf.drift_faults import faults
from perf.figure import Figure

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Write a SQL query that finds the three best customers of each month, and explain it.",
    "List ten facts about the Roman Empire.",
    "请用中文介绍一下长城。",
    "Give me a JSON object that describes a bicycle, with at least twelve fields.",
]
TOKENS = 96
STUDIES = [  # the model, how many of the prompts, and the dtypes on torch and on MLX
    (SMOL, 4, list(Dtype), list(Dtype)),
    ("openai-community/gpt2", 3, list(Dtype), [Dtype.BF16]),
    ("ibm-granite/granite-3.1-1b-a400m-instruct", 2, [Dtype.BF16, Dtype.FP32], []),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", 1, [Dtype.BF16, Dtype.FP32], [Dtype.BF16]),
]


def right_runs(
    name: str, prompts: int, on_torch: list[Dtype], on_mlx: list[Dtype]
) -> list[list[Recording]]:
    """For each prompt, one text decoded in bf16 and then verified in every other way."""
    model = LocalModel(ModelOptions(name, "torch-cpu", Dtype.BF16))
    runs = [[model.decode(Prompt(text, chat=True), TOKENS)] for text in PROMPTS[:prompts]]
    for dtype in on_torch:
        model = LocalModel(ModelOptions(name, "torch-cpu", dtype))
        for each in runs:
            each += [model.verify(each[0]), model.verify(each[0], 16)]
    for dtype in on_mlx:
        model = LocalModel(ModelOptions(name, "mlx", dtype))
        for each in runs:
            each.append(model.verify(each[0]))
    return runs


def shortened(recording: Recording, length: int) -> Recording:
    old = recording.steps
    steps = Steps(old.vocabulary, old.tokens[:length], old.top[:length], old.scores[:length])
    return replace(recording, steps=steps)


def false_alarms(name: str, runs: list[list[Recording]]) -> Iterator[Figure]:
    """Short recordings count too, as two free runs end at their first fork."""
    drifts = [
        judge(shortened(a, length), shortened(b, length))
        for each in runs
        for a, b in combinations(each, 2)
        for length in (1, 8, TOKENS)
    ]
    verdicts = [drift.verdict for drift in drifts]
    label = f"{name}, {len(drifts)} right pairs"
    yield Figure(f"{label}, called a fault", verdicts.count(DriftVerdict.FAULT), "pairs", at_most=0)
    yield Figure(f"{label}, no verdict", verdicts.count(DriftVerdict.NONE), "pairs")
    nearest = defaultdict(float)
    for reading in (reading for drift in drifts for reading in drift.readings):
        nearest[reading.measure] = max(nearest[reading.measure], reading.value / reading.limit)
    for measure, share in nearest.items():
        yield Figure(f"{label}, largest {measure}", share, "of its limit")


def detection(runs: list[list[Recording]]) -> Iterator[Figure]:
    """torch with each fault, against MLX in the same dtype."""
    for dtype in Dtype:
        model = LocalModel(ModelOptions(SMOL, "torch-cpu", dtype))
        leaders = [[run for run in each if run.engine.dtype is dtype][-1] for each in runs]
        for name, wrong in faults().items():
            with patch("torch.nn.functional.linear", lambda x, w, _, wrong=wrong: wrong(x, w)):
                found = [judge(leader, model.verify(leader)).verdict for leader in leaders]
            yield Figure(
                f"{dtype}, {name}", found.count(DriftVerdict.FAULT), f"of {len(found)} caught"
            )


def figures() -> Iterator[Figure]:
    for name, *sizes in STUDIES:
        runs = right_runs(name, *sizes)
        yield from false_alarms(name, runs)
        if name == SMOL:
            yield from detection(runs)
