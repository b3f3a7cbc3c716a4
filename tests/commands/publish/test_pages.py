"""The published site in real Chromium."""

import shutil

import pytest

from asv_site import Site
from command import Command
from commands.publish import story
from commands.publish.story import (
    CROWD,
    DENSE,
    GROUPED,
    H100,
    HOSTILE,
    IDLE,
    NIGHTS,
    ODD,
    ONLY_SCANNED,
    QUANTIZED,
    SCANNED,
    SERIES,
)
from commands.publish.visiting import Visitor, install_libraries, served
from gemmwatch.ops.ids import format_id, parse_id
from history.histories import A, B, C, night

VIEWS = [
    ("", {}),
    ("history", {"track": SERIES}),
    ("case", {"track": SERIES, "id": A}),
    ("case", {"track": IDLE, "id": ODD}),
    ("build", {"track": SERIES, "build": night(81)}),
    ("build", {"track": IDLE, "build": "1.1"}),
    ("build", {"track": H100, "build": "2.2"}),
    ("known", {}),
    ("workaround", {"name": "flatten_input"}),
    ("workaround", {"name": HOSTILE}),
    ("speed", {}),
    ("cases", {}),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_cache):
    site = Site(Command(tmp_path_factory.mktemp("site"), shared_cache))
    story.write(site.journal)
    site.publish()
    return site


@pytest.fixture(scope="module")
def tab(browser, site):
    """A new tab costs as much as several tests, so those that leave nothing behind share one."""
    with Visitor(browser, site.html.as_uri()) as visitor:
        yield visitor


@pytest.fixture
def visitor(tab):
    yield tab
    errors, tab.errors[:] = [*tab.errors], []
    assert errors == []


def test_the_overview_gives_verdicts_changes_silence_and_what_was_left_out(visitor):
    visitor.open()
    idle, busy = (visitor.text(f".machine:has-text('{name} ·')") for name in ("idle", "test"))
    assert "Stopped reporting" in idle and "Stopped reporting" not in busy
    assert all(text in busy for text in (night(81), "Wrong", "emulated", "1 case 2.0× slower"))
    newly_wrong, slower, fixed = (visitor.text(f".news section:nth-child({n})") for n in (1, 2, 3))
    assert f"{night(79)} → {night(80)}" in newly_wrong
    assert f"{night(76)} → {night(77)}" in slower and night(20) not in slower
    assert SCANNED in fixed
    visitor.page.click(".notice summary")
    assert "of all-right/" in visitor.page.inner_text(".notice li")


def test_the_overview_names_the_worst_first_and_leaves_out_ops_that_cannot_run(visitor):
    text = visitor.open()
    machines = visitor.page.locator(".machine").all_inner_texts()
    assert ["Wrong" in each for each in machines] == [True, True, True, False]
    garbage, empty = visitor.page.locator(".machine:has-text('h100') .shown").all_inner_texts()
    assert "dx has wrong structure" in garbage and CROWD[0] in garbage
    assert "SIGFPE" in empty and "on 2.2, and not rechecked" in empty
    assert "nvfp4_quantize" not in text and " new " not in text.replace("no new build", "")


def test_a_machine_stops_reporting_by_the_visitors_clock(browser, site):
    with Visitor(browser, site.html.as_uri()) as visitor:
        visitor.page.clock.set_fixed_time("2099-01-01")
        assert visitor.open().count("Stopped reporting") == 4


def test_a_build_that_breaks_more_cases_is_solid_and_a_slowdown_is_marked(visitor):
    text = visitor.open("history", track=H100)
    bars = visitor.page.locator(".lane.finding:has-text('dx has') .bar")
    solid = bars.evaluate_all("bars => bars.filter((bar) => !bar.matches('.repeated')).length")
    assert (bars.count(), solid, visitor.count(".lane .step.slower")) == (4, 1, 1)
    assert all(word in visitor.text(".legend") for word in ("Solid", "Pale", "Slower"))
    assert f"59 more cases, such as {CROWD[1]}" in text
    visitor.follow("59 more cases")
    assert visitor.page.locator(".change.target td .id").all_inner_texts() == CROWD[1:]


