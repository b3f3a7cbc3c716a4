"""Draw docs/board.png from the published board: the overview above one machine's history.

The machine is the one with the most builds. The argument, if any, is the op to show.
"""

import base64
import os
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
BOARD = (ROOT / ".asv" / "html" / "index.html").as_uri()
LONGEST = """async () => {
    const allSeries = await Promise.all(site.series.map(({ id }) => loadSeries(id)));
    return allSeries.sort((a, b) => b.builds.length - a.builds.length)[0].id;
}"""

[op] = sys.argv[1:] or ["nvfp4"]
chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
if not chromium:
    sys.exit("This needs chromium on PATH, or its path in CHROMIUM.")

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=chromium)
    page = browser.new_page(viewport={"width": 1200, "height": 2000})

    def picture(first: str, last: str) -> str:
        page.wait_for_selector(last)
        top, bottom = (page.locator(selector).first.bounding_box() for selector in (first, last))
        height = bottom["y"] + bottom["height"] + 12 - top["y"]
        png = base64.b64encode(
            page.screenshot(clip={"x": 0, "y": top["y"], "width": 1200, "height": height})
        ).decode()
        return f'<img style="display: block" src="data:image/png;base64,{png}">'

    page.goto(BOARD)
    overview = picture("header", ".news")
    page.goto(f"{BOARD}#/history?track={quote(page.evaluate(LONGEST))}&op={op}")
    page.wait_for_selector(".lane .bar")
    history = picture("h1", ".legend")
    page = browser.new_page(viewport={"width": 1200, "height": 100})
    page.set_content(f'<body style="margin: 0">{overview}{history}')
    page.screenshot(path=ROOT / "docs" / "board.png", full_page=True)
