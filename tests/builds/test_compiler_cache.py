"""Warm rebuilds, with the real ccache and a package that is compiled against its pins."""

import os
import re
import shutil
import subprocess

import pytest

from builds.test_source import CASE, KERNEL, SETUP, USE_KERNEL, publish_setuptools
from gemmwatch.builds.compiler_cache import cached_compilers
from loopback import stand_in, write_wheel

# Like an extension of torch, it includes a header from the environment that it is built in.
WITH_HEADER = "import sysconfig\n" + SETUP.replace(
    "extra_compile_args", 'include_dirs=[sysconfig.get_path("purelib")], extra_compile_args'
)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccache"), reason="needs ccache")
def test_a_bisection_compiles_each_version_of_a_file_once(gemmwatch, index):
    publish_setuptools(index)
    write_wheel(index.folder / "simple", "headers", "1.0", {"pinned.h": "typedef int pinned;"})
    upstream = index.repository()
    requires = ["setuptools", "headers"]
    index.write_host(gemmwatch, repository=upstream.url, from_source=True, build_requires=requires)
    package = stand_in("3.0", USE_KERNEL) | {"setup.py": WITH_HEADER}
    kernels = [
        "#include <pinned.h>" + KERNEL.replace("TERMS", t) for t in ["k"] * 3 + ["k - 1"] * 2
    ]
    commits = [upstream.commit(files=package | {"kernel.c": kernel})[:10] for kernel in kernels]

    finished, found = gemmwatch.json("bisect", commits[0], commits[-1], CASE, "--host", "night")
    assert [change["after"] for change in found["changes"]] == [commits[3]]
    assert re.search(
        r"3 between: trying \w+ \(up to 2 builds left, about \d+ (s|min)\)", finished.err
    )
    objects = {"CCACHE_DIR": str(gemmwatch.folder / "cache/compiled/ccache/objects")}
    said = subprocess.check_output(["ccache", "--print-stats"], env=os.environ | objects, text=True)
    stats = dict(line.split("\t") for line in said.splitlines())
    hits = int(stats["direct_cache_hit"]) + int(stats["preprocessed_cache_hit"])
    assert (finished.err.count("Building"), int(stats["cache_miss"]), hits) == (4, 2, 2)


def test_sccache_serves_cmake_and_the_users_own_settings_win(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GEMMWATCH_CACHE", str(tmp_path / "cache"))
    given = {"PATH": str(tmp_path), "SCCACHE_DIR": "own", "CMAKE_CUDA_COMPILER_LAUNCHER": ""}
    with cached_compilers(given) as variables:
        assert variables == given and "compiled in full" in capsys.readouterr().err
    (tmp_path / "sccache").touch(0o755)
    with cached_compilers(given) as variables:
        assert variables.items() > given.items() and "SCCACHE_CACHE_SIZE" not in variables
        assert variables["CMAKE_CXX_COMPILER_LAUNCHER"] == str(tmp_path / "sccache")
