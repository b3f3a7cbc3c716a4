"""Take out of a text what would name its user or their computer, or let others log in as them."""

import getpass
import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

_HIDDEN = "***"

# Colours, control codes, and what else XML forbids.
_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

# People leave spaces, slashes and @ unescaped in a password. So it ends at the first @ before what
# is surely a host, or else at the first before what may be one. A port is no password.
_USER_AND_PASSWORD = r"[^/:\[\n]{0,200}:(?!\d+/|\s|//)(?:(?!://).){0,2000}?@"
_SURELY_HOST = r"(?:[\w.-]+\.[a-zA-Z]{2,}|\d+(?:\.\d+){3}|localhost|[\w.-]+:\d+)(?![\w-])"
_LOGIN = re.compile(
    rf"(?<=://)(?:{_USER_AND_PASSWORD}(?={_SURELY_HOST})|{_USER_AND_PASSWORD}|[^/\s]*@)"
    r"(?![^/\s]*@)"
)
_QUERY = re.compile(r"\?[^\s'\"`)=]{0,200}=[^\s'\"`)]*|(?<=[\w/])\?[\w%-]{8,}")

_SECRET_NAME = (
    r"(?:[A-Z\d]+_){0,8}"
    r"(?:[A-Z]{0,20}(?:TOKEN|SECRET|PASSWORD|PASSWD|APIKEY)|KEY|PASS|AUTH|CREDENTIALS?|COOKIE)"
    r"(?:_[A-Z\d]+){0,8}"
)
# In lower case "key" and "token" are everyday words of a kernel's messages, so less is taken.
_SECRET_ASSIGNED = re.compile(
    rf"""((?<![A-Za-z\d])(?:{_SECRET_NAME}["']?(?: ?= ?|: )"""
    r"""|(?i:token|secret|passw(?:or)?d|api[_-]?key)(?:=|["']: ?)|(?i:password|api[_-]?key): """
    r"""|Bearer |(?i:authorization)["']?: ["']?(?:Basic|Token) ))"""
    r"""(?!\*{3})(?:"[^"\n]*"|'[^'\n]*'|[^\s"']+)"""
)
_SHORTEST_SECRET = 6  # of a variable: shorter values are settings, such as 1, false or EMPTY
_UNMISTAKABLE = 12  # no word of a message holds a secret of this length by chance

_BEFORE_PATH = r"(?:(?<![\w./…])|(?<=-[IL]))"  # a path may follow a compiler's -I or -L
_ROOT = r"(?:file://)?(?:~|\.\.?)?"
# Without quotes round the path, a folder's name is taken to have at most one space.
_FOLDERS = re.compile(
    rf"""(?<=["']){_ROOT}(?:/[^/\n"':,]+)+/(?=[^/\s"']+["'])"""
    rf"""|{_BEFORE_PATH}{_ROOT}(?:/(?:[\w-]+ (?=\w))?[^/\s"':,)]+)+/(?=[^/\s])"""
    r"""|\b[A-Z]:(?:\\+[^\\\n"':,]+)+\\+"""
)

# Computers and accounts are often named after these, and a report needs them as words.
_COMMON = re.compile(
    r"root|user|host|localhost|linux|ubuntu|debian|mac|macos|python|dev|build|test|gemmwatch|worker"
    r"|server|torch|pytorch|mlx|cuda|rocm|metal|cpu|gpu|nvidia|amd|intel|apple|arm"
    r"|epyc|ryzen|threadripper|radeon|instinct|xeon|core|geforce|rtx|tesla|titan|quadro"
    r"|ampere|ada|hopper|grace|blackwell|spark|thor|orin|pro|max|ultra"
    r"|(?:[abhlmptvw]|g[bh]|mi|gfx|sm|[gr]t?x)?\d+[a-z]{0,3}|.?",
    re.IGNORECASE,
)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Another program's text, fit to be stored or published. A second pass changes nothing.

    `secrets` are removed too, as are the values of this process's secret-looking variables.
    An address that will be used again needs `without_login`. A device's own name needs nothing,
    and might lose a word here if the computer is named after it in a way that `_COMMON` lacks.
    """
    return text and _without_names(_without_folders(without_secrets(text, secrets)))


def without_secrets(text: str, secrets: Iterable[str] = ()) -> str:
    """The first half of `scrub`, for a text whose folders or names are the point of it."""
    text = without_login(without_controls(text))
    for secret in sorted({*secrets, *_secret_values()} - {""}, key=len, reverse=True):
        if len(secret) >= _UNMISTAKABLE:
            text = text.replace(secret, _HIDDEN)
        else:  # the key "llama" is no reason to rename llama-3
            text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", _HIDDEN, text)
    return _SECRET_ASSIGNED.sub(rf"\1{_HIDDEN}", text)


def without_controls(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def without_login(address: str) -> str:
    """Drop an address's login and query. Cache keys and configurations are named by the rest."""
    return _QUERY.sub("", _LOGIN.sub("", address))


def escape_logins(addresses: str) -> str:
    """A program that split an address inside its password would print the halves."""
    return _LOGIN.sub(lambda login: quote(login[0][:-1], safe="%:") + "@", addresses)


def names_a_secret(variable: str) -> bool:
    return bool(re.fullmatch(_SECRET_NAME, variable))


def _secret_values() -> list[str]:
    values = (os.environ[name] for name in os.environ if names_a_secret(name))
    return [
        each for each in values if len(each) >= _SHORTEST_SECRET and not _COMMON.fullmatch(each)
    ]


def _without_folders(text: str) -> str:
    """A path keeps its last part, or all that is inside an installed package."""
    home = Path.home()
    if len(home.parts) > 1:
        text = re.sub(rf"(?:{_BEFORE_PATH}|(?<=://)){re.escape(str(home))}(?![\w.-])", "~", text)
    text = re.sub(r"/(?:home|Users)/[\w.@-]+", "~", text)
    return _FOLDERS.sub(lambda path: "…/" + "".join(path[0].split("-packages/")[1:][-1:]), text)


def _without_names(text: str) -> str:
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST", Path.home().name: "USER"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names[getpass.getuser()] = "USER"
    for name in sorted(names, key=len, reverse=True):
        if not _COMMON.fullmatch(name):
            word = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
            text = re.sub(word, names[name], text, flags=re.IGNORECASE)
    return text
