"""A visitor in real Chromium, who notes every error and every request."""

import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlencode

import pytest

# By the start of a file's name on its CDN, the npm package and folder that hold it.
_LIBRARIES = {
    "jquery-3.3.1": ("jquery@3.3.1", "dist/jquery.js"),
    "jquery.flot.orderBars": ("flot-orderbars@1.0.0", "js/{name}"),
    "jquery.flot": ("flot@0.8.3", "{name}"),
    "stupidtable": ("stupid-table-plugin@1.1.3", "{name}"),
    "md5": ("blueimp-md5@2.19.0", "js/{name}"),
    "bootstrap.js": ("bootstrap@3.1.1", "dist/js/{name}"),
    "bootstrap.css": ("bootstrap@3.1.1", "dist/css/{name}"),
    "glyphicons": ("bootstrap@3.1.1", "dist/fonts/{name}"),
}


class Visitor:
    def __init__(self, browser, root, **options):
        self.root, self.errors, self.requests = root, [], []
        self.page = page = browser.new_page(**options)
        page.set_default_timeout(30_000)
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._hear)
        page.on("request", lambda request: self.requests.append(request.url))

    def _hear(self, line):
        """asv asks for a graph under every configuration, and draws those that exist."""
        if line.type == "error" and "/graphs/branch-" not in line.location["url"]:
            self.errors.append(f"{line.text} {line.location['url']}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.page.close()
        assert self.errors == [], self.errors

    def open(self, view="", **params):
        self.page.goto(f"{self.root}/index.html#/{view}?{urlencode(params, quote_via=quote)}")
        return self.settle()

    def type_address(self, rest):
        self.page.goto(f"{self.root}/index.html#/{rest}")
        return self.settle()

    def search(self, text):
        """The ids that it finds."""
        self.page.get_by_role("searchbox").fill(text)
        return self.page.locator("input + div tbody td:first-child .id").all_inner_texts()

    def back(self):
        self.page.go_back()
        return self.settle()

    def reload(self):
        self.page.reload()
        return self.settle()

    def follow(self, name):
        self.page.get_by_role("link", name=name).first.click()
        return self.settle()

    def settle(self):
        """The page's text, once its view and its charts are drawn."""
        self.page.wait_for_url(re.compile("index.html"))
        self.page.evaluate(
            """async () => {
                const frame = () => new Promise(requestAnimationFrame);
                for (let left = 3000; document.querySelector("main").dataset.view !== location.hash; left--) {
                    if (!left) throw new Error("no view was drawn");
                    await frame();
                }
                await frame();
                await frame();
            }"""  # noqa: E501
        )
        return self.text()

    def text(self, selector="main"):
        return " ".join(self.page.inner_text(selector).split())

    def count(self, selector):
        return self.page.locator(selector).count()

    def stand_in_for_cdns(self, libraries):
        """npm has other builds of the same releases, so asv's page loses its checksums."""

        def answer(route):
            url = route.request.url
            if not url.startswith(self.root):
                name = url.rpartition("/")[2].replace(".min", "")
                package, path = next(v for k, v in _LIBRARIES.items() if name.startswith(k))
                file = libraries / package.partition("@")[0] / path.format(name=name)
                route.fulfill(path=file, headers={"Access-Control-Allow-Origin": "*"})
            elif "/asv.html" in url:
                page = re.sub(r'integrity="[^"]*"', "", route.fetch().text())
                route.fulfill(body=page, content_type="text/html")
            else:
                route.continue_()

        self.page.route("**/*", answer)


def install_libraries(folder):
    if not shutil.which("npm"):
        pytest.skip("needs npm, for the libraries that asv's pages load from CDNs")
    packages = sorted({package for package, _ in _LIBRARIES.values()})
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    subprocess.run(["npm", "install", "--prefix", folder, *quiet, *packages], check=True)
    return folder / "node_modules"


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def served(site):
    """Its address on loopback, under a sub-path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=site.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}"
        server.shutdown()
