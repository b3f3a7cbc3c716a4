"""Keep the operands of a wrong call, with a script that makes the call again."""

from pathlib import Path

from gemmwatch.auditing.remote import Remote
from gemmwatch.auditing.report import Finding
from gemmwatch.errors import CannotRun
from gemmwatch.ownership import FOLDER_MARK, foreign_entry
from gemmwatch.programs.calls import Call

MOST_KEPT = 4  # findings; the operands of one may take gigabytes

_SCRIPT = '''\
"""Make a call again that gemmwatch audit found wrong. It exits 1 if the result is still wrong."""

import sys
from pathlib import Path

{imports}

t = {load}
y = {call}

index, wanted, allowed = {index}, {wanted!r}, {allowed!r}
got, then = y[index].item(), t["y"][index].item()
is_right = abs(got - wanted) <= allowed
print(f"y{{list(index)}} is {{got}}, and was {{then}} in the program")
print(f"wanted {{wanted}} ± {{allowed:.3g}}")
print("right" if is_right else "wrong")
sys.exit(not is_right)
'''


def prepare(folder: Path) -> None:
    """Refuse a folder that holds anything but an earlier audit's files."""
    if stray := foreign_entry(folder):
        raise CannotRun(f"{folder} holds {stray.name}, which is not ours; choose another --out")
    try:
        (folder / FOLDER_MARK).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CannotRun(
            f"cannot write to {folder}: {error.strerror}; choose another --out"
        ) from None


def keep(remote: Remote, call: Call, finding: Finding, stem: Path) -> None:
    """The program writes the tensors, and the lines that are in its framework's terms."""
    elements = finding.elements
    assert elements
    while any(stem.parent.glob(f"{stem.name}.*")):  # an earlier audit's evidence stays
        stem = stem.with_name(f"call-{int(stem.name.partition('-')[2]) + 1}")
    saved = remote.ask("save", path=str(stem.absolute()))
    if "error" in saved:
        finding.not_kept = saved["error"]
        return
    expected = {"index": elements.example, "wanted": elements.wanted, "allowed": elements.allowed}
    try:
        stem.with_suffix(".py").write_text(_SCRIPT.format(**saved, **expected), encoding="utf-8")
    except OSError as error:
        finding.not_kept = str(error)
    else:
        finding.replay = stem.with_suffix(".py")
