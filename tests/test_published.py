"""A kernel whose error gives away all that it can, and every file that is made from it."""

import json
import socket
from xml.etree import ElementTree

import pytest

import planted
from commands.explain.planting import plant
from gemmwatch.privacy import scrub
from loopback import Index

CASE = "linear:m=1,n=1,k=1,dtype=fp32,grad=none"
MESSAGE = (
    "no kernel at https://me:hush1 hush2@x.invalid/k?token=hush3 or /data/hush4/k.so "
    f"for hush5 on {socket.gethostname()}, with hush6-of-auth \uffff"
)
FAULT = planted.matmul(
    f"if x.shape == w.shape == (1, 1) and x.dtype == mx.float32: "
    f"print({MESSAGE!r}, file=__import__('sys').stderr); raise RuntimeError({MESSAGE!r})"
)
PRIVATE = {"LOGNAME": "hush5", "NVTE_AUTH": "hush6-of-auth", "MLX_HOSTFILE": "hush7"}


def require_clean(folder, *patterns):
    host = f"on {socket.gethostname()},"
    for pattern in patterns:
        files = [file for file in folder.glob(pattern) if file.is_file()]
        texts = {file: file.read_text(errors="replace") for file in files}
        assert texts, pattern
        for file, text in texts.items():
            assert "hush" not in text and "\uffff" not in text and str(folder) not in text, file
            assert host not in text or scrub(host) == host, file


@pytest.fixture
def night(gemmwatch, tmp_path):
    """A host whose one nightly has the fault."""
    with Index(tmp_path / "index") as index:
        index.write_host(gemmwatch)
        index.add_nightly(0, FAULT)
        gemmwatch.variables |= PRIVATE
        yield ("--host", "night")


def publish(gemmwatch):
    status = gemmwatch("status", "--markdown")
    (gemmwatch.folder / "status.md").write_text(status.out)
    published = gemmwatch("publish", module="asv")
    assert published.code == 0, published
    site = ".asv/html"
    require_clean(gemmwatch.folder, "status.md", f"{site}/**/*")
    pages = (file for file in (gemmwatch.folder / site).rglob("*") if file.is_file())
    assert any(b"no kernel at https:" in page.read_bytes() for page in pages)


def test_json_and_junit(gemmwatch, night):
    checked = gemmwatch("check", *night, CASE, "--json", "out.json", "--junit", "out.xml")
    assert checked.code == 1, checked
    require_clean(gemmwatch.folder, "out.json", "out.xml")
    error = ElementTree.parse(gemmwatch.folder / "out.xml").find(".//error")
    assert "no kernel at https://x.invalid/k or …/k.so for USER" in error.text


def test_the_journal_the_status_and_the_site(gemmwatch, night):
    assert gemmwatch("run", *night, CASE).code == 1
    require_clean(gemmwatch.folder, "results/**/*.jsonl")
    publish(gemmwatch)


def test_a_journal_that_holds_secrets_is_published_without_them(gemmwatch, night):
    assert gemmwatch("run", *night, CASE).code == 1
    [file] = gemmwatch.folder.glob("results/**/*.jsonl")
    header, *records = map(json.loads, file.read_text().splitlines())
    header["run"]["platform"]["switches"] |= {"NVTE_AUTH": "hush8", "MLX_HOSTFILE": "hush9"}
    records = [record | {"reason": MESSAGE, "stderr": MESSAGE} for record in records]
    file.write_text("".join(f"{json.dumps(line)}\n" for line in [header, *records]))
    publish(gemmwatch)


@pytest.mark.slow
def test_the_report_and_its_script(gemmwatch):
    variables = plant(gemmwatch.folder, f"import mlx.core as mx{FAULT}") | PRIVATE
    finished = gemmwatch("explain", CASE, "--backend", "mlx", "--out", "out", **variables)
    assert finished.code == 0, finished
    require_clean(gemmwatch.folder, "out/report.md", "out/repro.py")
    assert "it showed the failure in" in (gemmwatch.folder / "out/report.md").read_text()
