"""Say where in the program a call was made. This is slow, and runs only when something is wrong."""

from __future__ import annotations

import gc
import linecache
import os
import sys
import threading
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

from .library import Library, Tensor

_NOT_THE_USERS = (str(Path(__file__).parents[1]) + os.sep, str(Path(os.__file__).parent) + os.sep)
_INSTALLED = ("site-packages", "dist-packages")
_GENERATED = ("torch._inductor", "torch.fx")  # the names under which compiled graphs run


def place_of(library: Library, tensors: dict[str, Tensor]) -> dict[str, Any]:
    frames = _stack(sys._getframe())
    # A GPU's backward pass runs in a thread of torch's, while the main one waits for it.
    waiting = _stack(sys._current_frames().get(threading.main_thread().ident or 0))
    users = [frame for frame in frames + waiting if _is_users(frame)]
    frame = users[0] if users else frames[-1]
    file, line = frame.f_code.co_filename, frame.f_lineno
    layer, is_settled = ("", False) if library.in_backward() else _running_layer(library, frames)
    if not is_settled:
        layer = _holder(library, [tensors["w"], tensors["x"], *library.trained_weights()]) or layer
    return {
        "file": file,
        "line": line,
        "source": linecache.getline(file, line).strip(),
        "layer": layer,
    }


def _stack(frame: FrameType | None) -> list[FrameType]:
    return [each for each, _ in traceback.walk_stack(frame)] if frame else []


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file.startswith((*_NOT_THE_USERS, "<frozen", "<eval_with_key")):
        return False
    generated = str(frame.f_globals.get("__name__")).startswith(_GENERATED)
    return not generated and not any(folder in Path(file).parts for folder in _INSTALLED)


def _running_layer(library: Library, frames: list[FrameType]) -> tuple[str, bool]:
    """The innermost module that is running, and whether that settles it: it is a part of the
    module that called it, and has no layers inside it."""
    selves = (it.f_locals.get("self") for it in frames if it.f_code.co_varnames[:1] == ("self",))
    running = [each for each in selves if issubclass(type(each), library.module)]
    for outer in reversed(running):
        for name, layer, _ in library.layers(outer):
            if layer is running[0]:
                return _named(name, layer), bool(name) and len(list(library.layers(layer))) == 1
    return "", False


def _holder(library: Library, weights: list[Tensor]) -> str:
    """The layer that owns one of these, named from the largest model that has it.

    No layer is running in a backward pass, nor in compiled code.
    """
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, library.module)}
    modules = [each for each in objects if type(each) in kinds]
    inner = {id(layer) for it in modules for name, layer, _ in library.layers(it) if name}
    names: dict[int, str] = {}
    for model in (each for each in modules if id(each) not in inner):
        for name, layer, held in library.layers(model):
            for weight in held:
                names.setdefault(library.address(weight), _named(name, layer))
    found = (names.get(library.address(weight)) for weight in weights)
    return next(filter(None, found), "")


def _named(name: str, layer: object) -> str:
    name = name.replace("_orig_mod.", "")  # torch.compile's wrapper
    return f"{name} ({type(layer).__name__})" if name else type(layer).__name__
