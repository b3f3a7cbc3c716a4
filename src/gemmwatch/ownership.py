"""What gemmwatch may replace, because it wrote it and nobody has changed it since."""

import hashlib
import zlib
from pathlib import Path

from gemmwatch.words import Word

FOLDER_MARK = ".gemmwatch"
_LARGEST_FILE = 1 << 26  # bytes; nothing that is signed comes near it


class Signature(Word):
    """A comment with a checksum of the text. Files that users have keep these forms fixed."""

    SCRIPT = "{text}# gemmwatch {sha}\n"
    MARKDOWN = "{text}\n<!-- gemmwatch {sha} -->\n"
    TRACE = "# Written by gemmwatch trace ({crc:08x})\n{text}"


def signed(text: str, signature: str) -> str:
    data = text.encode()
    return signature.format(
        text=text, sha=hashlib.sha256(data).hexdigest()[:8], crc=zlib.crc32(data)
    )


def may_replace(path: Path, signature: Signature) -> bool:
    """Whether the file is absent, empty, or signed and unedited."""
    if not path.exists():
        return True
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        return False
    whole = path.read_text(encoding="utf-8", errors="replace")
    before, after = (len(signed("", part)) for part in signature.split("{text}"))
    return whole in ("", signed(whole[before : len(whole) - after], signature))


def foreign_entry(folder: Path) -> Path | None:
    """Something visible in a folder that gemmwatch has not marked as its own."""
    return None if (folder / FOLDER_MARK).is_dir() else next(folder.glob("[!.]*"), None)
