"""A package index laid out like PyTorch's, and git repositories, served on loopback.

Its wheels are stand-ins of a few hundred bytes. Each borrows the real MLX or torch from the tests'
own environment, takes its own version, and runs planted code at the start of every worker:

    with Index(tmp_path / "index") as index:
        names = [index.add_nightly(day, planted="" if day < 40 else FAULT) for day in range(60)]
        index.write_host(gemmwatch, "night")
        gemmwatch("run", "--host", "night", "--build", names[3], CASE)
"""

import base64
import contextlib
import hashlib
import html
import json
import os
import subprocess
import sysconfig
import textwrap
import threading
import zipfile
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import quote, unquote

FIRST_DAY = date(2026, 3, 1)
NIGHTLIES, RELEASES = "whl/nightly/cpu", "whl/cpu"

_BACKENDS = {"mlx": "mlx", "torch": "torch-cpu"}
_DISGUISES = {
    "mlx": "import mlx.core as mx\nmx.__version__ = {version!r}\n",
    "torch": "import torch\ntorch.__version__ = type(torch.__version__)({version!r})\n"
    "torch.version.git_version = {commit!r}\n",
}


def stand_in(version, planted="", package="mlx", commit=""):
    """The files of a stand-in. `planted` finds the library imported, as `mx` or `torch`."""
    scripts = ("bootstrap.py", "repro.py")
    start = f"import sys; sys.argv[0].endswith({scripts}) and __import__('stand_in')"
    # MLX would report a local part as its commit.
    shown = version.partition("+")[0] if package == "mlx" else version
    disguise = _DISGUISES[package].format(version=shown, commit=commit)
    return {
        "stand_in.pth": f"{sysconfig.get_path('purelib')}\n{start}\n",
        "stand_in.py": disguise + textwrap.dedent(planted),
    }


def write_wheel(folder, name, version, files, tag="py3-none-any", requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = files | {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
    return path


def write_host(command, name, **keys):
    """Add a host to the suite in the command's folder. A key that is None is left out."""

    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
        return json.dumps(value)

    if not (command.folder / "hosts").exists():
        command.clone_suite()
    lines = [f"{key} = {toml(value)}\n" for key, value in keys.items() if value is not None]
    (command.folder / "hosts" / f"{name}.toml").write_text("".join(lines))


class Index:
    """`keep` is how many nightlies it lists; `login` is the `user:password` that it demands."""

    def __init__(self, folder, package="mlx", as_json=False, keep=60, login=""):
        self.folder, self.package = Path(folder), package
        self.as_json, self.keep, self.login = as_json, keep, login
        self.requests = []
        self.hook = lambda handler: False
        """Sees each request first, and returns true if it has answered."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._server = ThreadingTCPServer(("127.0.0.1", 0), _Handler)  # HTTPServer would ask DNS
        self._server.daemon_threads = True
        self._server.index = self
        self.address = f"127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def url(self, path):
        return f"http://{self.login}{'@' * bool(self.login)}{self.address}/{path}"

    def add(self, version, planted="", commit="", **options):
        """Publish a stand-in, among the nightlies if it is a .dev version. Returns its file."""
        folder = self.folder / (NIGHTLIES if ".dev" in version else RELEASES)
        files = stand_in(version, planted, self.package, commit)
        return write_wheel(folder, self.package, version, files, **options)

    def add_nightly(self, day, planted="", **options):
        """Publish the nightly of `day` days after FIRST_DAY. Returns the build's name."""
        name = nightly_name(day)
        self.add(f"{name}+cpu", planted, **options)
        return name

    def stall(self, part, body=b""):
        """Never finish an answer to a path with `part` in it. With `body`, start one."""

        def hook(request):
            if part in request.path:
                if body:
                    request.answer(200, body, {"Content-Length": len(body) + 1})
                with contextlib.suppress(ConnectionError):
                    request.rfile.read()  # until the client gives up
            return part in request.path

        self.hook = hook

    def fail(self, part, *answer):
        """Give every request for a path with `part` in it this status, body and headers."""
        self.hook = lambda request: part in request.path and not request.answer(*answer)

    def file(self, name):
        """To delete it, or to damage it."""
        return next(self.folder.glob(f"whl/**/{self.package}-{name}[+-]*.whl"))

    def write_host(self, command, name="night", **keys):
        """A host of these nightlies and releases, for which no other index is ever asked."""
        command.variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": self.url("simple")}
        for variable in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_DEFAULT_INDEX", "UV_INDEX"):
            command.variables.pop(variable, None)
        own = {"backend": _BACKENDS[self.package], "package": self.package, "requires": []}
        own |= {"index": self.url(RELEASES), "nightlies": self.url(NIGHTLIES), "threads": 1}
        write_host(command, name, **own | keys)

    def repository(self, name="upstream"):
        return Upstream(self.folder / "git" / name, self.url(f"git/{name}"), self.package)

    def listing(self, channel, project):
        files = sorted((self.folder / channel).glob(f"{project.replace('-', '_')}-*"))
        versions = sorted({file.name.split("-")[1] for file in files})
        shown = versions[-self.keep :] if "nightly" in channel else versions
        return [file for file in files if file.name.split("-")[1] in shown]


def nightly_name(day):
    return f"2.99.0.dev{FIRST_DAY + timedelta(days=day):%Y%m%d}"


class Upstream:
    """A git repository whose commits build, with no download, into stand-ins."""

    def __init__(self, folder, url, package):
        self.folder, self.url, self.package = folder, url, package
        folder.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")
        for option in ("allowFilter", "allowAnySHA1InWant"):  # as on GitHub
            self.git("config", f"uploadpack.{option}", "true")

    def git(self, *arguments, **variables):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, "-c", "commit.gpgSign=false", *arguments]
        variables = os.environ | variables
        return subprocess.check_output(command, cwd=self.folder, env=variables, text=True).strip()

    def commit(self, planted="", files=None):
        """Commit a stand-in, or else `files`. Returns the whole hash."""
        if files is None:
            wheel = write_wheel(
                self.folder, self.package, "3.0", stand_in("3.0", planted, self.package)
            )
            files = {"pyproject.toml": _PROJECT, "backend.py": _BACKEND.format(wheel=wheel.name)}
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "Change something")
        return self.git("rev-parse", "HEAD")

    def cut_nightly(self, day, commit):
        """Put the commit's tree on the branch `nightly`, as PyTorch does. Returns that commit."""
        when = FIRST_DAY + timedelta(days=day)
        parent = ["-p", "nightly"] if self.git("branch", "--list", "nightly") else []
        subject = f"{when} nightly release ({commit})"
        moment = {"GIT_COMMITTER_DATE": f"{when}T07:30:00Z"}
        made = self.git("commit-tree", f"{commit}^{{tree}}", *parent, "-m", subject, **moment)
        self.git("update-ref", "refs/heads/nightly", made)
        return made


_PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
_BACKEND = """\
import shutil

def build_wheel(folder, config_settings=None, metadata_directory=None):
    shutil.copy({wheel!r}, folder)
    return {wheel!r}
"""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        index, path = self.server.index, unquote(self.path.partition("?")[0]).lstrip("/")
        index.requests.append(path)
        expected = f"Basic {base64.b64encode(index.login.encode()).decode()}"
        if index.hook(self):
            return
        if index.login and self.headers["Authorization"] != expected:
            self.answer(401, headers={"WWW-Authenticate": 'Basic realm="index"'})
        elif path.startswith("git/"):
            self._git(index, path)
        elif (index.folder / path).is_file():
            self.answer(200, (index.folder / path).read_bytes())
        elif path.endswith("/") and (files := index.listing(*path[:-1].rpartition("/")[::2])):
            self._page(index, files)
        else:
            self.answer(403 if path.startswith("whl/") else 404)  # PyTorch's is an S3 bucket

    do_HEAD = do_POST = do_GET

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _page(self, index, files):
        """Links are root-relative or absolute, with + as %2B; only JSON gives digests."""
        links = [f"/{quote(str(file.relative_to(index.folder)))}" for file in files]
        links[::2] = [f"http://{index.address}{link}" for link in links[::2]]
        if index.as_json:
            entries = [
                {
                    "filename": file.name,
                    "url": link,
                    "hashes": {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()},
                    "upload-time": "2026-06-01T08:00:00Z",
                }
                for file, link in zip(files, links, strict=True)
            ]
            name = files[0].name.partition("-")[0]
            page = json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": entries})
            kind = "application/vnd.pypi.simple.v1+json"
        else:
            pairs = zip(files, links, strict=True)
            rows = [f'<a href="{link}">{html.escape(file.name)}</a><br/>' for file, link in pairs]
            page, kind = f"<!DOCTYPE html><html><body>{''.join(rows)}</body></html>", "text/html"
        self.answer(200, page.encode(), {"Content-Type": kind})

    def _git(self, index, path):
        variables = os.environ | {
            "GIT_PROJECT_ROOT": str(index.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": f"/{path}",
            "QUERY_STRING": self.path.partition("?")[2],
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        ran = subprocess.run(
            ["git", "http-backend"], input=sent, env=variables, capture_output=True
        )
        head, _, body = ran.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(int(headers.pop("Status", "200")[:3]), body, headers)
