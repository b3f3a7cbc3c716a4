"""What fingerprints and batch scans add to the default check, in time and in bytes."""

import json
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from gemmwatch.backends.opening import open_backend
from gemmwatch.checks import caller
from gemmwatch.checks import product as check_gemm
from gemmwatch.records.record import Record, Scale, to_json
from gemmwatch.suite.loading import Suite
from gemmwatch.worker.measuring import measure
from perf.commands import ROOT
from perf.figure import Figure


def figures() -> Iterator[Figure]:
    backend, spent = open_backend("torch-cpu"), []

    def clocked(owner: object, name: str) -> Any:
        function: Callable[..., Any] = getattr(owner, name)

        def call(*arguments: Any) -> Any:
            start = time.process_time()
            result = function(*arguments)
            spent.append(time.process_time() - start)
            return result

        return patch.object(owner, name, call)

    jobs = Suite(ROOT).checked(Scale.CPU)
    start = time.process_time()
    with (
        np.errstate(all="ignore"),
        clocked(check_gemm, "check_batches"),
        clocked(check_gemm, "fingerprint"),
        clocked(caller, "digest"),
    ):
        records = [measure(backend, job.id, 0, lambda: None)[0] for job in jobs]
    share = sum(spent) / (time.process_time() - start - sum(spent))
    yield Figure("fingerprints and batch scans, added to check", 100 * share, "%", at_most=5)

    full = _journal(records)
    bare = _journal([replace(record, fingerprint=None, batches=None) for record in records])
    yield Figure("a run's records without them", len(bare) / 1e3, "kB")
    yield Figure("they add", (len(full) - len(bare)) / 1e3, "kB")
    compressed = len(zlib.compress(full)) - len(zlib.compress(bare))
    yield Figure("they add, compressed", compressed / 1e3, "kB")


def _journal(records: list[Record]) -> bytes:
    return "\n".join(json.dumps(to_json(each), separators=(",", ":")) for each in records).encode()
