import pytest

from command import ROOT
from gemmwatch.builds.hosts import host_files, load_host
from gemmwatch.errors import CannotRun

PLAIN = 'backend = "mlx"\npackage = "mlx"\n'


def load(folder, content):
    (folder / "hosts").mkdir(exist_ok=True)
    data = content if isinstance(content, bytes) else content.encode()
    (folder / "hosts" / "mine.toml").write_bytes(data)
    return load_host(folder, "mine")


def test_every_shipped_host_loads_and_describes_itself():
    hosts = {name: load_host(ROOT, name) for name in host_files(ROOT)}
    assert all(host.description and host.repository for host in hosts.values())
    on_gpus = {name for name, host in hosts.items() if host.gpu}
    assert on_gpus == {*hosts} - {"cpu", "cpu-nightly", "mlx"}


def test_a_file_from_a_windows_editor_loads(tmp_path):
    content = b"\xef\xbb\xbf" + (PLAIN + "threads = 3\n").replace("\n", "\r\n").encode()
    host = load(tmp_path, content)
    assert (host.backend, host.threads) == ("mlx", 3)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (PLAIN + "thraeds = 2", "unknown key 'thraeds'; did you mean 'threads'?"),
        (PLAIN + "threads = '2'", "threads should be a whole number"),
        (PLAIN + "threads = true", "threads should be a whole number"),
        (PLAIN + "threads = 0", "at least 1"),
        (PLAIN + "default = 2.13", "default should be a quoted string"),
        (PLAIN + "requires = 'numpy'", "requires should be a list"),
        (PLAIN + "requires = ['numpy=1']", "requirements such as numpy<2, not 'numpy=1'"),
        (PLAIN + "[variables]\nA = 1", "variables[...] should be a quoted string"),
        (PLAIN + "name = 'other'", "takes its name from its file"),
        ('backend = "mlx"\npakage = "mlx"', "did you mean 'package'?"),
        (PLAIN + "oldest = 'old'", "oldest should hold a version"),
        (PLAIN + "python = '3.12'", "python should hold a range such as <3.13"),
        (PLAIN + "device = 'H100('", "device should hold a regular expression"),
        (PLAIN + "gpu = 'nvidea'", "did you mean 'nvidia'?"),
        (PLAIN + "platform = 'macos-arm'", "did you mean 'macos-arm64'?"),
        (PLAIN + "from_source = true", "from_source needs the key repository"),
        (PLAIN + "nightlies = 'example.invalid/whl'", "starts with https://"),
        (PLAIN + "index = 'https://${NO_SUCH_TOKEN}@x.invalid'", "NO_SUCH_TOKEN, which is not set"),
        (PLAIN + "threads = ", "Invalid value"),
        ('backend = "torch-cup"\npackage = "torch"', "did you mean 'torch-cpu'?"),
        ('backend = "mlx"\npackage = "mlx==1"', "a bare name"),
        ('backend = "mlx"', "the key package is missing"),
        (PLAIN.encode("utf-16"), "must be saved as UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_remedy(tmp_path, content, expected):
    with pytest.raises(CannotRun) as caught:
        load(tmp_path, content)
    message = str(caught.value)
    assert "mine.toml" in message and expected in message and "\n" not in message


def test_addresses_take_variables_with_defaults(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "s3cret")
    host = load(tmp_path, PLAIN + "nightlies = 'https://${MY_TOKEN}@x.invalid/${UNSET:-cu130}/'")
    assert (host.nightlies, host.channels) == ("https://s3cret@x.invalid/cu130/", ["cu130"])


def test_a_repository_path_starts_at_the_suite(tmp_path):
    host = load(tmp_path, PLAIN + "repository = '../mlx'")
    assert host.repository == str(tmp_path.resolve().parent / "mlx")


def test_the_command_refuses_an_unknown_or_broken_host(gemmwatch, refused):
    gemmwatch.clone_suite()
    assert "did you mean 'mlx'?" in refused(gemmwatch("builds", "--host", "mxl"))
    (gemmwatch.folder / "hosts" / "mlx.toml").write_text(PLAIN + "extra = []")
    assert "did you mean 'extras'?" in refused(gemmwatch("run", "--host", "mlx"))
