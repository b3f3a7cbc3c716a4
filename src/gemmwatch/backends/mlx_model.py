"""A language model through mlx-lm."""

from collections.abc import Callable, Iterator, Sequence

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map_with_path
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.utils import load_model

from gemmwatch.backends.device import Device
from gemmwatch.backends.language_model import Feed, Weights
from gemmwatch.oracle.formats import Array, Dtype


def load(checkpoint: Weights, dtype: Dtype, device: Device) -> Callable[[], Feed]:
    model, _ = load_model(checkpoint.folder, lazy=True)
    if dtype is not checkpoint.dtype:
        may_cast = getattr(model, "cast_predicate", lambda path: True)  # some must stay in fp32

        def cast(path: str, weight: mx.array) -> mx.array:
            floating = mx.issubdtype(weight.dtype, mx.floating)
            return (
                weight.astype(getattr(mx, dtype.info.name))
                if floating and may_cast(path)
                else weight
            )

        model.update(tree_map_with_path(cast, model.parameters()))
    mx.eval(model.parameters())

    def start() -> Feed:
        cache = make_prompt_cache(model)

        def feed(ids: Sequence[int], keep: int) -> Iterator[Array]:
            logits = model(mx.array([list(ids)]), cache=cache)[0]
            mx.eval([layer.state for layer in cache])
            places = range(len(ids) - keep, len(ids))
            return (np.array(logits[place].astype(mx.float32)) for place in places)

        return feed

    return start
