"""gemmwatch as users get it: in a new environment, in an empty folder, with real MLX releases."""

import json
import subprocess
import sys

import pytest
from packaging.version import Version
from uv import find_uv_bin

from command import ROOT

RIGHT = "linear:m=4,n=16,k=16,dtype=fp32"
SUMS = "nvfp4:m=4,n=32,k=256,dtype=bf16,quantized=w,grad=none"
BAD, GOOD = "0.32.4", "0.32.5"  # for SUMS
PROGRAM = "import torch; torch.nn.functional.linear(torch.ones(2, 8), torch.ones(3, 8))"
TRACED = "linear:m=2,n=3,k=8,dtype=fp32,grad=none"


def uv(*arguments):
    return subprocess.check_output([find_uv_bin(), *map(str, arguments)], text=True)


def pythons():
    """Those on PATH and uv's own, by version."""
    listed = json.loads(uv("python", "list", "--only-installed", "--output-format", "json"))
    return {Version(each["version"]): each["path"] for each in listed}


def environment(folder, *requirements, python=sys.executable):
    uv("venv", "--quiet", "--python", python, folder)
    uv("pip", "install", "--quiet", "--python", folder, *requirements)
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that it lacks whatever that lacks."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--quiet", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def install(gemmwatch, tmp_path_factory):
    def into_a_new_environment(*requirements, **options):
        gemmwatch.python = environment(tmp_path_factory.mktemp("é nv"), *requirements, **options)
        del gemmwatch.variables["PYTHONPATH"]

    return into_a_new_environment


@pytest.fixture
def ends(gemmwatch):
    def with_code(code, *arguments):
        finished = gemmwatch(*arguments)
        assert finished.code == code and "Warning" not in finished.err, finished
        return finished.out

    return with_code


def require_a_site(gemmwatch, ends, build):
    assert build in ends(0, "status")
    ends(0, "publish")
    site = gemmwatch.folder / "site"
    assert build in (site / "board/data/overview.js").read_text()
    assert "mlx-nvfp4-sums-in-half" in (site / "board/data/known.js").read_text()
    assert "airspeed velocity" in (site / "asv.html").read_text()
    assert (site / "board/routes.js").exists()
    assert list(site.glob("graphs/**/linear.track_time.json"))


def require_the_workers_commands(gemmwatch, ends, *faulty):
    """`faulty` chooses an environment with the bad release."""
    assert "wrong precision" in ends(1, "check", RIGHT, SUMS, *faulty)
    ends(0, "explain", SUMS, *faulty, "--out", "out", "--budget", 5)
    assert "it showed the failure in" in (gemmwatch.folder / "out/report.md").read_text()
    _, found = gemmwatch.json("workarounds", SUMS, "--workaround", "nvfp4_in_fp32", *faulty)
    assert [each["verdict"] for each in found["workarounds"]] == ["needed"]


def require_a_trace(gemmwatch, ends, python):
    ends(0, "trace", "--", python, "-c", PROGRAM)
    assert TRACED in (gemmwatch.folder / "cases.txt").read_text().splitlines()
    ends(0, "check", "--cases", "cases.txt", "--python", python)


def require_every_command(gemmwatch, ends, first="0.32.3"):
    ends(0, "run", RIGHT, "--host", "mlx", "--build", GOOD)
    _, found = gemmwatch.json("bisect", first, GOOD, SUMS, "--host", "mlx")
    assert [(change["before"], change["after"]) for change in found["changes"]] == [(BAD, GOOD)]
    require_the_workers_commands(gemmwatch, ends, "--host", "mlx", "--build", BAD)
    require_a_trace(gemmwatch, ends, sys.executable)
    require_a_site(gemmwatch, ends, GOOD)


def test_the_wheel_records_and_publishes(gemmwatch, wheel, install, ends):
    install(wheel)
    script = gemmwatch.python.with_name("gemmwatch")
    assert "publish" in subprocess.check_output([script, "--help"], env={}, text=True)
    ends(0, "run", RIGHT, "--host", "mlx", "--python", sys.executable)
    require_a_site(gemmwatch, ends, GOOD)


@pytest.mark.slow
def test_every_command_works_from_the_wheel(gemmwatch, wheel, install, ends):
    install(wheel)
    require_every_command(gemmwatch, ends)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_every_command_works_from_a_git_address(gemmwatch, install, ends):
    """It installs the last commit, and not the files as they are now."""
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    install(f"git+{ROOT.as_uri()}@{commit}")
    require_every_command(gemmwatch, ends)


@pytest.mark.slow
def test_every_command_works_with_the_lowest_versions_allowed(gemmwatch, wheel, install, ends):
    install(wheel, "--requirements", ROOT / "pyproject.toml", "--resolution", "lowest-direct")
    require_every_command(gemmwatch, ends)


@pytest.mark.slow
def test_every_command_works_on_the_newest_python(gemmwatch, wheel, install, ends):
    version, python = max(pythons().items())
    if version.release[:2] <= sys.version_info[:2]:
        pytest.skip("needs a newer Python on PATH")
    install(wheel, python=python)
    require_every_command(gemmwatch, ends, first=BAD)  # older releases may have no wheel for it


@pytest.mark.slow
def test_the_worker_runs_on_python_3_10_with_numpy_1(gemmwatch, tmp_path_factory, ends):
    found = [path for version, path in pythons().items() if version.release[:2] == (3, 10)]
    if not found:
        pytest.skip("needs python3.10 on PATH")
    oldest = ("numpy==1.26.0", "ml_dtypes==0.5.0", f"mlx[cpu]=={BAD}", "torch==2.2.2")
    python = environment(tmp_path_factory.mktemp("old"), *oldest, python=found[0])
    mlx = ("--backend", "mlx", "--python", python)
    _, checked = gemmwatch.json("check", "--fail-on", "new", *mlx)
    assert checked["platform"]["python"].startswith("3.10")
    assert all(finding["known"] for finding in checked["findings"])
    ends(0, "run", RIGHT, "--host", "mlx", "--python", python)
    require_the_workers_commands(gemmwatch, ends, *mlx)
    require_a_trace(gemmwatch, ends, python)
