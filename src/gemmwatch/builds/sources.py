"""Where the user's pip and uv look for packages. uv ignores pip's settings, so we pass them on."""

import ast
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gemmwatch.errors import CannotRun
from gemmwatch.privacy import escape_logins, without_secrets

_SECTIONS = ("global", "install", ":env:")  # each overrides those before it, as in pip


@dataclass(frozen=True)
class Sources:
    index: str = ""
    """The main index, or empty for the default one."""
    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    certificates: str = ""

    def only(self, index: str) -> "Sources":
        return Sources(index, trusted_hosts=self.trusted_hosts, certificates=self.certificates)

    def for_uv(self, first: Sequence[str] = ()) -> dict[str, str]:
        """These sources as variables, since other users can read credentials in a command line.

        pip takes the best version on any index. The host's own indexes, `first`, win whenever they
        can: anyone may publish a higher version of a nightly's companion on a public one.
        """
        default = first[-1] if first and self.no_index else self.index
        settings = {
            "UV_DEFAULT_INDEX": default,
            "UV_INDEX": " ".join([*first, *(() if self.no_index else self.extra_indexes)]),
            "UV_FIND_LINKS": ",".join(self.find_links),
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
            "SSL_CERT_FILE": self.certificates,
            "UV_INDEX_STRATEGY": "unsafe-first-match" if first else "unsafe-best-match",
        }
        return {name: value for name, value in settings.items() if value}


@cache
def user_sources() -> Sources:
    """uv's variables come before pip's variables and files."""
    pip, environ = (
        {name: escape_logins(value) for name, value in settings.items()}
        for settings in (_pip_settings(), os.environ)
    )
    extra = (environ.get("UV_INDEX", ""), environ.get("UV_EXTRA_INDEX_URL", ""))
    named = " ".join([*extra, pip.get("extra-index-url", "")]).split()
    links = [*environ.get("UV_FIND_LINKS", "").split(","), *pip.get("find-links", "").split()]
    return Sources(
        index=environ.get("UV_DEFAULT_INDEX")
        or environ.get("UV_INDEX_URL")
        or pip.get("index-url", ""),
        extra_indexes=tuple(re.sub(r"^[\w-]+=", "", url) for url in named),
        find_links=tuple(url for link in links if link and (url := _as_url(link))),
        no_index=pip.get("no-index", "0").lower() in ("1", "true", "yes", "on"),
        trusted_hosts=tuple(pip.get("trusted-host", "").split()),
        certificates=pip.get("cert", ""),
    )


def _as_url(link: str) -> str:
    """A missing path becomes empty, because pip passes over it and uv would not."""
    if "://" in link:
        return link
    path = Path(link).expanduser()
    return path.resolve().as_uri() if path.exists() else ""


def _pip_settings() -> dict[str, str]:
    if os.environ.get("PIP_CONFIG_FILE") == os.devnull:  # pip would read no file, and starts slowly
        given = (item for item in os.environ.items() if item[0].startswith("PIP_"))
        return {name.removeprefix("PIP_").lower().replace("_", "-"): value for name, value in given}
    command = [sys.executable, "-m", "pip", "config", "list"]
    listed = subprocess.run(command, capture_output=True, text=True, check=False)
    if listed.returncode:
        problem = " ".join((listed.stdout + listed.stderr).split())
        raise CannotRun(f"cannot read pip's settings: {without_secrets(problem)}")
    entries = re.findall(r"^([^.\n]+)\.([\w-]+)=(.*)$", listed.stdout, re.MULTILINE)
    return {
        name: ast.literal_eval(value)
        for wanted in _SECTIONS
        for section, name, value in entries
        if section == wanted
    }
