"""Wheel files, and environments that already exist."""

import subprocess
import sys
import venv

import pytest

from gemmwatch.builds.environments import prepare
from gemmwatch.errors import CannotRun
from loopback import stand_in, write_wheel

CASE = "linear:m=2,n=8,k=8,dtype=fp32"
RUN = ("run", "--host", "night", CASE)
DOUBLED = "real = mx.matmul\nmx.matmul = lambda a, b: 2 * real(a, b)"


def test_wheels_of_one_version_are_told_apart_by_content(gemmwatch, index, recorded):
    folder = gemmwatch.folder / "my dist"
    wheel = write_wheel(folder, "mlx", "1.0", stand_in("1.0", DOUBLED))
    assert gemmwatch(*RUN, "--build", f"my dist/{wheel.name}").code == 1
    write_wheel(folder, "mlx", "1.0", stand_in("1.0"))
    assert gemmwatch(*RUN, "--build", wheel).code == 0
    assert [name.rpartition(".")[0] for name in recorded()] == ["1.0+wheel"] * 2
    assert not index.requests
    assert not any(str(folder) in file.read_text() for file in gemmwatch.folder.rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("present", "given", "expected"),
    [
        ("", "mlx-1.0-py3-none-any.whl", "there is no wheel at"),
        ("mlx-1.1-py3-none-any.whl", "mlx-1.0-py3-none-any.whl", "did you mean 'mlx-1.1-py3"),
        ("fix.whl", "fix.whl", "is not a wheel's name"),
        (
            "torch-1.0-py3-none-any.whl",
            "torch-1.0-py3-none-any.whl",
            "holds torch, and night tracks",
        ),
        ("mlx-1-py3-none-win32.whl", "mlx-1-py3-none-win32.whl", "not for this platform"),
        ("", "1.0+wheel.0123abcd", "give the wheel's path"),
    ],
)
def test_a_wheel_that_cannot_serve_is_refused(
    index, catalogue, monkeypatch, present, given, expected
):
    monkeypatch.chdir(index.folder)
    (index.folder / (present or "other")).touch()
    with pytest.raises(CannotRun, match=expected):
        catalogue().resolve(given)


def test_an_existing_environment_is_used_as_it_is(gemmwatch, index, catalogue, recorded):
    night = catalogue()
    with prepare(night, night.resolve(index.add_nightly(0, DOUBLED))) as environment:
        python = environment.python
    index.write_host(gemmwatch, python="<3.9")  # only its own wheels need that
    index.requests.clear()
    unused = gemmwatch.folder / "unused"
    gemmwatch.variables["GEMMWATCH_CACHE"] = str(unused)

    checked = gemmwatch("check", CASE, "--backend", "mlx", "--python", python.parent.parent)
    assert checked.code == 1 and "--backend mlx --python" in checked.out
    first, second = (gemmwatch(*RUN, "--python", python) for _ in range(2))
    assert first.code == second.code == 1 and "all already recorded" in second.out
    assert not index.requests and not list(unused.glob("environments"))

    site = next(python.parent.parent.glob("lib/*/site-packages"))
    (site / "cublas-2.0.dist-info").mkdir()
    (site / "cublas-2.0.dist-info" / "METADATA").write_text("Name: cublas\nVersion: 2.0\n")
    assert "already recorded" not in gemmwatch(*RUN, "--python", python).out
    assert [run.setup.pins["requires"] for run in recorded().values()] == ["as found"] * 2


def test_a_package_rebuilt_in_place_is_another_build(gemmwatch, index, catalogue):
    venv.create(gemmwatch.folder / "env", symlinks=True)
    site = next(gemmwatch.folder.glob("env/lib/*/site-packages"))
    files = {
        "numpy.py": "",
        "ml_dtypes.py": "",
        "mlx/__init__.py": "",
        "mlx-1.dist-info/RECORD": "x",
    }
    files["mlx-1.dist-info/METADATA"] = "Name: mlx\nVersion: 1\n"
    files["mlx-1.dist-info/direct_url.json"] = '{"dir_info": {"editable": true}}'
    for name, text in files.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
    before = catalogue().resolve(f"python:{gemmwatch.folder}/env")
    (site / "mlx" / "core.so").touch()
    assert catalogue().resolve(f"python:{gemmwatch.folder}/env/bin/python3") != before


def test_an_environment_that_cannot_serve_is_refused(gemmwatch, index, refused):
    venv.create(gemmwatch.folder / "bare", symlinks=True)
    assert "pip install mlx numpy ml_dtypes" in refused(gemmwatch(*RUN, "--python", "bare"))
    assert "No module named 'numpy'" in refused(gemmwatch("check", "--python", "bare"))
    assert "there is no Python at 'absent'" in refused(gemmwatch("check", "--python", "absent"))
    assert "does not run as Python" in refused(gemmwatch(*RUN, "--python", "true"))
    assert "not both" in refused(gemmwatch(*RUN, "--python", "bare", "--build", "1.0"))


def test_check_without_a_host_imports_no_installer(gemmwatch):
    absent = [
        "packaging",
        "uv",
        "filelock",
        "platformdirs",
        "requests",
        "pypi_simple",
        "asv",
        "scipy",
    ]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import gemmwatch.__main__"
    arguments = ["check", CASE, "--backend", "mlx", "--python", sys.executable]
    command = [sys.executable, "-c", script, *arguments]
    ran = subprocess.run(command, env=gemmwatch.variables, capture_output=True, text=True)
    assert ran.returncode == 0 and "All right" in ran.stdout, ran
