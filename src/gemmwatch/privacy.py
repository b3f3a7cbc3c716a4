"""Take out of a text what would name its user or their computer."""

import getpass
import re
import socket
from contextlib import suppress
from pathlib import Path

_START = r"(?:~|\.\.?|file://)?"
# A path may follow a compiler's -I or -L. Only quotes show that it goes on past a space.
_PATH = re.compile(
    rf"""(?<=["']){_START}(?:/[^/\n"':,]+)+/(?=[^/\s"']+["'])"""
    rf"""|(?:(?<![\w./])|(?<=-[IL])){_START}(?:/[^/\s"':,)]+)+/(?=[^/\s])"""
)
# Containers give these to everyone, and a report needs them as words.
_COMMON = {"root", "user", "localhost", "linux", "python", "dev", "build", "test", "gemmwatch"}
_COMMON |= {"torch", "pytorch", "mlx", "cuda", "rocm", "nvidia", "amd", "intel", "apple"}
_COMMON |= {"cpu", "gpu"}


def without_home(text: str) -> str:
    """With ~ for this user's home folder, and for anyone's in the usual places."""
    home = Path.home()
    own = [rf"{re.escape(str(home))}(?![\w.-])"] * (len(home.parts) > 1)
    return re.sub("|".join([*own, r"/(?:home|Users)/[\w.@-]+"]), "~", text)


def publishable(text: str) -> str:
    """Without control codes, and with only the last two parts of each path in a traceback."""
    text = re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text)
    return without_home(re.sub(r'File "[^"]*/([^/"]+/[^/"]+)"', r'File "\1"', text))


def anonymous(text: str) -> str:
    """Paths keep only their last part."""
    text = _PATH.sub("…/", without_home(text))
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST", Path.home().name: "USER"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names[getpass.getuser()] = "USER"
    for name in sorted(names, key=len, reverse=True):
        if len(name) > 1 and name.lower() not in _COMMON and not name.isdigit():
            word = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
            text = re.sub(word, names[name], text, flags=re.IGNORECASE)
    return text