def test_a_chart_says_what_is_under_the_mouse(visitor):
    visitor.open("history", track=H100)
    visitor.page.locator(".lane.finding:has-text('dx has') .bar:not(.repeated)").hover()
    assert visitor.text(".tip") == "2.1: Wrong in 62 cases; this build broke cases"
    visitor.open("case", track=SERIES, id=B)
    visitor.page.locator(".time .point").last.hover()
    assert visitor.text(".tip") == f"{night(81)}: 4 ms ±0.5%"


def test_a_history_has_a_strip_for_each_finding_with_its_gap_and_old_steps(visitor):
    text = visitor.open("history", track=SERIES)
    bars = [visitor.count(f".lane.finding .bar.{kind}") for kind in ("right", "wrong")]
    assert (bars, visitor.count(".lane.op .gap")) == ([58, 2], 1)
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


def test_a_disturbed_time_is_hollow_and_its_uneven_interval_is_given_by_its_ends(visitor):
    text = visitor.open("case", track=SERIES, id=C, build=night(75))
    assert "9 ms (8.9 ms to 20 ms)" in text and "other programs took its cores" in text
    assert (visitor.count(".time .hollow"), visitor.count(".time .point")) == (1, 59)
    visitor.open("build", track=SERIES, build=night(76))
    assert "×" not in visitor.text(f".times tr:has-text('{C}') td:nth-child(4)")


def test_a_change_has_its_compare_link_and_a_command_that_can_be_copied(visitor):
    visitor.open("case", track=SERIES, id=B)
    link = visitor.page.get_by_role("link", name="upstream commits").first.get_attribute("href")
    assert link == f"https://github.com/example/library/compare/v{night(76)}...v{night(77)}"
    visitor.page.evaluate("delete Navigator.prototype.clipboard")  # as on plain http
    button = visitor.page.get_by_role("button", name="Copy the command").first
    button.click()
    assert button.inner_text() == "Copied"
    visitor.open("cases")
    visitor.page.get_by_role("searchbox").press("ControlOrMeta+V")
    assert visitor.page.get_by_role("searchbox").input_value() == (
        f"gemmwatch bisect git:v{night(76)} git:v{night(77)} {B} --host mlx --speed"
    )


def test_a_failure_that_was_always_there_offers_explain(visitor):
    visitor.open("case", id=CROWD[0], build="2.0")
    assert visitor.text(".command code") == (
        f"gemmwatch explain {CROWD[0]} --host cuda --build 2.0 --out bug"
    )
    visitor.open("case", id=ODD)
    assert f"explain '{ODD}' --host" in visitor.text(".command code")


def test_a_partly_measured_build_says_so_and_names_what_it_did_not_recheck(visitor):
    visitor.open("build", track=H100, build="2.3")
    notice = visitor.text(".notice")
    assert "no full sweep of linear" in notice and "Not rechecked" in notice and "SIGFPE" in notice
    assert "Wrong, partly measured" in visitor.text(".cell")
    assert "partly" not in visitor.open("build", track=SERIES)


def test_the_scan_is_counted_and_its_passes_are_shown_for_a_case_that_once_failed(visitor):
    text = visitor.open("build", track=H100, build="2.2")
    assert "2 more shapes passed the scan 1 shape left out" in text
    assert "Right in the scan's one call" in visitor.open("case", id=SCANNED)
    assert [visitor.count(f".lane .bar.{kind}") for kind in ("right", "wrong")] == [2, 1]
    visitor.open("cases", filter=SCANNED)
    assert "Right torch 2.2" in visitor.text("tbody")
    visitor.search(ONLY_SCANNED)
    visitor.page.wait_for_selector(".advice:has-text('torch 2.2 on h100')")


def test_a_build_is_set_against_the_one_before_and_only_a_confirmed_change_is_marked(visitor):
    visitor.open("build", track=H100, build="2.2")
    refuted, confirmed = (visitor.text(f".times tr:has-text('{id}')") for id in (DENSE, QUANTIZED))
    assert "200 µs ±0.5% 100 µs side by side 1.01×" in refuted and "62%" in refuted
    assert "▲ 1.50×" in confirmed and "▲" not in refuted


