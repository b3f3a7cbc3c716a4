"""A host that cannot use our Python gets another from uv. None is fetched from the internet."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gemmwatch.builds import pythons
from gemmwatch.builds.environments import pins, prepare

OURS = "{}.{}".format(*sys.version_info)


@pytest.fixture
def other():
    """The version and the path of a Python that is installed, and is not ours."""
    for version in {"3.10", "3.11", "3.12", "3.13"} - {OURS}:
        beside = Path(sys.base_prefix).parent.glob(f"*/bin/python{version}")  # as pyenv and uv do
        for path in filter(None, [*beside, shutil.which(f"python{version}")]):
            if subprocess.run([path, "-V"], capture_output=True).returncode == 0:
                return version, Path(path)
    return pytest.skip("only one version of Python is installed")


def test_builds_are_chosen_and_installed_for_the_hosts_python(
    gemmwatch, index, catalogue, other, monkeypatch
):
    version, path = other
    fitting = index.add_nightly(0, tag=f"cp{version.replace('.', '')}-none-any")
    index.add_nightly(1, tag=f"cp{OURS.replace('.', '')}-none-any")
    index.write_host(gemmwatch, python=f"=={version}.*")
    gemmwatch.variables["UV_PYTHON_DOWNLOADS"] = "never"
    monkeypatch.setenv("PATH", f"{path.parent}{os.pathsep}{os.environ['PATH']}")
    pythons._supplied.cache_clear()
    found = catalogue()
    with prepare(found, found.resolve("latest")) as environment:
        ran = subprocess.check_output([environment.python, "-V"], text=True)
    assert ran.startswith(f"Python {version}.")
    assert (environment.build.name, pins(found.host)["python"]) == (fitting, version)


def test_a_missing_python_is_asked_of_uvs_mirror(gemmwatch, index, refused, tmp_path):
    index.add_nightly(0)
    index.write_host(gemmwatch, python=f"<3.14,!={OURS}.*")
    gemmwatch.variables |= {
        "UV_PYTHON_INSTALL_MIRROR": index.url("pythons"),
        "UV_PYTHON_INSTALL_DIR": str(tmp_path / "pythons"),
        "UV_PYTHON_PREFERENCE": "only-managed",
        "UV_PYTHON_DOWNLOADS": "automatic",
    }
    line = refused(gemmwatch("check", "--host", "night"))
    assert "uv can neither find nor download one" in line
    assert any(path.startswith("pythons/") and "cpython-3." in path for path in index.requests)
