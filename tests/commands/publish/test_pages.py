"""The published site in real Chromium."""

import shutil
from dataclasses import replace

import pytest

from asv_site import Site
from command import Command
from commands.publish.visiting import Visitor, install_libraries, served
from gemmwatch.records.record import Cliff, Record, Role, Status
from history.histories import A, B, C, add, night, right, timed, wrong

HOSTILE = "<img src=x onerror=window.struck=1>"
SERIES, IDLE = "test/mlx/mlx/nightly", "idle/mlx/mlx/release"
NIGHTS = [number for number in range(82) if number not in (70, 71)]
VIEWS = [
    ("", {}),
    ("history", {"track": SERIES}),
    ("case", {"track": SERIES, "id": A}),
    ("case", {"track": IDLE, "id": f"linear:{HOSTILE}"}),
    ("build", {"track": SERIES, "build": night(81)}),
    ("build", {"track": IDLE, "build": "1.1"}),
    ("known", {}),
    ("cases", {}),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_cache):
    """A is wrong on the last two nights. B slows down on night 20, and again on night 77."""
    site = Site(Command(tmp_path_factory.mktemp("site"), shared_cache))
    for number in NIGHTS:
        a = timed(1e-3, A, kernels=("new_gemm",) if number >= 60 else ("old_gemm",))
        if number >= 80:  # a time must not be drawn even if the record has one
            a = replace(wrong(A, map="900/000"), role=Role.TIMED, timing=a.timing)
        b = timed(1e-3 * (1 + (number >= 20) + 2 * (number >= 77)), B)
        c = timed(1e-3, C, emulated=True, cliff=Cliff(A, "flattened", 3.0, 2.9, 3.1))
        patched = timed(3e-3, A, workaround="flatten_input")
        driver = "590" if number >= 50 else "580"
        add(site.journal, night(number), a, b, c, patched, platform={"driver": driver})
    odd = f"linear:{HOSTILE}"
    failures = (
        wrong(odd, detail=f"</script>{HOSTILE}"),
        Record(B, Status.CRASHED, reason=f"</script>{HOSTILE}", stderr=HOSTILE),
    )
    for build, records in (("1.0", (timed(1.0, odd), right(B))), ("1.1", failures)):
        old = {"started": "2025-01-01T00:00:00+00:00", "repository": "javascript:window.struck=1"}
        about = dict.fromkeys(("device", "os", "driver"), HOSTILE)
        add(site.journal, build, *records, timed(1.0, A), machine="idle", platform=about, **old)
    with site.journal.files()[0].open("a") as file:
        file.write('{"id": "cut')
    site.publish()
    return site


@pytest.fixture
def visitor(browser, site):
    with Visitor(browser, site.html.as_uri()) as visitor:
        yield visitor


def test_the_overview_gives_verdicts_changes_silence_and_what_was_left_out(visitor):
    visitor.open()
    idle, busy = (visitor.text(f"tbody tr:nth-child({row})") for row in (1, 2))
    assert "Stopped reporting" in idle and "Stopped reporting" not in busy
    assert all(text in busy for text in (night(81), "Wrong", "emulated", "1 case 2.0× slower"))
    newly_wrong, slower, fixed = (visitor.text(f".news section:nth-child({n})") for n in (1, 2, 3))
    assert f"{night(79)} → {night(80)}" in newly_wrong
    assert f"{night(76)} → {night(77)}" in slower and night(20) not in slower
    assert "Nothing" in fixed
    visitor.page.click(".notice summary")
    assert "of idle/2025" in visitor.page.inner_text(".notice li")


def test_a_machine_stops_reporting_by_the_visitors_clock(visitor):
    visitor.page.clock.set_fixed_time("2099-01-01")
    assert visitor.open().count("Stopped reporting") == 2


def test_a_history_has_a_strip_for_each_finding_with_its_gap_and_old_steps(visitor):
    text = visitor.open("history", track=SERIES)
    bars = [visitor.count(f".lane.finding .bar.{kind}") for kind in ("right", "wrong")]
    assert (bars, visitor.count(".lane.finding .gap")) == ([58, 2], 1)
    assert f"{night(19)} → {night(20)}" in text and "driver" in text
    visitor.page.click(".zoom a:text('all')")
    visitor.settle()
    assert visitor.count(".lane.finding .bar") == len(NIGHTS)


