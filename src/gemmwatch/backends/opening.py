"""Open a backend by name, or the best that this environment has."""

from importlib import import_module
from importlib.util import find_spec

from gemmwatch.backends.backend import Backend
from gemmwatch.backends.names import BACKENDS
from gemmwatch.errors import CannotRun, Unsupported


def open_backend(name: str | None, framework: str | None = None) -> Backend:
    """Without a name, the best device, of `framework` if that is given."""
    installed = [known for known, adapter in BACKENDS.items() if find_spec(adapter.framework)]
    automatic = [known for known in installed if BACKENDS[known].automatic]
    automatic = [known for known in automatic if framework in (None, BACKENDS[known].framework)]
    if name is not None and name not in installed:
        other = f"--backend {automatic[-1]}" if automatic else "--host cpu"
        raise CannotRun(
            f"{name} needs {BACKENDS[name].framework}, which is not installed here; "
            f"install it, or use {other}"
        )
    problem = "neither torch nor mlx is installed here; install one, or let --host cpu do it"
    for candidate in [name] if name else automatic:
        adapter = BACKENDS[candidate]
        module = import_module(f"gemmwatch.backends.{adapter.module}")
        try:
            device = getattr(module, adapter.device)()
        except Unsupported as absent:
            problem = f"{candidate} cannot run: {absent}"
        else:
            library = import_module(f"gemmwatch.backends.{adapter.kernels}")
            return Backend(device, library.kernels(device), library.matmul)
    raise CannotRun(problem)
