"""Releases, which come from wherever the user's pip would take them."""

import socket

import pytest

from loopback import stand_in, write_host, write_wheel

CASE = "linear:m=2,n=8,k=8,dtype=fp32"
RUN = ("run", "--host", "plain", CASE)


def publish(folder, *versions):
    for version in versions:
        write_wheel(folder, "mlx", version, stand_in(version))


@pytest.fixture
def simple(gemmwatch, index):
    """The folder of the index that PIP_INDEX_URL names, for a host with none of its own."""
    write_host(gemmwatch, "plain", backend="mlx", package="mlx", requires=[], oldest="1.0.0")
    publish(index.folder / "simple", "0.9.0", "1.0.0", "1.1.0", "1.2.0rc1", "1.2.0", "1.3.0rc1")
    return index.folder / "simple"


def test_a_back_fill_skips_what_is_recorded_and_builds_lists_it(gemmwatch, index, simple, recorded):
    assert gemmwatch(*RUN, "--build", "1.1").code == 0
    filled = gemmwatch(*RUN, "--builds", "1.1.0..latest")
    assert filled.code == 0 and filled.out.count("all already recorded") == 1
    # Noise may lead to a retest of the newer build against it, and nothing else may touch it.
    assert "1.1.0" not in filled.err.replace("against 1.1.0", "")
    assert sorted(recorded()) == ["1.1.0", "1.2.0"]

    next(simple.glob("mlx-1.1.0-*")).unlink()
    rows = [
        line.split(maxsplit=3) for line in gemmwatch("builds", "--host", "plain").out.splitlines()
    ]
    measured = f"{recorded()['1.1.0'].machine}: 1 ok"
    assert [(row[0], *row[2:]) for row in rows[1:]] == [
        ("1.0.0", "yes", "-"),
        ("1.1.0", "no", measured),
        ("1.2.0rc1", "yes", "-"),
        ("1.2.0", "yes", measured),
        ("1.3.0rc1", "yes", "-"),
    ]

    index.requests.clear()
    assert gemmwatch(*RUN, "--build", "1.1.0").code == 0
    assert gemmwatch("check", "--host", "plain", "--build", "1.1.0", CASE).code == 0
    assert not index.requests


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ["--build", "1.0.5"],
            "1.0.5 cannot be installed here; the nearest builds are 1.0.0 and 1.1.0",
        ),
        (["--build", "0.9.0"], "the nearest build is 1.0.0"),
        (["--build", "newest"], "give one such as 1.2.0, or latest"),
        (["--build", "2026-03-01"], "plain has none; give a version such as 1.2.0"),
        (["--build", "git:main"], "needs the key repository in hosts/plain.toml"),
        (["--build", ""], "--build is empty"),
        (["--builds", "1.2.0..1.0.0"], "runs backwards; did you mean 1.0.0..1.2.0?"),
        (["--builds", "1.0.0.."], "is not a range of builds"),
        (["--build", "1.0.0", "--builds", "1.0.0..1.1.0"], "not both"),
        (["--machine", "My Mac"], "such as my-mac"),
    ],
)
def test_bad_input_names_the_nearest_valid_choice(gemmwatch, simple, refused, arguments, expected):
    assert expected in refused(gemmwatch(*RUN, *arguments))
    assert not (gemmwatch.folder / "results").exists()


def test_an_unreachable_index_is_named_without_its_password(gemmwatch, simple, refused):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}/simple"
        line = refused(gemmwatch(*RUN, PIP_INDEX_URL=f"http://me:s3cr3t@{address}"))
    assert f"http://{address}: it is unreachable" in line and "PIP_INDEX_URL" in line


def test_an_index_without_the_package_says_so(gemmwatch, index, simple, refused):
    line = refused(gemmwatch("builds", "--host", "plain", PIP_INDEX_URL=index.url("empty")))
    assert "no index has a release wheel of mlx" in line


def test_find_links_bring_the_variant_that_pip_would_take(gemmwatch, index, simple, refused):
    publish(gemmwatch.folder / "my-wheels", "1.1.0+cpu")
    check = ("check", "--host", "plain", CASE, "--build")
    assert gemmwatch(*check, "1.1.0", PIP_FIND_LINKS="absent my-wheels").code == 0
    assert list(gemmwatch.folder.glob("cache/environments/*/lib/*/*/mlx-1.1.0+cpu.dist-info"))
    line = refused(gemmwatch(*check, "1.1.0+cu130", PIP_FIND_LINKS="absent my-wheels"))
    assert "the nearest build is 1.1.0+cpu" in line


def test_pip_conf_is_honoured_and_variables_override_it(gemmwatch, index, simple):
    publish(index.folder / "company", "5.0.0")
    publish(index.folder / "extra", "6.0.0")
    settings = gemmwatch.folder / "pip.conf"
    urls = f"index-url = {index.url('company')}\nextra-index-url = {index.url('extra')}"
    settings.write_text(f"[global]\n{urls}\nfind-links = absent\n")
    gemmwatch.variables["PIP_CONFIG_FILE"] = str(settings)
    listed = gemmwatch("builds", "--host", "plain").out
    assert "1.2.0" in listed and "6.0.0" in listed and "5.0.0" not in listed
    del gemmwatch.variables["PIP_INDEX_URL"]
    assert gemmwatch("check", "--host", "plain", "--build", "5.0.0", CASE).out.startswith(
        "mlx 5.0.0"
    )


def test_no_index_asks_no_server(gemmwatch, index, simple):
    finished = gemmwatch(
        "check", "--host", "plain", CASE, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(simple)
    )
    assert finished.out.startswith("mlx 1.2.0") and not index.requests


def test_a_wheel_that_is_not_what_it_says_records_nothing(gemmwatch, simple, refused, recorded):
    write_wheel(simple, "mlx", "2.0.0", stand_in("1.0.0"))
    assert "for mlx 2.0.0 runs mlx 1.0.0" in refused(gemmwatch(*RUN))
    assert not recorded()
