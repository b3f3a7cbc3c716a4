"""Compile through ccache or sccache, so that a commit costs only what differs from the last."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gemmwatch import progress
from gemmwatch.builds.cache import cache_folder, changing, limit

_LAUNCHED = ("C", "CXX", "CUDA", "HIP", "OBJC", "OBJCXX")
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")
_SHARE = 0.2  # of the cache's limit; by default 10 GB, twice ccache's own default


@contextmanager
def cached_compilers(variables: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """`variables` with those that send a build through the cache. The user's own settings win."""
    path = variables["PATH"]
    ccache = shutil.which("ccache", path=path)
    if not (launcher := ccache or shutil.which("sccache", path=path)):
        progress.say("Neither ccache nor sccache is on PATH, so every commit is compiled in full")
        yield dict(variables)
        return
    folder = cache_folder() / "compiled" / Path(launcher).name
    megabytes = f"{max(limit() * _SHARE / 1e6, 1):.0f}M"
    own = {f"CMAKE_{language}_COMPILER_LAUNCHER": launcher for language in _LAUNCHED}
    prefix = "CCACHE" if ccache else "SCCACHE"
    if f"{prefix}_DIR" not in variables:
        own |= {f"{prefix}_DIR": str(folder / "objects")}
        own |= {"CCACHE_MAXSIZE" if ccache else "SCCACHE_CACHE_SIZE": megabytes}
    # A checkout has just touched the headers, and ccache would not trust such new files.
    own |= {"CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime"}
    with changing(folder):
        if ccache:
            path = os.pathsep.join([str(_links(folder / "bin", ccache, path)), path])
        yield own | dict(variables) | {"PATH": path}


def _links(folder: Path, ccache: str, path: str) -> Path:
    """setuptools knows no launcher, but ccache stands in for the compiler that it is named as."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name in _COMPILERS:
        # Debian's Python asks for its compiler by the long name.
        for each in (name, f"{os.uname().machine}-linux-gnu-{name}"):
            if shutil.which(each, path=path):
                (folder / each).symlink_to(ccache)
    return folder
