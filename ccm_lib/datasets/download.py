"""Downloads that are checked on arrival and never left half-written."""

import hashlib
import importlib
import re
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from ccm_lib._core.files import replacing

if TYPE_CHECKING:
    import requests

DATASETS = ("physionet2012", "cub", "nih", "mimic", "sepsis2019", "heart")
_TRIES = 3


class DownloadError(OSError):
    """A download failed or arrived damaged. The message says what to do next."""


def download(
    url: str, checksum: str, folder: Path, *, progress: bool = True, timeout: float = 60
) -> Path:
    """Download ``url`` into ``folder``, unless a file of that name is already there.

    The file takes its name only once it is whole and its checksum is right. A file already
    present is neither checked nor replaced, since users' own copies are often repacked. After a
    dropped connection, this call or a later one goes on from the last byte, if the server allows.

    Parameters
    ----------
    url : str
        Address whose last part is the file's name.
    checksum : str
        ``"sha256:..."`` or ``"md5:..."``.
    folder : Path
        Created if necessary.
    progress : bool
        Show a progress bar.
    timeout : float
        Seconds of silence from the server after which to give up.

    Returns
    -------
    Path
        The file.
    """
    target = folder / url.rsplit("/", 1)[-1]
    if target.exists():
        return target
    partial = target.with_name(f".{target.name}.partial")
    by_hand = f"Try again, or download it yourself and put it in {folder}."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _session() as session:
            _receive(session, url, partial, progress, timeout)
    except OSError as error:
        raise DownloadError(f"Could not download {url}: {error}\n{by_hand}") from error
    algorithm, _, expected = checksum.rpartition(":")
    with partial.open("rb") as file:
        found = hashlib.file_digest(file, algorithm or "sha256").hexdigest()
    if found != expected.lower():
        partial.unlink()
        raise DownloadError(
            f"{url} arrived with the wrong checksum and was discarded: it was cut short, or it "
            f"has changed on the server. {by_hand}"
        )
    return partial.replace(target)


def _session() -> "requests.Session":
    """Says who is asking, and asks again when a server is busy or does not answer."""
    import requests  # Reading files that are already here needs only the base install.
    from requests.adapters import HTTPAdapter, Retry

    retry = Retry(3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
    session = requests.Session()
    session.headers["User-Agent"] = f"ccm-lib/{version('ccm-lib')}"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=16, max_retries=retry))
    return session


def _receive(
    session: "requests.Session", url: str, partial: Path, progress: bool, timeout: float
) -> None:
    """Complete ``partial``. Gives up after ``_TRIES`` dropped connections that got no further."""
    from requests import RequestException

    failures = furthest = 0
    while True:
        done = partial.stat().st_size if partial.exists() else 0
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
        with session.get(url, headers=headers, stream=True, timeout=timeout) as response:
            if done and response.status_code == 416:  # Nothing lies past what is here.
                return
            response.raise_for_status()
            done *= response.status_code == 206  # Otherwise it is the whole file again.
            total = done + int(response.headers.get("Content-Length", 0)) or None
            shown = {"unit": "B", "unit_scale": True, "disable": not progress}
            try:
                with (
                    partial.open("ab" if done else "wb") as file,
                    tqdm(total=total, initial=done, **shown) as bar,
                ):
                    for chunk in response.iter_content(2**14):
                        bar.update(file.write(chunk))
                return
            except RequestException:
                reached = partial.stat().st_size
                failures, furthest = (failures + 1) * (reached <= furthest), max(reached, furthest)
                if failures == _TRIES:
                    if not (done or response.headers.get("Accept-Ranges") == "bytes"):
                        partial.unlink()  # This server cannot resume it.
                    raise
        time.sleep(0.25 * failures)


def _download_folder(url: str, pattern: str, folder: Path) -> None:
    """Download the files that the index page ``url`` lists, 16 at a time.

    They gather in a folder that takes its name once it is whole, so a second try resumes.
    """
    partial = folder.with_name(folder.name + ".partial")

    def save(name: str) -> None:
        with replacing(partial / name) as new:
            _receive(session, url + name, new, False, 60)

    try:
        with _session() as session, ThreadPoolExecutor(16) as pool:
            (index := session.get(url, timeout=60)).raise_for_status()
            if not (names := set(re.findall(pattern, index.content.decode("latin-1")))):
                raise OSError("its index lists no files")
            partial.mkdir(parents=True, exist_ok=True)
            wanted = sorted(names - {path.name for path in partial.iterdir()})
            done = len(names) - len(wanted)
            list(tqdm(pool.map(save, wanted), folder.name, len(names), initial=done, unit="file"))
        partial.replace(folder)
    except OSError as error:
        raise DownloadError(
            f"Could not download {url}: {error}\nThe same command resumes where this one stopped."
        ) from error


def fetch(name: str) -> Path:
    """Put a data set in the data folder and return where it lies.

    Parameters
    ----------
    name : {"physionet2012", "cub", "nih", "mimic", "sepsis2019", "heart"}
        For a set that cannot be downloaded automatically, a ``MissingDataError`` says what to
        put where.
    """
    if name not in DATASETS:
        raise ValueError(f"There is no data set {name!r}. Choose from {', '.join(DATASETS)}.")
    module = name.rstrip("0123456789")
    return getattr(importlib.import_module(f"ccm_lib.datasets.{module}"), f"fetch_{module}")()
