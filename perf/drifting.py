"""How long `drift compare` takes on two long made-up recordings, with start-up."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gemmwatch.commands.drift.recording import (
    CANDIDATES,
    Engine,
    ModelFacts,
    Prompt,
    Recording,
    Steps,
    Token,
)
from gemmwatch.commands.drift.storage import save
from gemmwatch.oracle.formats import Dtype
from perf.commands import GEMMWATCH, timed
from perf.figure import Figure

TOKENS = 8192
WORDS = 30_000  # that many different candidates; real text has fewer


def write_recordings(folder: Path, tokens: int) -> list[Path]:
    random = np.random.default_rng(0)
    vocabulary = tuple(Token(id, f" word{id}".encode()) for id in range(WORDS))
    top = (random.integers(WORDS, size=(tokens, 1)) + np.arange(CANDIDATES)) % WORDS
    logits = 25 - np.cumsum(random.uniform(0.2, 1, top.shape), axis=1)
    text = b"".join(vocabulary[id].data for id in top[:, 0]).decode()
    paths = [folder / name for name in ("a.json", "b.json")]
    for path in paths:
        steps = Steps(vocabulary, top[:, 0], top, logits + random.uniform(0, 0.1, top.shape))
        engine = Engine("made up", Dtype.BF16)
        save(Recording(ModelFacts("m"), engine, Prompt("?", True), steps, text, False), path)
    return paths


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        paths = write_recordings(Path(folder), TOKENS)
        runs = [timed(*GEMMWATCH, "drift", "compare", *paths) for _ in range(5)]
        assert f"all {TOKENS:,} positions" in runs[0].output
        seconds = statistics.median(run.seconds for run in runs)
        yield Figure("drift compare, 8,192 tokens", seconds, "s", at_most=1)
        yield Figure("one such recording", paths[0].stat().st_size / 1e6, "MB")
