"""The data folder: one .npz for each data set, built from the original files when it is missing."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .._io.files import Arrays, read_npz, reading, write_npz
from ._sources import REMOTES, Remote

_Result = TypeVar("_Result")
_TIMEOUT_SECONDS, _RETRIES = 30, 2


def data_folder() -> Path:
    """The folder named by RBM_DATA, or the user's cache."""
    if folder := os.environ.get("RBM_DATA"):
        return Path(folder).expanduser()
    import pooch  # slow to import, and most programs never need it

    return Path(pooch.os_cache("cardinf"))


def fetch(name: str, parse: Callable[..., Arrays], present: Callable[[Arrays], _Result]) -> _Result:
    """A data set, as `present` makes it from the stored arrays. `parse` reads the originals."""
    path = data_folder() / f"{name}.npz"
    if not path.exists():
        _build(path, REMOTES[name], parse, present)
    cure = "replace it, or delete it to download the data again"
    with path.open("rb") as file, reading(path, "is damaged or holds other data", cure):
        return present(read_npz(file))


def _build(
    path: Path, remotes: list[Remote], parse: Callable[..., Arrays], check: Callable[..., object]
) -> None:
    folder = path.parent
    cure = (
        f"Put {path.name} in {folder}, or put the original files there: "
        f"{', '.join(remote.url for remote in remotes)}. RBM_DATA names the folder"
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        downloads = tempfile.TemporaryDirectory(prefix=".download-", dir=folder)
    except OSError as error:
        raise OSError(f"{path} is missing, and its folder is not writable. {cure}") from error
    with downloads:
        files = [_obtain(remote, folder, Path(downloads.name), cure) for remote in remotes]
        names = " or ".join(file.name for file in files)
        with reading(names, "is cut short or damaged", f"get it again. {cure}"):
            arrays = parse(*files)
            check(arrays)
    write_npz(path, arrays, compress=True)


def _obtain(remote: Remote, folder: Path, downloads: Path, cure: str) -> Path:
    """The file that the user put in the folder, or else a fresh download."""
    import pooch

    if (path := folder / remote.name).exists():  # pooch would replace it if it did not match
        algorithm, _, expected = (remote.checksum or "").partition(":")
        if expected and pooch.file_hash(str(path), algorithm) != expected:
            raise ValueError(f"{path} does not have the checksum {remote.checksum}. {cure}")
        return path
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUT_SECONDS)
    try:
        registry, urls = {remote.name: remote.checksum}, {remote.name: remote.url}
        source = pooch.Pooch(downloads, "", registry, urls, retry_if_failed=_RETRIES)
        return Path(source.fetch(remote.name, downloader=downloader))
    except (OSError, ValueError) as error:  # the second is a wrong checksum
        kind = OSError if isinstance(error, OSError) else ValueError
        raise kind(f"could not download {remote.url} ({error}). {cure}") from error