def test_a_wrong_build_has_a_map_and_an_error_but_no_time(visitor):
    text = visitor.open("case", track=SERIES, id=A)
    stock, patched = (f'[data-workaround="{name}"]' for name in ("", "flatten_input"))
    assert visitor.count(f".time {stock} .point") == visitor.count(f".time {stock} .interval") == 58
    assert visitor.count(f".time {patched} .point") == 60
    assert visitor.count(".time .band") == visitor.count(f".error {stock} .cross") == 2
    assert visitor.count(".time .cross") == 0
    assert visitor.page.get_attribute(f".time {stock} .stroke", "d").count("M") == 2  # the gap
    assert visitor.count(".map .wrong-share") == 1
    assert "1 ms" not in visitor.text(".details >> nth=0") and "3 ms" in visitor.text(".readout")
    assert all(word in text for word in ("driver", "kernel", "1 of 8 values"))


def test_a_change_has_its_compare_link_and_a_command_that_can_be_copied(visitor):
    visitor.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visitor.open("case", track=SERIES, id=B)
    link = visitor.page.get_by_role("link", name="upstream commits").first.get_attribute("href")
    assert link == f"https://github.com/example/library/compare/v{night(76)}...v{night(77)}"
    visitor.page.get_by_role("button", name="Copy the command").first.click()
    assert visitor.page.evaluate("navigator.clipboard.readText()") == (
        f"gemmwatch bisect {night(76)} {night(77)} {B} --host mlx --speed"
    )


def test_a_build_lists_every_case_and_its_environment(visitor):
    text = visitor.open("build", track=SERIES, build=night(81))
    assert all(part in text for part in ("Driver 590", "3× slower than an equal form", "5 cases"))
    visitor.page.get_by_role("searchbox").fill("m=1, wrong")
    assert visitor.text("[role=status]") == "1 case"
    assert f"mlx {night(80)}" in visitor.follow(f"← {night(80)}")


def test_reports_and_workarounds_are_set_against_machines(visitor):
    visitor.open("known")
    assert "not tested" in visitor.text("tr:has-text('pytorch#172439') >> nth=0")
    row = visitor.text("tr:has(code:text('flatten_input'))")
    assert "not tested" in row and f"needed on {night(81)}" in row


def test_the_keyboard_reaches_a_case_and_walks_its_builds(visitor):
    def tab_to(selector):
        for _ in range(40):
            visitor.page.keyboard.press("Tab")
            if visitor.count(f"{selector}:focus"):
                return
        pytest.fail(f"Tab never reaches {selector}")

    visitor.open()
    tab_to(".item.slower a")
    visitor.page.keyboard.press("Enter")
    assert B in visitor.settle()
    tab_to("[role=slider]")
    visitor.page.keyboard.press("ArrowLeft")
    assert f"{night(76)}" in visitor.text(".readout") and "2 ms" in visitor.text(".readout")
    visitor.page.reload()
    visitor.settle()
    assert night(76) in visitor.text(".readout")
    visitor.page.go_back()
    assert "Newly wrong" in visitor.settle()


# The worst ratio of a text's brightness to that of what lies behind it, as WCAG defines it.
CONTRAST = """() => {
    const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
    const linear = (c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4);
    const light = (rgb) => 0.05 + [0.2126, 0.7152, 0.0722].reduce((s, w, i) => s + w * linear(rgb[i]), 0);
    const behind = (node) => {
        const colour = channels(getComputedStyle(node).backgroundColor);
        return colour[3] === 0 ? behind(node.parentElement) : colour;
    };
    const texts = [...document.querySelectorAll("body *:not(svg *)")].filter((node) => node.innerText);
    const ratios = texts.map((node) => light(channels(getComputedStyle(node).color)) / light(behind(node)));
    return [Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio))), light(behind(document.body))];
}"""  # noqa: E501


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_every_view_is_legible_fits_stays_offline_and_keeps_text_as_text(
    browser, site, scheme, width
):
    options = {"color_scheme": scheme, "viewport": {"width": width, "height": 800}}
    with Visitor(browser, site.html.as_uri(), **options) as visitor:
        for view, params in VIEWS:
            text = visitor.open(view, **params)
            assert "Nothing to show" not in text
            assert HOSTILE in text or not (params.get("track") == IDLE or view in ("", "cases"))
            assert visitor.count("img, [href^=javascript]") == 0
            assert visitor.page.evaluate("document.documentElement.scrollWidth") <= width, view
            contrast, brightness = visitor.page.evaluate(CONTRAST)
            assert contrast >= 4.5 and (brightness < 0.5) == (scheme == "dark"), view
        assert all(url.startswith(site.html.as_uri()) for url in visitor.requests)


