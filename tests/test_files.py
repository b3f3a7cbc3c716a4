import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemmwatch.files import save_answer
from gemmwatch.ownership import Signature, may_replace, signed


def saving(path, **options):
    program = f"import gemmwatch.files as f; f.save_answer('x' * 999, f.Path({str(path)!r}))"
    return subprocess.run([sys.executable, "-B", "-c", program], **options)


def test_a_write_that_fails_halfway_leaves_the_last_answer(tmp_path):
    (path := tmp_path / "out.json").write_text("earlier")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    finished = saving(path, preexec_fn=limit, capture_output=True, text=True)
    assert "File too large" in finished.stderr and finished.stdout == "x" * 999 + "\n"
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])


def test_a_link_and_the_permissions_stay(tmp_path):
    (target := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    save_answer("new", link)
    assert (link.is_symlink(), target.read_text()) == (True, "new\n")
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_standard_output_is_written_whether_it_is_a_pipe_or_a_file(tmp_path, name):
    assert len(saving(name, stdout=subprocess.PIPE).stdout) == 1000
    with (tmp_path / "redirected").open("w+") as file:
        saving(name, stdout=file)
        assert len(file.read()) == 1000


def test_a_named_pipe_gets_the_answer(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_text)
        save_answer("new", pipe)
    assert (read.result(), pipe.is_fifo()) == ("new\n", True)


@pytest.mark.parametrize("signature", Signature)
def test_a_signed_file_may_be_replaced_until_it_is_edited(tmp_path, signature):
    whole, path = signed("x = {'µ': 1}\n", signature), tmp_path / "file"
    for text in (whole, whole.replace("1}", "2}"), whole + "\n", "mine"):
        path.write_text(text, encoding="utf-8")
        assert may_replace(path, signature) is (text == whole)
