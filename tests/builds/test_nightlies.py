import json
import re
import shutil
import subprocess
import sys
import time
import zipfile

import pytest

from gemmwatch.builds.build import BuildUnavailable
from gemmwatch.builds.environments import prepare
from gemmwatch.builds.upstream import compare_url, upstream_ref
from gemmwatch.errors import CannotRun
from loopback import NIGHTLIES, Index, nightly_name, write_wheel

CASE = "linear:m=2,n=8,k=8,dtype=fp32"
RUN = ("run", "--host", "night", CASE)


def names(builds):
    return [build.name for build in builds]


def install(catalogue, text):
    with prepare(catalogue, catalogue.resolve(text)) as environment:
        return environment


@pytest.mark.parametrize("as_json", [False, True], ids=["html", "json"])
def test_only_wheels_for_this_machine_are_builds(index, catalogue, as_json):
    index.as_json = as_json
    here = [index.add_nightly(0), index.add_nightly(2, tag=f"cp3{sys.version_info.minor}-none-any")]
    index.add_nightly(1, tag="py3-none-win_amd64")
    index.add_nightly(3, tag="cp38-none-any")
    night = catalogue()
    assert names(night.span("2026-03-01..2026-03-09")) == here
    assert night.resolve("latest").name == night.resolve(None).name == here[1]
    assert install(night, "latest").build.released.startswith("2026-06-01" if as_json else "")


@pytest.mark.slow
def test_back_filled_nightlies_keep_their_own_days(gemmwatch, index):
    """On an HTML index, which gives no upload time."""
    builds, days = [index.add_nightly(day) for day in (0, 6)], ["2026-03-01", "2026-03-07"]
    assert gemmwatch(*RUN, "--builds", "..".join(days)).code == 0
    assert gemmwatch("publish", module="asv").code == 0
    site = gemmwatch.folder / ".asv" / "html"
    stamps = json.loads((site / "index.json").read_text())["revision_to_date"].values()
    assert sorted(time.strftime("%F", time.gmtime(stamp / 1000)) for stamp in stamps) == days
    board = (site / "board" / "data" / "0.js").read_text()
    dated = re.findall(r'"name":"([^"]+)","date":"([^"]+)"', board)
    assert {*dated} == {*zip(builds, days, strict=True)}


def test_a_nightly_is_named_by_version_or_date(index, catalogue):
    name = index.add_nightly(0)
    index.add_nightly(1)
    for text in (name, f"{name}+cpu", "2026-03-01", "2026-3-1", "20260301"):
        assert catalogue().resolve(text).name == name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-03-04..2026-03-04", f"builds are {nightly_name(2)} and {nightly_name(4)}"),
        (f"{nightly_name(3)}..latest", f"builds are {nightly_name(2)} and {nightly_name(4)}"),
        ("2026-04-01..2026-04-02", f"the nearest build is {nightly_name(4)}"),
        (
            "2026-02-01..latest",
            f"expired from the index; the oldest nightly there is {nightly_name(1)}",
        ),
        (f"{nightly_name(0)}..latest", "has expired from the index"),
        ("2026-03-05..2026-03-02", "did you mean 2026-03-02..2026-03-05?"),
        (f"latest..{nightly_name(1)}", "runs backwards"),
        ("2026-02-30..latest", "is not a date"),
        ("2.9.1..latest", "a range joins two releases, two nightlies or two commits"),
        ("2.9.1..2026-03-05", "both ends of 2.9.1..2026-03-05 must be nightlies"),
        ("2026-03-02", "is not a range"),
    ],
)
def test_a_bad_range_names_its_fault_and_the_nearest_build(index, catalogue, text, expected):
    for day in (1, 2, 4):
        index.add_nightly(day)
    with pytest.raises(CannotRun) as caught:
        catalogue().span(text)
    assert expected in str(caught.value)


