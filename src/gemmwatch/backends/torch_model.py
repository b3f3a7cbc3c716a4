"""A language model through transformers."""

import inspect
from collections.abc import Callable, Iterator, Sequence

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from gemmwatch.backends.language_model import Feed, Weights
from gemmwatch.backends.torch_device import TorchDevice
from gemmwatch.errors import CannotRun
from gemmwatch.oracle.formats import Array, Dtype

_CACHES = ("cache", "past_key_values", "cache_params")  # by release and by architecture


def load(checkpoint: Weights, dtype: Dtype, device: TorchDevice) -> Callable[[], Feed]:
    logging.disable_progress_bar()
    model, found = AutoModelForCausalLM.from_pretrained(
        checkpoint.folder,
        dtype=getattr(torch, dtype.info.name),
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := found["missing_keys"]:  # it would make them up at random, and only warn
        raise CannotRun(f"{checkpoint.name} lacks weights that it needs, such as {min(missing)}")
    model = model.to(device.type)
    parameters = inspect.signature(model.forward).parameters
    cache_name = next(name for name in _CACHES if name in parameters)

    def start() -> Feed:
        cache = None

        def feed(ids: Sequence[int], keep: int) -> Iterator[Array]:
            nonlocal cache
            options: dict[str, object] = {cache_name: cache, "use_cache": True}
            if "logits_to_keep" in parameters:
                options["logits_to_keep"] = max(keep, 1)  # 0 would mean all
            with torch.inference_mode():
                output = model(torch.tensor([list(ids)], device=device.type), **options)
            cache, logits = output[cache_name], output.logits[0]
            return (row.cpu().float().numpy() for row in logits[len(logits) - keep :])

        return feed

    return start
