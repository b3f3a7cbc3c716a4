import re

import pytest

import planted
from loopback import Index
from planted import CASE

OTHER = CASE.replace("m=4", "m=5")


@pytest.fixture
def compare(tmp_path, gemmwatch):
    """Compares two stand-in builds, given what is planted in each."""
    gemmwatch.variables["GEMMWATCH_CACHE"] = str(tmp_path / "cache")
    with Index(tmp_path / "index") as index:
        index.write_host(gemmwatch)

        def run(before, after, *arguments):
            names = index.add_nightly(0, before), index.add_nightly(1, after)
            return gemmwatch.json("compare", *names, "--host", "night", *arguments)

        yield run


def test_a_slowdown_is_exit_1_with_b_over_a(compare):
    finished, found = compare("", planted.delayed(0.01), CASE)
    [case] = found["cases"]
    assert (finished.code, case["id"], case["speed"]) == (1, CASE, "slower")
    assert 1 < case["interval"][0] <= case["ratio"] <= case["interval"][1]


def test_a_slowdown_of_one_process_is_not_held_against_its_build(compare):
    steady = planted.matmul("now[0] += cost") + "now, cost = [0], 1\n"
    steady += "time.perf_counter = lambda: now[0] / 1000\n"
    unlucky = "cost = 1 if os.path.exists('met') else 1.5\nopen('met', 'w').close()"
    finished, found = compare(steady, steady + unlucky, CASE)
    [case] = found["cases"]
    assert (finished.code, case["speed"], case["ratio"]) == (0, "same", pytest.approx(1))


def test_a_wrong_side_is_never_faster_and_status_comes_first(compare):
    fast_but_wrong = planted.matmul("y = y + (len(x) == 4)")
    finished, found = compare(planted.delayed(0.01), fast_but_wrong, CASE, OTHER, "--markdown")
    assert [(case["speed"], bool(case["ratio"])) for case in found["cases"]] == [
        ("unsure", False),
        ("faster", True),
    ]
    assert [(change["before"], change["after"]) for change in found["changes"]] == [
        ("ok", "wrong (y structure)")
    ]
    out = finished.out
    assert out.index("### Status") < out.index("### Accuracy") < out.index("### Speed")
    assert f"| broken | ok | wrong (y structure) | 1 | `{CASE}` |" in out
    assert finished.code == 1 and "not timed" not in out


def test_a_fix_is_exit_0_and_shows_the_gain_in_accuracy(compare):
    finished, found = compare(planted.IMPRECISE, "", CASE)
    before, after = found["cases"][0]["errors"]
    assert before > 1000 * after
    assert (finished.code, "fixed" in finished.out) == (0, True)


def test_a_rare_fault_on_both_sides_is_not_taken_for_a_break(compare):
    def rare(first):
        return "calls = iter(range(10**9))" + planted.matmul(
            f"y = y + (next(calls) % 50 == {first})"
        )

    _, found = compare(rare(49), rare(1), CASE)
    assert found["changes"] == []
    assert found["cases"][0]["after"] == "wrong (y structure)"


def test_a_real_build_can_be_set_against_itself_and_nothing_is_recorded(gemmwatch):
    _, found = gemmwatch.json("compare", "0.32.5", "0.32.5", CASE, "--host", "mlx")
    assert found["changes"] == []
    assert found["cases"][0]["ratio"] > 0
    assert not (gemmwatch.folder / "results").exists()


def late(action):
    """A check makes about a dozen calls, so only timing gets this far."""
    return "calls = iter(range(10**9))" + planted.matmul(f"next(calls) == 40 and {action}")


@pytest.mark.parametrize("action", ["os.abort()", "1 / 0"])
def test_a_crash_that_only_timing_meets_is_a_break(compare, action):
    finished, found = compare("", late(action), CASE)
    assert [(each["before"], each["after"]) for each in found["changes"]] == [("ok", "crashed")]
    assert (finished.code, found["cases"][0]["ratio"]) == (1, None)


def test_such_a_crash_of_the_older_build_is_not_blamed_on_the_newer(compare):
    finished, found = compare(late("os.abort()"), "", CASE, OTHER)
    assert {(each["before"], each["after"]) for each in found["changes"]} == {("crashed", "ok")}
    assert finished.code == 0


def test_a_kill_from_outside_during_timing_costs_only_a_replicate(compare):
    once = "not os.path.exists('struck') and open('struck', 'w') and os.kill(os.getpid(), 9)"
    _, found = compare("", late(once), CASE)
    assert found["changes"] == [] and found["cases"][0]["ratio"]


@pytest.mark.slow
def test_two_frameworks_are_compared_and_what_one_lacks_is_not_lost(gemmwatch):
    lacked = "grouped_mm:m=1+2,n=8,k=8,dtype=bf16"
    backends = "--backend", "torch-cpu", "--backend", "mlx"
    finished, found = gemmwatch.json("compare", *backends, CASE, lacked)
    assert found["backends"] == ["torch-cpu", "mlx"] and found["cases"][0]["ratio"]
    assert finished.code == (found["cases"][0]["speed"] == "slower")
    assert re.match(r"torch \S+ on .* → mlx \S+ on ", finished.out)


def test_two_hosts_and_two_environments_can_be_the_sides(tmp_path, gemmwatch):
    gemmwatch.variables["GEMMWATCH_CACHE"] = str(tmp_path / "cache")
    with Index(tmp_path / "index") as index:
        index.write_host(gemmwatch, "quick", default=index.add_nightly(0))
        index.write_host(gemmwatch, "slow", default=index.add_nightly(1, planted.delayed(0.01)))
        finished, found = gemmwatch.json("compare", "--host", "quick", "--host", "slow", CASE)
    assert (finished.code, found["cases"][0]["speed"]) == (1, "slower")
    quick, slow = sorted(tmp_path.glob("cache/environments/mlx-*"))
    finished, found = gemmwatch.json("compare", slow, f"python:{quick}", CASE, "--backend", "mlx")
    assert (finished.code, found["cases"][0]["speed"]) == (0, "faster")
    refused = gemmwatch("compare", "0.32.4", quick, CASE)
    assert refused.code == 2 and "0.32.4 needs a host" in refused.err
