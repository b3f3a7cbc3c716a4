"""Build the site anywhere, with no checkout, and never at the cost of other files."""

import contextlib
import multiprocessing
import os
import shutil
from pathlib import Path

from asv.commands import make_argparser
from asv.util import UserError
from filelock import FileLock

from gemmwatch.errors import CannotRun
from gemmwatch.ownership import FOLDER_MARK, foreign_entry
from gemmwatch.suite.location import TEAM_VARIABLE, team_root


def publish(root: Path, results: Path, out: Path) -> None:
    """asv begins by deleting its output folder, so it gets a draft, which is moved in when whole.

    What the user has added beside the site, such as .git or CNAME, stays.
    """
    own = out.absolute() / FOLDER_MARK
    if other := foreign_entry(out):
        raise CannotRun(
            f"{out} holds {other.name}, and is not a site that this command wrote; "
            "give a new or an empty folder with --out"
        )
    draft = own / "draft"
    try:
        own.mkdir(parents=True, exist_ok=True)
        with FileLock(own / "lock"):
            shutil.rmtree(draft, ignore_errors=True)
            try:
                _move_in(_build(root, results.absolute(), draft), out, draft)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except UserError as error:
        raise CannotRun(str(error)) from None
    except shutil.Error as error:  # it lists every file that it could not copy
        raise CannotRun(f"cannot write the site in {out}: {error.args[0][0][2]}") from None
    except OSError as error:
        raise CannotRun(f"cannot write the site in {out}: {error.strerror}") from None


def _build(root: Path, results: Path, draft: Path) -> Path:
    """asv works in its configuration's folder, where the plugin then looks for the suite."""
    draft.mkdir()
    for name in ("asv.conf.json", "correctness"):
        (draft / name).symlink_to(root / name)
    os.environ["GEMMWATCH_RESULTS"] = str(results)
    if team := team_root():  # it is found from the current folder, which the draft replaces
        os.environ[TEAM_VARIABLE] = str(team)
    # From Python 3.14, each process of asv's pool would import it anew, and leak its semaphore.
    multiprocessing.set_forkserver_preload(["asv.main"])
    arguments = make_argparser()[0].parse_args(["publish", "--html-dir", "html"])
    with contextlib.chdir(draft):
        arguments.func(arguments)
    return draft / "html"


def _move_in(site: Path, out: Path, trash: Path) -> None:
    for entry in list(site.iterdir()):
        with contextlib.suppress(FileNotFoundError):
            (out / entry.name).rename(trash / entry.name)
        entry.rename(out / entry.name)
