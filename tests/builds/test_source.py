import io
import json
import shutil
import tarfile
from importlib import metadata

import pytest

from gemmwatch.builds.build import BuildUnavailable
from gemmwatch.builds.environments import prepare
from gemmwatch.builds.upstream import upstream_ref
from gemmwatch.errors import CannotRun
from gemmwatch.records.versions import BuildKind
from loopback import NIGHTLIES, Upstream, stand_in, write_wheel

CASE = "linear:m=2,n=8,k=8,dtype=fp32"

# A C extension that takes over MLX's matrix products.
KERNEL = """
#include <Python.h>
static PyObject *multiply(PyObject *self, PyObject *args) {
    Py_buffer a, b, c;
    int m, n, k;
    if (!PyArg_ParseTuple(args, "y*y*w*iii", &a, &b, &c, &m, &n, &k)) return NULL;
    double *x = a.buf, *w = b.buf, *y = c.buf;
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++)
            for (int t = 0; t < TERMS; t++)
                y[i * n + j] += x[i * k + t] * w[t * n + j];
    PyBuffer_Release(&a);
    PyBuffer_Release(&b);
    PyBuffer_Release(&c);
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"multiply", multiply, METH_VARARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "kernel", NULL, -1, methods};
PyMODINIT_FUNC PyInit_kernel(void) { return PyModule_Create(&module); }
"""
USE_KERNEL = """
import kernel, numpy as np

@mx.custom_function
def multiply(a, b):
    left, right = (np.ascontiguousarray(np.array(each), np.float64) for each in (a, b))
    out = np.zeros((len(left), right.shape[1]))
    kernel.multiply(left, right, out, *out.shape, len(right))
    return mx.array(out)

multiply.vjp(lambda given, dy, y: (dy @ given[1].T, given[0].T @ dy))
mx.matmul = multiply
"""
SETUP = """
import shutil
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

class WithPath(build_py):
    def run(self):
        super().run()
        shutil.copy("stand_in.pth", self.build_lib)

kernel = Extension("kernel", ["kernel.c"], extra_compile_args=["-O0", "-g0"])
setup(name="mlx", version="3.0", py_modules=["stand_in"], ext_modules=[kernel],
      cmdclass={"build_py": WithPath})
"""


def publish_setuptools(index):
    """A wheel that borrows the real setuptools from the tests' own environment."""
    real = metadata.distribution("setuptools")
    files = {"borrowed.pth": f"{real.locate_file('')}\n"}
    files[f"setuptools-{real.version}.dist-info/entry_points.txt"] = real.read_text(
        "entry_points.txt"
    )
    write_wheel(index.folder / "simple", "setuptools", real.version, files)


def names(builds):
    return [build.name for build in builds]


def short(commits):
    return [commit[:10] for commit in commits]


@pytest.fixture
def upstream(gemmwatch, index):
    upstream = index.repository()
    index.write_host(gemmwatch, "source", repository=upstream.url, from_source=True)
    index.write_host(gemmwatch, repository=upstream.url)
    return upstream