def test_a_shape_is_shown_across_machines_and_formats(visitor):
    for view, params in (("speed", {"filter": "m=128"}), ("case", {"id": DENSE})):
        visitor.open(view, **params)
        dense, quantized = visitor.page.locator(".speeds tbody tr").all_inner_texts()
        assert all(text in dense for text in ("linear:", "200 µs", "62%", "2 ms", "4%"))
        assert "nvfp4:" in quantized and "300 µs" in quantized


def test_the_search_takes_every_spelling_that_the_command_line_takes(visitor):
    visitor.open("cases")
    for typed in (
        "linear:dtype=float32,k=8,n=8,m=1",
        " LINEAR: m = 001, n=8, k=8, dtype=torch.float, bias=false, grad=all,",
        "grouped_mm:m=2of3 + 0,n=8,k=8,dtype=bfloat16",
        "nvfp4:grad=none,quantized=w,m=128,n=32,k=64,dtype=bf16,x=contiguous",
        "linear:m=2 x 13,n=1024,k=1024,dtype=half",
    ):
        assert visitor.search(typed) == [format_id(parse_id(typed))], typed
        assert not visitor.count(".advice")
    assert visitor.search(f"{GROUPED} [emulated]") == [GROUPED]
    assert visitor.search("m=1") == [A] and "Wrong" in visitor.text("tbody")
    assert visitor.search("bfloat16 128") == [DENSE, QUANTIZED]


def test_a_search_that_finds_no_such_case_says_what_to_do(visitor):
    visitor.open("cases", filter="linear:m=7,n=7,k=7,dtype=bf16")
    visitor.page.wait_for_selector(".advice:has-text('no record')")
    assert visitor.text(".command code") == "gemmwatch check linear:m=7,n=7,k=7,dtype=bf16"
    assert "add dtype" in visitor.type_address("case?id=linear:m=1,n=8,k=8")
    assert visitor.count(f"tbody tr:has-text('{A}')") == 1


def test_a_typed_address_may_have_a_plus_or_lack_a_part(visitor):
    visitor.type_address(f"case?id={GROUPED}")
    assert visitor.text("h1") == f"{GROUPED} emulated"
    for rest in ("case", "history", "build", f"build?track={H100}", "workaround"):
        text = visitor.type_address(rest)
        assert "undefined" not in text and "Nothing to show" not in text


def test_back_and_reload_keep_the_search_the_open_lists_and_the_scroll(visitor):
    visitor.open("build", track=H100, build="2.1")
    visitor.page.click(".findings summary >> nth=0", position={"x": 5, "y": 10})
    visitor.search("fp16 wrong")
    visitor.page.get_by_role("button", name="Show all").click()
    last = visitor.page.locator("input + div a").last
    last.scroll_into_view_if_needed()
    before = visitor.text(), visitor.page.evaluate("scrollY")
    last.click()
    assert CROWD[-1] in visitor.settle() and visitor.page.evaluate("scrollY") == 0
    assert before[1] > 1000
    for again in (visitor.back, visitor.reload):
        assert (again(), visitor.page.evaluate("scrollY")) == before


def test_the_range_of_a_chart_outlasts_its_cursor_a_tab_and_a_reload(visitor):
    visitor.open("history", track=SERIES, build=night(10))
    visitor.page.press("[role=slider]", "End")
    shown = visitor.count(".lane.op .bar")
    for step in (lambda: visitor.follow("linear"), visitor.reload):
        step()
        assert visitor.count(".lane.op .bar") == shown == len(NIGHTS) - 7


def test_a_build_lists_every_case_and_its_environment(visitor):
    text = visitor.open("build", track=SERIES, build=night(81))
    assert all(part in text for part in ("Driver 590", "3× slower than an equal form", "6 cases"))
    assert visitor.search("m=1, wrong") == [A] and visitor.text("[role=status]") == "1 case"
    assert f"mlx {night(80)}" in visitor.follow(f"← {night(80)}")


