"""Cover every pair of feature values with far fewer cases than the full grid."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from gemmwatch.oracle.rng import Rng


def pairwise(label: str, **features: Sequence[Any]) -> list[dict[str, Any]]:
    """Rows in which any two features take every pair of their values. `label` seeds the ties.

    Each row starts from a pair that is still missing, and gives each other feature the value that
    adds the most missing pairs.
    """
    rng, sizes = Rng(label), [len(values) for values in features.values()]
    starts = np.cumsum([0, *sizes])
    spans = [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]
    owner = np.repeat(np.arange(len(sizes)), sizes)
    missing = owner[:, None] != owner
    rows = []
    while missing.any():
        ties = rng.below(1 << 16, owner.shape) / (1 << 16)
        first = int((missing.sum(axis=1) + ties).argmax())
        second = int((missing[first] * (1 + missing.sum(axis=1) + ties)).argmax())
        chosen = [first, second]
        for feature, span in enumerate(spans):
            if feature not in (owner[first], owner[second]):
                gains = missing[chosen, span].sum(axis=0) + ties[span]
                chosen.append(span.start + int(gains.argmax()))
        for one, other in combinations(chosen, 2):
            missing[one, other] = missing[other, one] = False
        places = np.sort(chosen) - starts[:-1]
        rows.append({name: features[name][at] for name, at in zip(features, places, strict=True)})
    return rows