@pytest.mark.parametrize(
    ("view", "params", "why"),
    [
        ("constructor", {}, "no such page"),
        ("history", {"track": "gone"}, "No results are recorded for gone"),
        ("build", {"track": SERIES, "build": "9"}, "has not measured 9"),
        ("case", {"track": IDLE, "id": C}, f"has not measured {C}"),
    ],
)
def test_an_address_that_leads_nowhere_says_why(visitor, view, params, why):
    assert why in visitor.open(view, **params)


def test_data_of_a_later_edition_is_refused(browser, site, tmp_path):
    copy = shutil.copytree(site.html, tmp_path / "a site")
    with Visitor(browser, copy.as_uri()) as visitor:
        visitor.open()
        path = copy / "board/data/1.js"
        path.write_text(path.read_text().replace('received("', 'received("later'))
        assert "Reload" in visitor.open("history", track=SERIES)


def test_the_board_and_asv_link_to_each_other_under_a_sub_path(browser, site, tmp_path):
    libraries = install_libraries(tmp_path)
    with served(site.html) as root, Visitor(browser, root) as visitor:
        page = visitor.page
        visitor.stand_in_for_cdns(libraries)
        visitor.open("case", track=SERIES, id=A)
        page.get_by_role("link", name="time", exact=True).click()
        page.wait_for_selector("#main-graph canvas")
        chosen = page.locator("#graphdisplay-navigation .btn.active").all_inner_texts()
        assert [text for text in chosen if "linear:" in text] == [A, f"{A} [with flatten_input]"]
        assert "test" in chosen and "idle" not in chosen

        page.locator("#graphdisplay-navigation .btn", has_text="idle").hover()
        assert HOSTILE in page.inner_text(".tooltip")
        visitor.follow("This case on the board")
        assert (visitor.text("h1"), "test · mlx" in visitor.text(".trail")) == (A, True)

        page.goto(f"{root}/index.html#linear.track_time")  # as in asv's feed
        page.wait_for_selector("#main-graph canvas")
        assert HOSTILE in page.inner_text("#graphdisplay-navigation")
        for name, shown in (("Benchmark list", "summarylist"), ("Regressions", "regressions")):
            page.get_by_role("link", name=name).click()
            page.wait_for_selector(f"#{shown}-body td:has-text('{B}')")
            assert page.evaluate("window.struck") is None
        assert "Newly wrong" in visitor.follow("Board")


@pytest.mark.slow
def test_real_releases_of_mlx_and_torch(browser, gemmwatch, tmp_path):
    decoded, summed = (
        f"nvfp4:m=4,n=32,{rest},quantized=w" for rest in ("k=64,dtype=fp32", "k=256,dtype=bf16")
    )
    site, span = Site(gemmwatch), ["--host", "mlx", "--builds", "0.29.4..0.32.5"]
    assert gemmwatch("run", *span, decoded, summed).code == 1
    assert gemmwatch("run", *span, summed, "--workaround", "nvfp4_in_fp32").code == 1
    assert gemmwatch("run", "--host", "cpu", "--op", "nvfp4").code == 0
    site.publish()
    with served(site.html) as root, Visitor(browser, root) as visitor:
        visitor.stand_in_for_cdns(install_libraries(tmp_path))
        visitor.open()
        assert "Right emulated" in visitor.text("tr:has-text('torch 2.13.0')")
        assert "Partly measured" in visitor.text("tr:has-text('mlx 0.32.5')")
        assert "0.32.4 → 0.32.5" in visitor.text("section:has-text('Newly fixed')")
        text = visitor.open("known")
        assert "fixed since 0.30.3" in text and "not needed since 0.32.5" in text
        text = visitor.open("case", id=decoded, host="mlx", build="0.30.1")
        assert f"gemmwatch bisect 0.30.1 0.30.3 {decoded} --host mlx" in text
        assert visitor.count(".time .band") == 3 and visitor.count(".map .wrong-share") > 0
        visitor.page.get_by_role("link", name="verdict", exact=True).click()
        visitor.page.wait_for_selector("#main-graph canvas")
