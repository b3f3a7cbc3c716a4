"""A team's own repository: its hosts, cases and reports, and the history of its own package."""

import json
import os
import sysconfig

import pytest

from loopback import RELEASES, Index, write_wheel

CASE = "linear:m=9,n=8,k=32,dtype=fp32,grad=none"
SWEEP = 'def cases(scale):\n    return ["linear:m=7,n=11,k=13,dtype=fp32,bias=1,x=sliced"]\n'
REPORT = f"""
from gemmwatch import Report
report = Report(
    name="fastmm-ninth-row", title="The ninth row is off", cases=["{CASE}"], ops=("linear",),
    outputs=("y",), backend="mlx", package="fastmm", first_bad="1.2", first_good="1.4",
)
"""
DECLARED = """
import fastmm, gemmwatch
linear = gemmwatch.kernel(dtypes=["fp32"], multiple_of={"k": 32})(fastmm.linear)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.slow
def test_a_teams_cases_join_the_suite_and_its_other_scripts_are_not_run(gemmwatch, tmp_path):
    benchmark = SWEEP.replace("m=7", "m=70")
    files = {"correctness/ours.py": SWEEP, "benchmarks/ours.py": benchmark, ".git/HEAD": ""}
    write(tmp_path, files | {"benchmarks/serving.py": "raise SystemExit", "src/a.py": ""})
    gemmwatch.folder = tmp_path / "src"
    finished = gemmwatch("check", "--list", "--production", "--op", "linear")
    own = [id for id in finished.out.split() if "n=11,k=13," in id]
    assert finished.code == 0 and len(own) == 2 and len(finished.out.split()) > 1000


@pytest.mark.parametrize(
    ("host", "keys", "problem"),
    [
        ("hosts/absent.toml", "", "there is no host file hosts/absent.toml"),
        (
            "hosts/team.toml",
            "",
            "tracks fastmm, which is not the framework of mlx; name its kernels",
        ),
        ("team", 'kernels = ["k.py:f"]', "k.py, which should hold the kernel f"),
    ],
)
def test_a_bad_host(gemmwatch, tmp_path, host, keys, problem):
    write(tmp_path, {"hosts/team.toml": f'backend = "mlx"\npackage = "fastmm"\n{keys}'})
    finished = gemmwatch("run", "--host", host)
    assert finished.code == 2 and problem in finished.err


@pytest.fixture
def fastmm(gemmwatch, tmp_path):
    """Five releases of a package, of which 1.2.0 and 1.3.0 have a fault."""
    with Index(tmp_path / "index") as index:
        for minor in range(5):
            fault = " + (len(x) > 8)" if minor in (2, 3) else ""
            files = {
                "borrowed.pth": sysconfig.get_path("purelib"),
                "fastmm.py": f"import mlx.core\ndef linear(x, w): return x @ w.T{fault}",
            }
            write_wheel(index.folder / RELEASES, "fastmm", f"1.{minor}.0", files)
        keys = {"backend": "mlx", "package": "fastmm", "kernels": ["declared.py:linear"]}
        keys |= {"index": index.url(RELEASES), "requires": [], "threads": 1}
        host = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        files = {"hosts/team.toml": host, "declared.py": DECLARED}
        write(tmp_path / "our repo", files | {"correctness/reports/ninth_row.py": REPORT})
        gemmwatch.variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.url("simple")}
        for variable in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_DEFAULT_INDEX", "UV_INDEX"):
            gemmwatch.variables.pop(variable, None)
        yield


@pytest.mark.slow
def test_another_package_is_recorded_bisected_and_published(gemmwatch, tmp_path, fastmm):
    host = "--host", "our repo/hosts/team.toml"
    recorded = gemmwatch("run", *host, "--build", "1.2.0", CASE, "--results", "our repo/results")
    assert recorded.code == 1 and recorded.out.startswith("linear with fastmm 1.2.0"), recorded
    assert "known: fastmm-ninth-row" in recorded.out

    gemmwatch.folder = tmp_path / "our repo"
    _, found = gemmwatch.json("bisect", "1.0.0", "1.3.0", CASE, "--host", "team")
    assert [(each["before"], each["after"]) for each in found["changes"]] == [("1.1.0", "1.2.0")]
    _, found = gemmwatch.json("compare", "1.3.0", "1.4.0", CASE, "--host", "team")
    assert [each["after"] for each in found["changes"]] == ["ok"]

    assert gemmwatch("publish").code == 0
    site = b"".join(p.read_bytes() for p in (gemmwatch.folder / "site").rglob("*") if p.is_file())
    assert b"fastmm" in site and b"The ninth row is off" in site


@pytest.mark.slow
def test_another_kernel_is_a_series_of_its_own(gemmwatch, tmp_path, fastmm):
    gemmwatch.folder = tmp_path / "our repo"
    write(gemmwatch.folder, {"plain.py": "import mlx.core\ndef plain(x, w): return x @ w.T"})
    run = "run", "--host", "team", "--build", "1.2.0", CASE
    assert [gemmwatch(*run).code, gemmwatch(*run, "--kernel", "plain.py:plain").code] == [1, 0]
    assert "team-plain" in gemmwatch("status").out
    write(gemmwatch.folder, {"plain.py": "import mlx.core\ndef plain(x, w): return -x @ w.T"})
    assert gemmwatch(*run, "--kernel", "plain.py:plain").code == 1
