"""Requests to an index, and the download of a wheel from one."""

import hashlib
import shutil
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests
from requests.adapters import HTTPAdapter, Retry

from gemmwatch.builds.build import Build, BuildUnavailable
from gemmwatch.builds.sources import Sources
from gemmwatch.errors import CannotRun
from gemmwatch.privacy import without_login

TIMEOUT_SECONDS = 20

_GONE = (403, 404, 410)  # S3 answers 403 for a file that it lacks
_RETRY = Retry(
    2,
    connect=0,
    read=False,
    status_forcelist=(502, 503, 504),
    backoff_factor=0.5,
    raise_on_status=False,
    respect_retry_after_header=False,  # it may ask for hours
)


def session_for(url: str, sources: Sources) -> requests.Session:
    session, parts = requests.Session(), urlsplit(url)
    trusted = {parts.hostname, f"{parts.hostname}:{parts.port}"} & {*sources.trusted_hosts}
    session.verify = False if trusted else sources.certificates or True
    session.mount(f"{parts.scheme}://", HTTPAdapter(max_retries=_RETRY))
    index = urlsplit(sources.index)
    same = (parts.scheme, parts.hostname, parts.port) == (index.scheme, index.hostname, index.port)
    if same and index.username:  # an index's credentials go to no other server
        session.auth = unquote(index.username), unquote(index.password or "")
    return session


def cause(error: Exception) -> str:
    """What went wrong with the connection, or empty if the fault lies elsewhere."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"it answered {error.response.status_code} {error.response.reason}"
    # In the middle of a body, requests calls a timeout a ConnectionError.
    if isinstance(error, requests.Timeout) or "Read timed out" in str(error):
        return f"no answer in {TIMEOUT_SECONDS} s"
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate was refused"
    if isinstance(error, requests.ConnectionError):
        return "it is unreachable"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke"
    if isinstance(error, requests.exceptions.InvalidURL):
        return "that is not a valid address"
    return ""


def download(build: Build, folder: Path, sources: Sources) -> Path | None:
    """The build's wheel, which has its name only once it is whole. None if the index lacks it."""
    parts = urlsplit(build.url)
    wheel, draft = folder / Path(unquote(parts.path)).name, folder / "draft"
    try:
        if parts.scheme == "file":
            shutil.copyfile(url2pathname(parts.path), draft)
        else:
            _fetch(build.url, draft, sources)
    except FileNotFoundError:
        return None
    except requests.RequestException as error:
        if error.response is not None and error.response.status_code in _GONE:
            return None
        problem = cause(error) or type(error).__name__
        raise CannotRun(
            f"cannot download {without_login(build.url)}: {problem}; try again"
        ) from None
    except OSError:
        draft.unlink(missing_ok=True)  # it may be what has filled the disk
        raise
    with draft.open("rb") as file:
        differs = build.sha256 and hashlib.file_digest(file, "sha256").hexdigest() != build.sha256
    is_archive = zipfile.is_zipfile if wheel.suffix == ".whl" else tarfile.is_tarfile
    if differs or not is_archive(draft):
        draft.unlink()
        fault = "its SHA-256 is not the listed one" if differs else "it is not a whole archive"
        raise BuildUnavailable(f"{wheel.name} is broken: {fault}; choose another build")
    return draft.rename(wheel)


def _fetch(url: str, path: Path, sources: Sources) -> None:
    with (
        session_for(url, sources) as session,
        session.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response,
    ):
        response.raise_for_status()
        with path.open("wb") as file:
            file.writelines(response.iter_content(1 << 20))