def test_a_back_fill_passes_gaps_and_broken_wheels_and_resumes(gemmwatch, index, recorded):
    good = [index.add_nightly(0), index.add_nightly(6)]
    truncated, hollow = index.add_nightly(2), index.add_nightly(3)
    index.add_nightly(4, "import os; os._exit(7)")
    index.file(truncated).write_bytes(index.file(truncated).read_bytes()[:200])
    with zipfile.ZipFile(index.file(hollow), "w") as wheel:
        wheel.writestr("nothing", "")

    first = gemmwatch(*RUN, "--builds", "2026-03-01..latest")
    errors = [line for line in first.err.splitlines() if line.startswith("gemmwatch: ")]
    assert first.code == 2 and len(errors) == 3
    assert truncated in errors[0] and "is broken" in errors[0]
    assert f"cannot install mlx {hollow}" in errors[1]
    assert nightly_name(4) in errors[2] and "could not start" in errors[2]
    assert sorted(recorded()) == good
    assert [recorded()[name].dated[:10] for name in good] == ["2026-03-01", "2026-03-07"]

    index.add_nightly(2)
    second = gemmwatch(*RUN, "--builds", "2026-03-01..2026-03-03")
    assert second.code == 0 and second.out.count("all already recorded") == 1
    assert sorted(recorded()) == sorted([*good, truncated])


def test_hidden_nightlies_last_while_their_file_or_our_copy_does(gemmwatch, index, catalogue):
    index.keep = 3
    cached, hidden, gone = (index.add_nightly(day) for day in range(3))
    install(catalogue(), cached)
    fresh = [index.add_nightly(day) for day in range(3, 6)]
    for name in (cached, gone):
        index.file(name).unlink()
    shutil.rmtree(gemmwatch.folder / "cache" / "environments")
    index.add("2.9.1+cpu")

    listed = gemmwatch("builds", "--host", "night").out.splitlines()[1:]
    assert [line.split()[2] for line in listed] == [
        "yes",
        "cached",
        *["unlisted"] * 2,
        *["yes"] * 3,
    ]
    assert names(catalogue().span("2026-03-01..latest")) == [cached, hidden, gone, *fresh]
    assert install(catalogue(), hidden).python.exists()
    with pytest.raises(BuildUnavailable, match=f"{gone} has expired.* {fresh[0]}"):
        install(catalogue(), gone)
    index.requests.clear()
    assert install(catalogue(), "2026-03-01").build.name == cached
    assert not index.requests


def test_a_damaged_memory_of_the_index_is_rebuilt(gemmwatch, index, catalogue):
    name = index.add_nightly(0)
    catalogue().resolve("latest")
    next(gemmwatch.folder.glob("cache/listings/*.json")).write_text('[["2.0')
    assert catalogue().resolve("2026-03-01").name == name


def test_a_download_that_fails_is_not_kept_and_blames_the_right_party(index, catalogue):
    index.as_json = True
    name = index.add_nightly(0)
    other = index.add("1.0").read_bytes()

    index.fail(".whl", 200, other)
    with pytest.raises(BuildUnavailable, match="SHA-256"):
        install(catalogue(), name)
    index.fail(".whl", 403)
    with pytest.raises(BuildUnavailable, match=r"lists .* but does not serve"):
        install(catalogue(), name)
    for answer, cause in (
        ((500,), "answered 500"),
        ((200, b"PK", {"Content-Length": 99}), "broke"),
    ):
        index.fail(".whl", *answer)
        with pytest.raises(CannotRun, match=cause) as caught:
            install(catalogue(), name)
        assert not isinstance(caught.value, BuildUnavailable)
    index.hook = lambda request: False
    assert install(catalogue(), name).python.exists()


def test_companions_come_from_the_hosts_index_before_the_users(index, catalogue):
    name = index.add_nightly(0, requires=["triton", "sdk==7.0a20260301", "sympy"])
    for folder, project, version in (
        (NIGHTLIES, "triton", "3.0+git1"),
        (NIGHTLIES, "sdk", "7.0a20260301"),
        (NIGHTLIES, "sdk", "6.0"),
        ("simple", "triton", "99.0"),
        ("simple", "sympy", "1.0"),
    ):
        write_wheel(index.folder / folder, project, version, {})
    folder = install(catalogue(), name).python.parent.parent
    installed = {path.stem for path in folder.rglob("*.dist-info")}
    assert installed == {f"mlx-{name}+cpu", "triton-3.0+git1", "sdk-7.0a20260301", "sympy-1.0"}


