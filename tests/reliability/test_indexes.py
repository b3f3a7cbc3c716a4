"""An index that stalls or fails says nothing about any build."""

import pytest

from gemmwatch.builds import listing, transfer
from gemmwatch.builds.build import BuildUnavailable
from gemmwatch.builds.environments import prepare
from gemmwatch.errors import CannotRun
from loopback import NIGHTLIES, write_wheel
from planted import CASE, WRONG

IMPATIENT = {"UV_HTTP_TIMEOUT": "1", "UV_HTTP_RETRIES": "0"}


def install(night):
    with prepare(night, night.resolve("latest")) as environment:
        return environment


@pytest.fixture
def impatient(gemmwatch, monkeypatch):
    gemmwatch.variables |= IMPATIENT
    for module in (listing, transfer):
        monkeypatch.setattr(module, "TIMEOUT_SECONDS", 1)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (("stall", "/mlx/"), "cannot list mlx at .*: no answer in"),
        (("fail", "/mlx/", 500), "cannot list mlx at .*: it answered 500"),
        (("fail", "/mlx/", 429, b"", {"Retry-After": 3600}), "it answered 429"),
        (("stall", "/mlx-", b"PK"), "cannot download .*: no answer in"),
        (("stall", "/companion/"), "now, as a server did not answer"),
        (("stall", "/companion-", b"PK"), "now, as a server did not answer"),
        (("fail", "/companion/", 503), "now, as a server did not answer.*503"),
        (("fail", "/companion-", 429), "now, as a server did not answer.*429"),
        (("fail", "/companion-", 200, b"PK", {"Content-Length": 99}), "server did not answer"),
    ],
    ids=str,
)
def test_trouble_is_named_and_not_remembered(index, catalogue, impatient, trouble, message):
    write_wheel(index.folder / NIGHTLIES, "companion", "1.0", {"companion.py": ""})
    index.add_nightly(0, requires=["companion"])
    getattr(index, trouble[0])(*trouble[1:])
    with pytest.raises(CannotRun, match=message) as caught:
        install(catalogue())
    assert not isinstance(caught.value, BuildUnavailable)
    index.hook = lambda request: False
    assert install(catalogue()).python.exists()


def test_a_failed_fetch_of_a_branch_is_not_a_missing_branch(gemmwatch, index, catalogue):
    upstream = index.repository()
    upstream.commit()
    upstream.git("switch", "--quiet", "--create", "side")
    wanted = upstream.commit()
    upstream.git("switch", "--quiet", "main")
    index.write_host(gemmwatch, repository=upstream.url)

    def hook(request):
        """The tracked branch is fetched and the refs are listed, and then the server fails."""
        contacts = sum(path.endswith("info/refs") for path in index.requests)
        return contacts == 3 and not request.answer(503)

    index.hook = hook
    with pytest.raises(CannotRun, match=r"cannot read .*503"):
        catalogue().resolve("git:side")
    assert catalogue().resolve("git:side").commit == wanted


@pytest.mark.slow
def test_bisect_stops_at_an_outage_and_then_resumes(gemmwatch, index, refused):
    write_wheel(index.folder / NIGHTLIES, "companion", "1.0", {"companion.py": ""})
    names = [
        index.add_nightly(0),
        index.add_nightly(1, WRONG, requires=["companion"]),
        index.add_nightly(2, WRONG),
    ]
    command = ("bisect", names[0], names[2], CASE, "--host", "night")
    index.fail("companion", 503)
    finished = gemmwatch(*command, **IMPATIENT)
    assert names[1] in refused(finished) and not finished.out
    index.hook = lambda request: False
    _, found = gemmwatch.json(*command)
    assert ([change["after"] for change in found["changes"]], found["skipped"]) == ([names[1]], {})


@pytest.mark.slow
def test_the_command_gives_up_on_a_silent_index_by_itself(gemmwatch, index, refused):
    index.stall("/")
    assert "no answer in 20 s" in refused(gemmwatch("run", "--host", "night", CASE))