def test_a_report_says_what_it_is_about_and_affects_no_other_device(visitor):
    visitor.open("known")
    m5 = visitor.text("tr:has-text('pytorch#181936')")
    assert "torch-mps · device M5 or A19 · fixed in 2.14.0" in m5
    assert "same symptom h100" in m5 and "affected" not in m5 and "idle" not in m5
    visitor.follow("flatten_input")
    visitor.open("known", report="pytorch#172439")
    box = visitor.page.locator("tr.target:has-text('B200')").bounding_box()
    assert visitor.page.evaluate("scrollY") > 0 and 0 < box["y"] < 720


def test_a_workarounds_page_has_its_cost_beside_a_wrong_stock_kernel_and_its_code(visitor):
    text = visitor.open("case", track=SERIES, id=A)
    assert "costs 2.50× the stock kernel's time" in text
    text = visitor.follow("flatten_input")
    assert "Wrong ✓Right 3 ms ±0.5% 2.50×" in visitor.text("tbody")
    assert f"needed test · mlx · nightly · on {night(81)}" in text
    assert "F.linear = linear" in text and "correctness/workarounds/flatten_input.py" in text


def test_the_keyboard_reaches_a_case_and_walks_its_builds(visitor):
    def tab_to(selector):
        for _ in range(60):
            visitor.page.keyboard.press("Tab")
            if visitor.count(f"{selector}:focus"):
                return
        pytest.fail(f"Tab never reaches {selector}")

    visitor.open()
    tab_to(f".item.slower:has-text('{B}') a")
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


# The verdicts that run out of their box, where they would print over the next.
SPILLED = """() => [...document.querySelectorAll(".cell, .shown > *")]
    .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText)"""


@pytest.mark.parametrize(("scheme", "width"), [("light", 768), ("dark", 360)])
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
            assert visitor.page.evaluate(SPILLED) == [], view
            contrast, brightness = visitor.page.evaluate(CONTRAST)
            assert contrast >= 4.5 and (brightness < 0.5) == (scheme == "dark"), view
        assert all(url.startswith(site.html.as_uri()) for url in visitor.requests)


def test_on_a_phone_the_tapped_builds_time_is_on_the_screen(browser, site):
    options = {"viewport": {"width": 360, "height": 560}, "has_touch": True}
    with Visitor(browser, site.html.as_uri(), **options) as visitor:
        visitor.open("case", track=SERIES, id=B)
        visitor.page.locator(".lane > svg").first.tap(position={"x": 1, "y": 10})
        assert visitor.text(".brief") == f"{night(20)} ✓Right 2 ms ±0.5%"
        box = visitor.page.locator(".brief").bounding_box()
        assert 0 < box["y"] < box["y"] + box["height"] <= 560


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
        path = copy / "board/data/3.js"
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

        page.go_back()
        page.wait_for_selector("#main-graph canvas")

        visitor.open("case", id=GROUPED)  # asv reads a plus as a space, and tags the id
        page.get_by_role("link", name="verdict", exact=True).click()
        page.wait_for_selector(f"#graphdisplay-navigation .btn.active:has-text('{GROUPED}')")
        visitor.follow("This case on the board")
        assert visitor.text("h1") == f"{GROUPED} emulated"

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
        assert "Right emulated" in visitor.text(".machine:has-text('torch 2.13.0')")
        assert "Partly measured" in visitor.text(".machine:has-text('mlx 0.32.5')")
        assert "0.32.4 → 0.32.5" in visitor.text("section:has-text('Newly fixed')")
        text = visitor.open("known")
        assert "fixed since 0.30.3" in text and "not needed since 0.32.5" in text
        text = visitor.open("case", id=decoded, host="mlx", build="0.30.1")
        assert f"gemmwatch bisect 0.30.1 0.30.3 {decoded} --host mlx" in text
        assert visitor.count(".time .band") == 3 and visitor.count(".map .wrong-share") > 0
        visitor.page.get_by_role("link", name="verdict", exact=True).click()
        visitor.page.wait_for_selector("#main-graph canvas")