@pytest.mark.slow
def test_a_compiled_kernel_is_built_once_at_each_commit(gemmwatch, index, upstream, recorded):
    publish_setuptools(index)
    package = stand_in("3.0", USE_KERNEL) | {"setup.py": SETUP}
    commits = [
        upstream.commit(files=package | {"kernel.c": KERNEL.replace("TERMS", terms)})
        for terms in ("k", "undeclared", "k - 1")
    ]
    right, unbuildable, wrong = short(commits)
    upstream.git("checkout", "--quiet", "--detach")
    fix = upstream.commit(files={"kernel.c": KERNEL.replace("TERMS", "k")})
    upstream.git("update-ref", "refs/pull/7/head", fix)
    upstream.git("checkout", "--quiet", "main")

    run = ("run", "--host", "source", CASE)
    filled = gemmwatch(*run, "--builds", f"{right}..main")
    assert filled.code == 2 and filled.err.count("Building") == 3
    assert f"cannot install mlx {unbuildable}: " in filled.err and "undeclared" in filled.err
    before, after = filled.out.split(f"Recorded in results as {right}")
    assert "All right" in before and "WRONG" in after and f"--build git:{wrong}" in after
    assert gemmwatch(*run, "--build", "pr/7").code == 0
    assert {run.commit for run in recorded().values()} == {commits[0], commits[2], fix}

    shutil.rmtree(gemmwatch.folder / "cache" / "environments")
    again = gemmwatch("check", "--host", "source", "--build", f"git:{wrong}", CASE)
    assert again.code == 1 and "Installing" in again.err and "Building" not in again.err

    listed = gemmwatch("builds", "--host", "source").out.splitlines()[1:]
    assert [line.split()[:3:2] for line in listed] == [
        [right, "cached"],
        [unbuildable, "source"],
        [wrong, "cached"],
        [fix[:10], "source"],
    ]
    assert gemmwatch("publish", module="asv").code == 0
    site = json.loads((gemmwatch.folder / ".asv/html/index.json").read_text())
    assert sorted(site["params"]["line"]) == ["commit", "local"]
    machine = recorded()[right].machine
    compared = gemmwatch("compare", commits[0], wrong[:7], "-m", machine, module="asv")
    assert "track_verdict" in compared.out, compared


def test_refs_of_every_kind_resolve(upstream, catalogue):
    first, second = upstream.commit(), upstream.commit()
    upstream.git("tag", "--annotate", "--message", "A release", "v1", first)
    upstream.git("checkout", "--quiet", "-b", "fix/gemm")
    side = upstream.commit()
    upstream.git("checkout", "--quiet", "--detach", "main")
    pull = upstream.commit("pull = True")
    upstream.git("update-ref", "refs/pull/7/head", pull)
    upstream.git("checkout", "--quiet", "main")
    expected = {side[:8]: side, pull: pull, "#7": pull, "fix/gemm": side, "v1": first}
    expected |= {None: second, "latest": second, "main~1": first, first[:7]: first}
    assert {ref: catalogue("source").resolve(ref).commit for ref in expected} == expected

    moved = upstream.commit()
    build = catalogue("night").resolve("git:main")
    assert (build.commit, build.depth, build.kind) == (moved, 3, BuildKind.COMMIT)
    assert catalogue("night").resolve(build.name) == build
    assert catalogue("night").resolve("git:pr/7").kind is BuildKind.LOCAL


def test_a_commit_that_was_seen_needs_no_server(index, upstream, catalogue):
    commit = upstream.commit()
    catalogue("source").resolve("main")
    index.requests.clear()
    assert catalogue("source").resolve(commit).commit == commit and not index.requests


def test_a_range_follows_first_parents(upstream, catalogue):
    main = [upstream.commit()]
    upstream.git("checkout", "--quiet", "-b", "side")
    side = upstream.commit(files={"side": ""})
    upstream.git("checkout", "--quiet", "main")
    main.append(upstream.commit())
    upstream.git("merge", "--quiet", "--no-ff", "--no-edit", "side")
    main += [upstream.git("rev-parse", "HEAD"), upstream.commit()]
    night = catalogue()
    builds = night.span(f"git:{main[0]}..main")
    assert names(builds) == short(main) == names(sorted({*builds}, key=lambda each: each.order))
    assert names(night.between(builds[1], builds[1])) == short(main[1:2])
    with pytest.raises(CannotRun, match="runs backwards"):
        night.between(builds[2], builds[0])
    with pytest.raises(CannotRun, match=f"start from git:{main[0][:10]}, where they part"):
        night.span(f"git:{side}..main")