def test_releases_and_nightlies_are_separate_series_and_keep_credentials_out(
    gemmwatch, tmp_path_factory, recorded
):
    login = "reader:s3cr3t%2Fpass"
    with Index(tmp_path_factory.mktemp("index"), login="reader:s3cr3t/pass") as index:
        upstream = index.repository()
        commit = upstream.commit()
        upstream.cut_nightly(0, commit)
        name, broken = index.add_nightly(0), index.add_nightly(1, requires=["absent"])
        index.add("2.9.1+cpu")
        base = f"http://${{LOGIN}}@{index.address}"
        index.write_host(
            gemmwatch,
            nightlies=f"{base}/whl/nightly/cpu",
            index=f"{base}/whl/cpu",
            repository=f"{base}/git/upstream",
            nightly_branch="nightly",
        )
        gemmwatch.variables |= {
            "LOGIN": login,
            "PIP_INDEX_URL": f"http://{login}@{index.address}/simple",
        }
        ran = [gemmwatch(*RUN, "--build", build) for build in (name, "release", broken)]
        ran.append(gemmwatch(*RUN, LOGIN="reader:s3cr3t-stale"))
        ran.append(gemmwatch("publish", module="asv"))
    assert [finished.code for finished in ran] == [0, 0, 2, 2, 0]
    assert "absent" in ran[2].err and "answered 401" in ran[3].err
    assert {build: run.commit for build, run in recorded().items()} == {
        name: commit,
        "2.9.1": "v2.9.1",
    }

    site = json.loads((gemmwatch.folder / ".asv/html/index.json").read_text())
    assert sorted(site["params"]["line"]) == ["nightly", "release"]
    assert list(site["tags"]) == ["2.9.1"]
    assert not any("s3cr3t" in finished.out + finished.err for finished in ran)
    found = subprocess.run(["grep", "-rl", "s3cr3t", gemmwatch.folder], capture_output=True)
    assert (found.returncode, found.stdout) == (1, b"")


def test_credentials_do_not_follow_a_link_to_another_server(gemmwatch, index, catalogue, tmp_path):
    with Index(tmp_path / "mirror") as mirror:
        name, sent = mirror.add_nightly(0), []
        mirror.hook = lambda request: sent.append(request.headers["Authorization"])
        link = mirror.url(f"{NIGHTLIES}/{mirror.file(name).name}")
        page = f'<a href="{link}">{mirror.file(name).name}</a>'.encode()
        index.hook = lambda request: not request.answer(200, page, {"Content-Type": "text/html"})
        index.login = "reader:s3cr3t"
        index.write_host(gemmwatch)
        install(catalogue(), name)
    assert sent == [None]


def test_a_nightly_resolves_to_its_commit_on_main(gemmwatch, index, catalogue):
    upstream = index.repository()
    main = [upstream.commit() for _ in range(3)]
    cuts = [upstream.cut_nightly(day, commit) for day, commit in enumerate(main)]
    for day in (0, 1, 2, 9):
        index.add_nightly(day)
    index.add("2.9.0+cpu")
    index.write_host(gemmwatch, repository=upstream.url, nightly_branch="nightly", tag="v{short}")
    night = catalogue()
    first, second, third, uncut = night.span("2026-03-01..latest")

    assert upstream_ref(night.host, first) == main[0]
    # A wheel that was built late knows its commit better than its date does.
    assert upstream_ref(night.host, third, reported=cuts[1]) == main[1]
    assert upstream_ref(night.host, uncut) == ""
    assert upstream_ref(night.host, second, reported="f" * 40) == "f" * 40

    index.requests.clear()
    assert upstream_ref(night.host, first) == main[0]
    assert upstream_ref(night.host, night.resolve("2.9.0")) == "v2.9"
    assert not index.requests


@pytest.mark.parametrize(
    ("repository", "expected"),
    [
        ("https://token@x.invalid/o/r.git", "https://x.invalid/o/r/compare/a...b"),
        ("git@x.invalid:o/r.git", "https://x.invalid/o/r/compare/a...b"),
        ("/home/me/r", ""),
    ],
)
def test_a_range_links_to_a_web_page(repository, expected):
    assert compare_url(repository, "a", "b") == expected
    assert compare_url(repository, "", "b") == ""


def test_a_retired_channel_is_pointed_out(gemmwatch, index):
    name = index.add_nightly(0)
    assert "is from 2026-03-01; has that channel been retired?" in gemmwatch(*RUN).err
    assert gemmwatch(*RUN, "--build", name).err == ""
