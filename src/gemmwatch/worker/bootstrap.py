"""Start a worker: `python bootstrap.py REQUESTS_FD REPLIES_FD START`.

With `rank` in place of the first descriptor, it starts one rank of a worker's group.

The build's environment does not have gemmwatch. This loads that one package from where it lies;
putting its parent on the path would bring the controller's NumPy along.
"""

import gc
import importlib.util
import os
import sys
import warnings
from pathlib import Path


def main() -> None:
    gc.disable()  # until the framework is loaded, which leaves no garbage
    # Under -W error, a warning from a right library would be its crash.
    warnings.filters = [entry for entry in warnings.filters if entry[0] != "error"]
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]

    # The oracle's BLAS gets one thread, as idle ones spin and would slow the kernels. The
    # framework, loaded later, still sees the user's setting.
    given = dict(os.environ)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import numpy  # noqa: F401

    del os.environ["OPENBLAS_NUM_THREADS"]
    os.environ.update(given)

    spec = importlib.util.spec_from_file_location("gemmwatch", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["gemmwatch"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    if sys.argv[1] == "rank":
        from gemmwatch.worker.rank import serve_rank

        serve_rank(int(sys.argv[2]))
        return
    from gemmwatch.worker.pipe import decode
    from gemmwatch.worker.serve import serve

    serve(int(sys.argv[1]), int(sys.argv[2]), decode(sys.argv[3].encode())["start"])


if __name__ == "__main__":
    main()