@pytest.mark.parametrize(
    ("ref", "expected"),
    [
        ("mian", "has no mian; did you mean main?"),
        ("pr/9", "has no pr/9"),
        ("main~5", "has no main~5"),
        ("a" * 40, "has no aaaa"),
        ("--upload-pack=x", "is not a git ref"),
    ],
)
def test_a_ref_that_does_not_exist_is_refused(upstream, catalogue, ref, expected):
    upstream.commit()
    with pytest.raises(CannotRun, match=expected):
        catalogue("source").resolve(ref)


def test_a_repository_that_does_not_answer_is_not_a_missing_build(gemmwatch, index, catalogue):
    index.write_host(gemmwatch, repository=index.url("git/absent"))
    with pytest.raises(CannotRun, match=r"cannot read http.*not found") as caught:
        catalogue().resolve("git:main")
    assert not isinstance(caught.value, BuildUnavailable)


def test_a_build_gets_its_submodules_and_nothing_from_the_last_one(
    gemmwatch, index, upstream, catalogue
):
    library = index.repository("library")
    library.commit(files={"header": ""})
    upstream.git("submodule", "--quiet", "add", library.url, "library")
    commits = [upstream.commit(), upstream.commit()]
    source = catalogue("source")
    builds = source.span("..".join(commits))
    with source.repository.checkout(builds[0]) as folder:
        for stale in ("object.o", "library/object.o", "backend.py", ".git/index.lock"):
            (folder / stale).write_text("stale")
    with source.repository.checkout(builds[1]) as folder:
        assert (folder / "library" / "header").exists() and not list(folder.rglob("*.o"))
    shutil.rmtree(folder)  # as eviction would
    with prepare(source, builds[0]) as environment:
        assert str(environment.build.version) == "3.0"


def test_a_repository_may_be_a_folder(gemmwatch, index, catalogue):
    commit = Upstream(gemmwatch.folder / "mine", "", "mlx").commit()
    index.write_host(gemmwatch, repository="mine", from_source=True)
    night = catalogue()
    with prepare(night, night.resolve(None)) as environment:
        assert environment.build.commit == commit


def test_nightlies_may_be_source_archives_that_compile_against_the_pins(
    gemmwatch, index, catalogue, recorded
):
    """As ROCm publishes TransformerEngine: under another name, and dated in the local part."""
    versions = [
        "2.15.0.dev0+rocm7.15.0a20260716.a07e607",
        "2.15.0.dev0+rocm7.15.0a20260717.0b1c2d3",
    ]
    write_wheel(index.folder / "simple", "pinned", "1.0", {"pinned.py": ""})
    write_wheel(index.folder / "simple", "tool", "1.0", {"tool.py": ""})
    for version in versions:
        write_wheel(index.folder / NIGHTLIES, "core", version, stand_in(version))
        wheel = write_wheel(gemmwatch.folder / "made", "mlx_rocm", version, {})
        backend = (
            "import os, shutil, pinned, tool\n"
            "assert os.path.samefile(os.environ['PIN'], pinned.__file__)\n"
            "def build_wheel(folder, *_, **__):\n"
            f"    return os.path.basename(shutil.copy({str(wheel)!r}, folder))\n"
        )
        project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
        with tarfile.open(
            index.folder / NIGHTLIES / f"mlx_rocm-{version}.tar.gz", "w:gz"
        ) as archive:
            for name, text in (("pyproject.toml", project), ("backend.py", backend)):
                member = tarfile.TarInfo(f"mlx_rocm-{version}/{name}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
    index.write_host(
        gemmwatch,
        distribution="mlx_rocm",
        companions=["core"],
        requires=["pinned==1.0"],
        build_requires=["tool"],
        build_variables={"PIN": "{site-packages}/pinned.py"},
    )
    night = catalogue()
    builds = night.span("2026-07-16..latest")
    assert names(builds) == versions
    assert [upstream_ref(night.host, build) for build in builds] == ["a07e607", "0b1c2d3"]
    finished = gemmwatch("run", "--host", "night", "--build", "2026-07-16", CASE)
    assert finished.code == 0, finished
    assert list(recorded()) == versions[:1]
