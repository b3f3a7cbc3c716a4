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
_COMMON = {
    "root",
    "user",
    "localhost",
    "linux",
    "torch",
    "pytorch",
    "mlx",
    "cuda",
    "rocm",
    "nvidia",
}
_COMMON |= {"amd", "intel", "apple", "cpu", "gpu", "python", "dev", "build", "test", "gemmwatch"}


def anonymous(text: str) -> str:
    """Paths keep only their last part."""
    home = Path.home()
    if len(home.parts) > 1:
        text = re.sub(rf"{re.escape(str(home))}(?![\w.-])", "~", text)
    text = _PATH.sub("…/", text)
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST", home.name: "USER"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names[getpass.getuser()] = "USER"
    for name in sorted(names, key=len, reverse=True):
        if len(name) > 1 and name.lower() not in _COMMON and not name.isdigit():
            word = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
            text = re.sub(word, names[name], text, flags=re.IGNORECASE)
    return text
